import json
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
import torch
from click.testing import CliRunner
from torch.utils._pytree import tree_leaves, tree_map

from apex_mesh import load_policy
from apex_mesh.cli.__main__ import main
from apex_mesh.cli.export import command
from apex_mesh.common.agents.apex import Apex
from support.agents import PIXELS, every_agent, small

ELSEWHERE = """
import json, sys
sys.modules["apex_mesh"] = None  # importing it now fails
import numpy as np, onnxruntime, torch

program = torch.export.load("policy.pt2").module()
session = onnxruntime.InferenceSession("policy.onnx")
blank = np.zeros(session.get_inputs()[-1].shape, np.float32)
for observation, reward, first in json.load(sys.stdin):
    if first:
        one = other = blank
    given = {"observation": np.float32(observation), "reward": np.array(reward, np.float32)}
    action, one = program(*map(torch.tensor, given.values()), torch.as_tensor(one))
    same, other = session.run(None, given | {"state": other})
    print(int(action), int(same))
"""


@pytest.fixture
def export(rig, monkeypatch):
    """Saves an untrained policy, and exports it."""
    monkeypatch.setattr(command, "CHECKED_STEPS", 40)

    def export(env, *settings, outputs=("policy.pt2",)):
        rig.learner(*settings, env=env).save()
        for output in outputs:
            options = [str(rig.folder / "run"), f"--output={rig.folder / output}"]
            result = CliRunner().invoke(main, ["export", *options], catch_exceptions=False)
        return result.output

    return export


@every_agent
def test_every_agent_exports_with_frames_and_acts_as_it_does_live(export, name):
    frames = f"network.frames={1 if name == 'dhc' else 2}"
    output = export(*small(name, "Picture"), *PIXELS, frames, "env.kwargs.shape=[36, 36]")
    assert "acted as the live policy did" in output
    assert "the action and the next state" in output


@pytest.mark.parametrize(
    ("env", "settings", "inputs"),
    [
        ("support.awkward:Parts", [], "observation float32[5], action_mask bool[5], and"),
        ("Pendulum-v1", ["agent.name=dpg"], "observation float32[3], and returns the action."),
        (
            "apex/PathFinding-v0",
            ["agent.name=dhc", "run.preset=pathfinding"],
            "offsets int16[8, 2, 2], noise float32[8, 5]",
        ),
    ],
)
def test_onnx_takes_masks_continuous_actions_and_teams(export, env, settings, inputs):
    assert inputs in export(env, *settings, outputs=["my pölicy.ONNX"])


def test_an_action_in_parts_comes_in_its_spaces_structure_and_dtypes(export, rig):
    settings = "agent.name=sac", "env.kwargs.masked=true"
    output = export("support.controls:Plant", *settings, outputs=["policy.pt2", "policy.onnx"])
    assert "action_mask bool[25]" in output
    program = torch.export.load(rig.folder / "policy.pt2").module()
    action = tree_map(torch.Tensor.numpy, program(torch.eye(2)[0], torch.ones(25, dtype=bool)))
    np.testing.assert_equal(
        action, live := load_policy(rig.folder / "run").act(0, action_masks=[1] * 25)
    )
    assert [a.dtype for a in tree_leaves(action)] == [a.dtype for a in tree_leaves(live)]
    outputs = onnxruntime.InferenceSession(rig.folder / "policy.onnx").get_outputs()
    assert [output.name for output in outputs][1:3] == ["action.pumps.1", "action.room.mode"]


def test_a_recurrent_policy_gives_the_same_actions_without_this_package(export, rig):
    export("Acrobot-v1", "agent.name=r2d2", outputs=["policy.pt2", "policy.onnx"])
    policy, steps, actions = load_policy(rig.folder / "run"), [], []
    (env := policy.make_env()).observation_space.seed(0)
    for number in range(200):
        if first := number % 25 == 0:
            policy.reset()
        observation, reward = env.observation_space.sample(), number % 3 - 1.0
        steps.append((observation.tolist(), reward, first))
        actions.append(policy.act(observation, reward=reward))
    assert len(set(actions)) > 1
    output = subprocess.check_output(
        [sys.executable, "-c", ELSEWHERE], input=json.dumps(steps), cwd=rig.folder, text=True
    )
    assert output.splitlines() == [f"{action} {action}" for action in actions]


def test_a_program_that_acts_otherwise_is_not_written(export, rig, monkeypatch):
    monkeypatch.setattr(Apex, "score_actions", lambda a, seen, m: (-a.policy(seen["frames"]), m))
    assert "Nothing was written" in export("CartPole-v1")
    assert not (rig.folder / "policy.pt2").exists()


def test_an_unknown_format_is_refused(export):
    assert "must end in .pt2 or .onnx or .c" in export("Constant", outputs=["policy.pt"])


def test_an_env_that_cannot_step_is_checked_on_drawn_observations(export):
    assert "It acted as the live policy did" in export("support.awkward:SpacesOnly")


def test_a_network_that_branches_on_values_gets_one_line(export):
    (line,) = export("Constant", "network.custom=support.networks:Branching").splitlines()
    assert "Use torch.where" in line
