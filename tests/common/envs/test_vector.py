from contextlib import closing

import numpy as np
import pytest

from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.envs.batch import Start
from apex_mesh.common.envs.batches import make_batch
from apex_mesh.common.envs.loop import LoopBatch
from apex_mesh.common.spaces.masks import MASK
from support.parts import make_agent, play
from support.rig import run_with_actor

MODES = "NextStep", "SameStep", "Disabled"


def streams(agent, rows_each=25):
    """Each copy's rows and info, under actions that follow from its own rows alone."""
    seen = [[], [], []]
    with closing(make_batch(agent.config.env, agent.task, 3)) as envs:
        starts, actions = {copy: Start(7 + copy) for copy in range(3)}, np.full(3, 2)
        while min(map(len, seen)) < rows_each:
            (copies, step), starts = envs.step(np.arange(3), actions, starts), {}
            for place, copy in enumerate(copies.tolist()):
                row = {name: column[place].copy() for name, column in step.items()}
                actions[copy] = (len(seen[copy]) + copy) // 3 % (2 if MASK in row else 3)
                if row["terminal"]:
                    row.pop(MASK, None)  # nothing reads it
                seen[copy].append((row, dict(envs.notes[copy].info_totals)))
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


def test_a_native_vector_env_that_may_not_know_an_argument_is_not_used():
    agent = make_agent("CartPole-v1", "env.kwargs.sutton_barto_reward=true")
    assert isinstance(make_batch(agent.config.env, agent.task, 2), LoopBatch)


def test_success_is_that_of_each_episode():
    assert play(make_agent("support.shapes:lucky_once"), 4, envs=1).successes == [True, *[None] * 3]
