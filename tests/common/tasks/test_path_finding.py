import itertools
from collections import Counter

import numpy as np
import pytest

from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.base.settings import EnvSettings
from apex_mesh.common.envs.lookup import with_files_read
from apex_mesh.common.envs.make import make_copy
from apex_mesh.common.tasks.path_finding.env import PathFinding
from apex_mesh.common.tasks.path_finding.rules import MOVES, SIGHT

STAY, UP, DOWN, LEFT, RIGHT = range(5)
MAP = "type octile\nheight 3\nwidth 4\nmap\n....\n.@T.\n...@\n"
SCENARIO = "version 1\n0\tmy room.map\t4\t3\t0\t2\t3\t1\t6\n0\tmy room.map\t4\t3\t1\t0\t2\t2\t4.4\n"


def scene(rows, *trips, seed=0):
    """Each trip is the x and y of a start and of a goal."""
    env = PathFinding(agents=len(trips), map=rows, scenario=list(trips))
    return env, env.reset(seed=seed)[0]


def cells(places):
    return list(map(tuple, places.tolist()))


def slow_distances(walls, goal):
    steps, edge = {goal: 0}, [goal]
    for row, column in edge:
        for near in cells(MOVES[1:] + np.array([row, column])):
            if not walls[near] and near not in steps:
                steps[near] = steps[row, column] + 1
                edge.append(near)
    return steps


@pytest.mark.parametrize(("agents", "size", "density"), [(8, 4, 0), (10, 6, 0.2), (3, 3, 0.1)])
def test_no_two_agents_ever_share_a_cell_or_swap_and_none_is_held_up_for_nothing(
    agents, size, density
):
    env, rng = PathFinding(agents, size, density), np.random.default_rng(0)
    for seed in range(20):
        env.reset(seed=seed)
        for _ in range(50):
            before, action = cells(env.places), rng.integers(5, size=agents)
            wanted = cells(env.places + MOVES[action])
            env.step(action)
            after = cells(env.places)
            assert len(set(after)) == agents
            assert not any(env.walls[cell] for cell in after)
            moves = {(old, new) for old, new in zip(before, after, strict=True) if old != new}
            assert not any((new, old) in moves for old, new in moves)
            for old, want, new in zip(before, wanted, after, strict=True):
                assert new == want or (new == old and (env.walls[want] or want in after))


@pytest.mark.parametrize(
    ("action", "moved"),
    [
        ([RIGHT, DOWN, LEFT, UP], [1, 1, 1, 1]),  # rotating
        ([RIGHT, RIGHT, STAY, UP], [1, 1, 0, 1]),  # following
        ([RIGHT, LEFT, UP, UP], [0, 0, 0, 0]),  # behind a swap
        ([RIGHT, UP, UP, RIGHT], [0, 0, 0, 0]),  # behind a move into the border
    ],
)
def test_chains_of_moves(action, moved):
    env, _ = scene(["....."] * 2, (0, 0, 3, 0), (1, 0, 4, 0), (1, 1, 3, 1), (0, 1, 4, 1))
    before = env.places
    rewards = env.step(action)[4]["rewards"]
    assert (env.places != before).any(1).tolist() == moved
    blocked = [a != STAY and not went for a, went in zip(action, moved, strict=True)]
    np.testing.assert_allclose(rewards, np.where(blocked, -0.5, -0.075))


def test_a_contested_cell_favours_no_index():
    winners = Counter()
    for seed in range(300):
        env, _ = scene(["..."] * 3, (0, 1, 2, 2), (2, 1, 0, 2), (1, 0, 0, 0), seed=seed)
        winners[env.step([RIGHT, LEFT, DOWN])[4]["rewards"].argmax()] += 1
    assert min(winners[agent] for agent in range(3)) > 70


def test_waiting_on_the_goal_is_free_and_all_are_paid_when_all_are_home():
    env, _ = scene(["....."], (0, 0, 1, 0), (4, 0, 2, 0))
    steps = [env.step(action) for action in ([RIGHT, STAY], [STAY, LEFT], [STAY, LEFT])]
    rewards = [step[4]["rewards"] for step in steps]
    np.testing.assert_allclose(rewards, [[-0.075, -0.075], [0, -0.075], [3, 3]])
    assert [(step[2], step[4]["is_success"]) for step in steps[1:]] == [(0, 0), (1, 1)]


def test_an_unfinished_episode_times_out():
    env = PathFinding(agents=1, max_steps=3)
    assert [env.step([STAY])[2:4] for _ in range(3)] == [(0, 0), (0, 0), (0, 1)]


