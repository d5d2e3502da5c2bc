import itertools
import re

import gymnasium as gym
import numpy as np
import pytest

from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.base.settings import EnvSettings
from apex_mesh.common.envs.batches import make_batch
from apex_mesh.common.envs.make import make_copy
from apex_mesh.common.envs.native import NativeBatch
from apex_mesh.common.tasks.wordle.env import STRIDE, Wordle, WordleGames
from apex_mesh.common.tasks.wordle.rules import MAYBE, NO, YES, Knowledge, colour, encode
from apex_mesh.common.tasks.wordle.vocabulary import vocabulary
from support.parts import Stepper, make_agent, play, task_for

WORDLE = "apex/Wordle-v0"
ABC = ["".join(letters) for letters in itertools.product("abc", repeat=5)]


def slow_colours(guess, goal):
    colours, unmatched = [0] * 5, list(goal)
    for place in range(5):
        if guess[place] == goal[place]:
            colours[place] = 2
            unmatched.remove(guess[place])
    for place in range(5):
        if not colours[place] and guess[place] in unmatched:
            colours[place] = 1
            unmatched.remove(guess[place])
    return colours


def test_colours_equal_the_oracle_for_every_pair_of_words_of_three_letters():
    guesses, goals = zip(*itertools.product(ABC, repeat=2), strict=True)
    expected = list(map(slow_colours, guesses, goals))
    assert colour(encode(guesses), encode(goals)).tolist() == expected
    assert colour(encode(["geese"]), encode(["these"])).tolist() == [[0, 0, 2, 2, 2]]
    assert colour(encode(["speed"]), encode(["abide"])).tolist() == [[0, 0, 1, 0, 1]]


def test_what_is_known_is_always_true_of_the_goal():
    rng, goals = np.random.default_rng(0), encode(ABC * 4)
    known, holds = Knowledge(len(goals)), goals[..., None] == np.arange(26)
    for _ in range(6):
        guesses = rng.integers(4, size=goals.shape).astype(np.uint8)
        known.add(guesses, colour(guesses, goals))
        assert (known.places[holds] != NO).all()
        assert (known.places[~holds] != YES).all()
        assert (known.present <= holds.any(1)).all()


@pytest.mark.parametrize(
    ("guess", "goal", "places_of_e"),
    [
        ("speed", "abide", [MAYBE, MAYBE, NO, NO, MAYBE]),  # a grey copy beside a yellow one
        ("geese", "abide", [NO, NO, NO, NO, YES]),  # grey copies beside a green one
        ("speed", "sport", [NO] * 5),
    ],
)
def test_a_repeated_letter_rules_out_just_what_it_should(guess, goal, places_of_e):
    known = Knowledge(1)
    known.add(encode([guess]), colour(encode([guess]), encode([goal])))
    assert known.places[0, :, 4].tolist() == places_of_e
    assert known.present[0, 4] == ("e" in goal)


@pytest.mark.parametrize(("misses", "reward"), [(0, 10), (5, 10), (6, -10)])
def test_a_game_pays_only_at_its_end(misses, reward):
    env = Wordle(["crane", "moist"])
    env.reset(options={"goal": "MOIST"})
    steps = [env.step(action) for action in ([0] * misses + [1])[:6]]
    assert [step[1:3] for step in steps] == [(0, False)] * (len(steps) - 1) + [(reward, True)]
    assert steps[-1][4]["is_success"] == (reward > 0)


def test_the_vectorised_games_give_the_rows_of_single_ones():
    settings = EnvSettings(id=WORDLE, kwargs={"words": 4})
    task, rng = task_for(settings), np.random.default_rng(0)
    native = Stepper(make_batch(settings, task, 12))
    loop = Stepper(make_batch(settings, task, 12, singly=True))
    assert isinstance(native.batch, NativeBatch)
    ours, theirs, first_game = native.reset(3), loop.reset(3), np.ones(12, bool)
    start, restarts = theirs["obs"][0], 0
    for _ in range(8):
        for name in task.step_columns:
            np.testing.assert_array_equal(ours[name][first_game], theirs[name][first_game])
        first_game &= ~theirs["last"]
        actions, ended = rng.integers(4, size=12), ours["last"]
        ours, theirs = native.step(actions), loop.step(actions)
        assert (ours["obs"][ended] == start).all()
        assert not np.logical_or(ours["reward"], ours["last"])[ended].any()
        restarts += ended.sum()
    assert restarts >= 12


