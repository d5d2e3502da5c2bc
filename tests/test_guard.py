"""A policy declines on inputs that training never saw, wherever it acts."""

import numpy as np
import pytest

from apex_mesh import evaluate, load_policy
from apex_mesh.cli.score_table import describe
from apex_mesh.common.policy import load_agent
from apex_mesh.common.runs.folder import RunFolder
from apex_mesh.common.spaces.input_range import InputRange
from support.exports import checked_export
from support.rig import run_with_actor

FLOODED = {"env.wrappers": [{"id": "support.plants:Flooded"}]}


def test_far_outside_is_twice_the_width_beyond_what_was_acted_on():
    rows = {
        "obs": np.float32([[1, 0, 7], [2, 0, 8], [99, 99, 99]]),
        "last": np.array([0, 0, 1], bool),
    }
    seen = InputRange(np.float32([np.inf] * 2), np.float32([-np.inf] * 2)).including(rows)
    assert np.array(seen.limits).tolist() == [[-1, -2], [4, 2]]
    assert [seen.excludes(np.float32([x, 1, 1e9])) for x in (-1.1, -1, 4, 4.1)] == [1, 0, 0, 1]


@pytest.mark.parametrize("agent", ["sac", "dpg"])
def test_the_controller_takes_over_in_eval_in_load_policy_and_in_an_export(rig, agent):
    settings = (
        f"agent.name={agent}",
        "run.controller=support.plants:match_outflow",
        "network.frames=2",
    )
    learner = rig.learner(
        *settings, "stop.max_steps=500", env="support.plants:Tank", opened=False, examined=True
    )
    run_with_actor(rig, learner)
    run = rig.folder / "run"
    usual, flooded = (evaluate(run, 2, settings=own, weights="final") for own in ({}, FLOODED))
    assert (usual["declined"], flooded["declined"], flooded["difference"]) == (0, 40, 0)
    assert "The guard fired in 40 of the 40 steps" in describe(flooded)
    policy = load_policy(run, weights="final")
    answers = [(policy.act(np.float32([x])).item(), policy.declined) for x in (np.nan, 1e3, 0.5)]
    assert answers[:2] == [(2, 1), (2, 2)]
    assert (np.isfinite(answers[2][0]), answers[2][0] != 2, answers[2][1]) == (True, True, 0)
    program, _ = checked_export(
        load_agent(RunFolder(run).policy("final"), {}), rig.folder / "p.onnx", True
    )
    assert program.output_names[-1] == "declined"
    resumed = rig.learner(*settings, env="support.plants:Tank", opened=False)
    np.testing.assert_equal(resumed.agent.range_data, learner.agent.range_data)
