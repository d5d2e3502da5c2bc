from functools import cache

import numpy as np
import pytest

from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.base.settings import EnvSettings
from apex_mesh.common.envs.batches import make_batch
from apex_mesh.common.envs.make import make_copy
from apex_mesh.common.runs.presets import automatic_preset
from support.parts import Stepper, task_for

PACMAN = "ALE/MsPacman-v5"


@cache
def pacman_task():
    return task_for(EnvSettings(id=PACMAN))


def play(steps, seed=0, **settings):
    """One env's rows, as columns."""
    env = EnvSettings(id=PACMAN, **settings)
    batch, rng = Stepper(make_batch(env, pacman_task(), 1)), np.random.default_rng(0)
    rows = [batch.reset(seed)] + [batch.step(rng.integers(9, size=1)) for _ in range(steps)]
    return {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}


def test_a_game_is_a_task_of_single_grey_frames_with_its_own_preset():
    task = task_for(EnvSettings(id="ALE/Pong-v5"))
    assert (task.observation.shape, task.observation.dtype, task.actions.count) == (
        (84, 84),
        "uint8",
        6,
    )
    assert automatic_preset("apex", "ALE/Pong-v5", task.kind).name == "atari"


@pytest.mark.parametrize(("life_loss", "terminals"), [(False, 1), (True, 3)])
def test_episodes_are_whole_games_with_unclipped_rewards(life_loss, terminals):
    rows = play(1000, life_loss=life_loss)
    end = rows["last"].argmax()
    assert end > 200
    assert (rows["terminal"][: end + 1].sum(), rows["terminal"][end]) == (terminals, True)
    assert np.flatnonzero(rows["first"])[:2].tolist() == [0, end + 1]
    assert (rows["reward"][end + 1], rows["terminal"][end + 1]) == (0, False)
    assert rows["reward"].max() >= 10


def test_the_frame_cap_is_a_time_out():
    rows = play(30, max_frames=80, noops=0)
    assert (np.flatnonzero(rows["last"]).tolist(), rows["terminal"].any()) == ([20], False)


@pytest.mark.parametrize(
    ("sticky_actions", "noops", "varies"), [(0, 0, False), (0.25, 0, True), (0, 30, True)]
)
def test_sticky_actions_and_no_ops_are_the_only_chance(sticky_actions, noops, varies):
    games = [play(150, seed, sticky_actions=sticky_actions, noops=noops) for seed in (0, 1)]
    assert (games[0]["obs"] != games[1]["obs"]).any() == varies


def test_a_policys_env_shows_what_actors_saw():
    protocol = {"sticky_actions": 0, "noops": 0, "life_loss": True}
    rows, rng = play(1000, **protocol), np.random.default_rng(0)
    env = make_copy(EnvSettings(id=PACMAN, **protocol))
    frames, total, over = [env.reset()[0]], 0, False
    while not over:
        frame, reward, over, _, _ = env.step(rng.integers(9, size=1)[0])
        frames, total = [*frames, frame], total + reward
    assert len(frames) == rows["last"].argmax() + 1
    np.testing.assert_array_equal(frames, rows["obs"][: len(frames)])
    assert total == rows["reward"][: len(frames)].sum()
    assert env.render().shape == (84, 84, 3)


def test_an_argument_that_ale_lacks_is_named():
    with pytest.raises(ConfigError, match="obs_type"):
        make_copy(EnvSettings(id=PACMAN, kwargs={"obs_type": "rgb"}))


def test_the_consoles_memory_is_a_vector_with_the_same_frame_cap():
    env = EnvSettings(id=PACMAN, kwargs={"obs_type": "ram"}, max_frames=40)
    task = task_for(env)
    assert (task.kind, task.observation.shape) == ("vector", (128,))
    assert automatic_preset("offpolicy-ac", PACMAN, task.kind).name == "ram"
    batch = Stepper(make_batch(env, task, 1))
    batch.reset(0)
    assert [batch.step(np.zeros(1))["last"][0] for _ in range(10)] == [False] * 9 + [True]


def test_continuous_actions_move_the_player():
    env = EnvSettings(id=PACMAN, kwargs={"continuous": True}, sticky_actions=0, noops=0)
    task, frames = task_for(env), []
    for direction in 0, 1:
        (batch := Stepper(make_batch(env, task, 1))).reset(0)
        frames += [[batch.step(np.float32([[1, direction, -1]]))["obs"] for _ in range(99)][-1]]
    assert (task.actions.kind, (frames[0] != frames[1]).any()) == ("Box", True)