def test_as_many_episodes_as_words_play_each_word_once(monkeypatch):
    agent = make_agent(WORDLE, "env.kwargs.words=7")
    always = agent.act

    def guess_the_third(*arguments):
        return always(*arguments)._replace(action=np.full(len(arguments[0]["obs"]), 2))

    monkeypatch.setattr(agent, "act", guess_the_third)
    assert sum(play(agent, episodes=7, envs=3, seed=5).successes) == 1
    games = WordleGames(2124)
    games.reset(seed=3)
    assert sorted(games.goals) == list(range(2124))
    assert games.goals[:100].mean() == pytest.approx(1062, rel=0.1)


def test_a_level_limits_goals_and_guesses_to_the_first_words():
    env = Wordle(300)
    assert list(env.metadata["levels"]) == ["100 words", "150 words", "220 words", "300 words"]
    for seed in range(90, 110):
        _, info = env.reset(seed=seed, options={"level": "100 words"})
        assert info["action_mask"].tolist() == [True] * 100 + [False] * 200
        assert env.step(seed * STRIDE % 100)[1] == 10


def test_the_built_in_list_is_clean_and_smaller_ones_are_its_start():
    words = vocabulary(None)
    assert len(set(words)) == len(words) > 2000
    assert all(re.fullmatch("[a-z]{5}", word) for word in words)
    assert not {"xviii", "books", "baked", "tried"} & set(words)
    assert vocabulary(100) == words[:100] != sorted(words[:100])


def test_a_users_list_is_read_as_people_save_it_and_travels_with_the_run(rig, tmp_path):
    path = tmp_path / "mes mots é.txt"
    path.write_bytes(b"\xef\xbb\xbfCRANE\r\n\r\n  moist \r\nCrane, abide")
    learner = rig.learner("agent.name=a3c", f"env.kwargs.words={path}", env=WORDLE)
    path.unlink()
    rig.send_one(actor := rig.actor())
    assert actor.runner.config.env.kwargs == {"words": ["crane", "moist", "abide"]}
    assert learner.agent.task.actions.count == 3


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"crane\nfour\n", "holds 'four', which is not five letters"),
        ("crème".encode(), "not five letters from a to z"),
        ("crane".encode("utf-16"), "Save it as UTF-8"),
        (b"\n", "holds 0 words"),
        (b"crane\n" * 200_000, "larger than 1,048,576 bytes"),
        (None, "Cannot read .*No such file"),
    ],
    ids=["short", "accent", "utf-16", "empty", "large", "missing"],
)
def test_a_bad_list_is_explained(rig, tmp_path, content, message):
    if content is not None:
        (tmp_path / "words.txt").write_bytes(content)
    with pytest.raises(ConfigError, match=message):
        rig.learner(f"env.kwargs.words={tmp_path / 'words.txt'}", env=WORDLE)


def test_a_game_is_shown_in_its_colours():
    make_copy(EnvSettings(id=WORDLE))
    shown = {}
    for mode in "ansi", "rgb_array":
        env = gym.make(WORDLE, words=["speed", "erase"], render_mode=mode)
        env.reset(options={"goal": "erase"})
        env.step(0)
        env.step(1)
        shown[mode] = env.render()
    backgrounds = re.findall(r";(\d+)m (\w) ", shown["ansi"])
    expected = ["43", "100", "43", "43", "100", *["42"] * 5]
    assert backgrounds == list(zip(expected, "SPEEDERASE", strict=True))
    tiles = shown["rgb_array"][5::48, 5::48].reshape(-1, 3)[:10].tolist()
    assert [tiles.index(tile) for tile in tiles] == [expected.index(code) for code in expected]
