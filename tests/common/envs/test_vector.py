import logging
from contextlib import closing
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest

from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.envs.batch import local_batch
from apex_mesh.common.envs.masks import MASK
from support.parts import make_agent, play
from support.rig import run_with_actor

MODES = "NextStep", "SameStep", "Disabled"


def streams(agent, rows_each=25):
    """Each copy's rows and tallies, under actions that follow from its own rows alone."""
    seen = [[], [], []]
    with closing(local_batch(agent.config.env, agent.task, 3)) as envs:
        step = envs.reset(7)
        while min(map(len, seen)) < rows_each:
            actions = np.full(3, 2)
            for copy in range(3) if envs.answering is None else np.flatnonzero(envs.answering):
                row = {name: column[copy].copy() for name, column in step.items()}
                actions[copy] = (len(seen[copy]) + copy) // 3 % (2 if MASK in row else 3)
                if row["terminal"]:
                    row.pop(MASK, None)  # nothing reads it
                seen[copy].append((row, dict(envs.tallies[copy])))
            step = envs.step(actions)
    return [own[:rows_each] for own in seen]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("nested", "masked"), [(False, False), (True, True)])
def test_a_vector_env_gives_the_rows_of_a_loop(mode, nested, masked):
    own = f"env.kwargs.nested={nested}".lower()
    single = make_agent(f"support.shapes:{'Masked' * masked}Walk", own)
    kind = f"env.kwargs.mode={mode}", f"env.kwargs.masked={masked}".lower()
    expected = streams(single)
    assert {(r["last"], r["terminal"]) for own in expected for r, _ in own} == {
        (0, 0),
        (1, 0),
        (1, 1),
    }
    np.testing.assert_equal(streams(make_agent("support.shapes:walks", own, *kind)), expected)


def test_masks_are_read_from_envs_in_other_processes():
    vector = make_agent("support.shapes:walks", "env.kwargs={in_processes=true, masked=true}")
    np.testing.assert_equal(streams(vector), streams(make_agent("support.shapes:MaskedWalk")))


@pytest.mark.parametrize("mode", MODES)
def test_evaluation_plays_the_episodes_of_a_loop(mode):
    vector = make_agent("support.shapes:walks", f"env.kwargs.mode={mode}", "env.kwargs.masked=true")
    assert play(vector, 7, envs=3) == play(make_agent("support.shapes:MaskedWalk"), 7, envs=3)


@pytest.mark.parametrize(
    "settings",
    [
        ["env.id=support.shapes:three_walks"],
        ["env.id=support.shapes:three_walks", "env.isolate=true"],
        ["env.id=support.shapes:walks", "env.kwargs={mode='Disabled', masked=true}"],
    ],
)
def test_a_run_trains_on_one_and_counts_its_steps(rig, settings):
    env = settings[0].removeprefix("env.id=")
    learner = rig.learner(
        *settings, "stop.max_steps=200", "evaluation.every=5", env=env, opened=False
    )
    status = run_with_actor(rig, learner)
    assert (status.env_steps, status.rejected_messages, status.score_source) == (
        200,
        0,
        "evaluation",
    )


def test_one_that_does_not_say_when_it_resets_is_refused():
    with pytest.raises(ConfigError, match="does not say when it resets"):
        make_agent("support.shapes:walks_without_a_mode")


def test_it_is_said_when_a_native_vector_env_is_dropped(caplog, monkeypatch):
    monkeypatch.setitem(gym.registry, "Pole-v0", replace(gym.spec("CartPole-v1"), id="Pole-v0"))
    agent = make_agent("Pole-v0", "env.kwargs.sutton_barto_reward=true")
    with caplog.at_level(logging.INFO):
        local_batch(agent.config.env, agent.task, 2)
    assert "Pole-v0 is stepped in a loop" in caplog.text
    assert "env.kwargs" in caplog.text


def test_success_is_that_of_each_episode():
    assert play(make_agent("support.shapes:lucky_once"), 4, envs=1).successes == [1, 0, 0, 0]