def test_views_and_neighbours_equal_a_slow_look():
    env = PathFinding(agents=7, size=11)
    for seed in range(5):
        seen, _ = env.reset(seed=seed)
        assert seen in env.observation_space
        places = cells(env.places)
        assert len({*places, *cells(env.goals)}) == 14
        for agent, (place, goal) in enumerate(zip(places, cells(env.goals), strict=True)):
            steps, expected = slow_distances(env.walls, goal), np.zeros((6, 9, 9), bool)
            assert place in steps
            for y, x in itertools.product(range(9), repeat=2):
                cell = place[0] + y - SIGHT, place[1] + x - SIGHT
                expected[:2, y, x] = cell in places and cell != place, env.walls[cell]
                if cell in steps:
                    nearer = [steps.get(near, np.inf) for near in cells(MOVES[1:] + cell)]
                    expected[2:, y, x] = np.less(nearer, steps[cell])
            np.testing.assert_array_equal(seen["views"][agent], expected)

            offsets = env.places - place
            gaps, in_view = (offsets**2).sum(1), abs(offsets).max(1) <= SIGHT
            nearest = [*sorted(gaps[in_view])[1:], 0, 0][:2]
            assert gaps[seen["neighbours"][agent]].tolist() == nearest


def test_levels_grow_the_team_and_the_map_and_leave_spare_slots_absent():
    env = PathFinding(agents=3, size=20)
    levels = env.metadata["levels"]
    assert next(iter(levels.items())) == (
        "team of 1 on 10x10",
        ["team of 2 on 10x10", "team of 1 on 15x15"],
    )
    assert (len(levels), levels["team of 3 on 20x20"]) == (9, [])
    seen, _ = env.reset(seed=0, options={"level": "team of 2 on 15x15"})
    assert (seen["present"].tolist(), len(env.walls)) == ([True, True, False], 15 + 2 * SIGHT)
    assert not seen["views"][2].any()
    assert env.step([STAY] * 3)[4]["rewards"].tolist() == pytest.approx([-0.075, -0.075, 0])


def from_files(folder, map_text=MAP, scenario_text=SCENARIO, agents=2):
    paths = {"map": folder / "my room.map", "scenario": folder / "my room.scen"}
    for path, text in zip(paths.values(), (map_text, scenario_text), strict=True):
        path.write_bytes(text.encode())
    kwargs = {name: str(path) for name, path in paths.items()} | {"agents": agents}
    settings = with_files_read(EnvSettings(id="apex/PathFinding-v0", kwargs=kwargs))
    for path in paths.values():
        path.unlink()
    return make_copy(settings).unwrapped


@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", " \r\n\r\n")])
def test_movingai_files_are_read_as_people_save_them(tmp_path, saved):
    env = from_files(tmp_path, saved(MAP), saved(SCENARIO))
    assert cells(np.argwhere(env.walls[SIGHT:-SIGHT, SIGHT:-SIGHT])) == [(1, 1), (1, 2), (2, 3)]
    assert (cells(env.places - SIGHT), cells(env.goals - SIGHT)) == (
        [(2, 0), (0, 1)],
        [(1, 3), (2, 2)],
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"map_text": "....\n"}, "does not start with the lines"),
        ({"map_text": MAP[:-2]}, "promises 3 rows of 4 cells, and has 3 rows of 3 or 4"),
        ({"map_text": MAP.replace("T", "?")}, r"holds '\?'"),
        ({"map_text": MAP.replace(".@T.", "@@@.")}, "agent 1 of the scenario has no way"),
        ({"scenario_text": SCENARIO + "0 short line"}, "line 4 of .* lacks the nine fields"),
        ({"scenario_text": SCENARIO.replace("\t4\t3", "\t5\t3")}, r"for a map of \[5, 3\]"),
        ({"scenario_text": SCENARIO.replace("1\t0\t2", "1\t1\t2")}, "agent 2 .* in a wall"),
        ({"scenario_text": SCENARIO.replace("1\t0\t2", "99\t0\t2")}, "agent 2 .* in a wall"),
        ({"scenario_text": SCENARIO.replace("1\t0\t2", "0\t2\t2")}, "share a start or a goal"),
        ({"agents": 3}, "has 2 agents, not 3"),
        ({"agents": 0}, "agents: Input should be greater than or equal to 1"),
    ],
)
def test_a_bad_map_or_scenario_is_explained(tmp_path, changes, message):
    with pytest.raises(ConfigError, match=message):
        from_files(tmp_path, **changes)


def test_a_team_that_cannot_fit_is_refused():
    with pytest.raises(ValueError, match="5 agents do not fit on 3x3"):
        PathFinding(agents=5, size=3)


def test_the_picture_shows_walls_and_each_agent_in_the_colour_of_its_goal():
    image = scene(["..@", "..."], (0, 0, 1, 0), (0, 1, 2, 1))[0].render()
    cell = len(image) // 2
    middles, corners = image[cell // 2 :: cell, cell // 2 :: cell], image[::cell, ::cell]
    assert (middles[:, 0] == corners[[0, 1], [1, 2]]).all()
    assert len({tuple(colour) for colour in middles.reshape(-1, 3)}) == 4


def test_progress_is_rewarded_for_learning_but_not_scored():
    trips = [(0, 0, 2, 0), (3, 0, 1, 0)]
    env = PathFinding(2, map=["....."], scenario=trips, progress_reward=0.25)
    _, score, _, _, info = env.step(np.array([RIGHT, RIGHT]))
    assert score == pytest.approx(-0.075)
    np.testing.assert_allclose(info["rewards"], [0.175, -0.325], rtol=1e-6)
