"""`[actions]` holds wherever a policy acts. The env `Inspected` raises if it does not."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from gymnasium import spaces

from apex_mesh import evaluate, load_policy
from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.base.settings import ActionSettings
from apex_mesh.common.policy import Policy
from apex_mesh.common.spaces.action_rules import Guard
from apex_mesh.common.spaces.baseline import Baseline
from apex_mesh.common.spaces.task import TaskSpec
from support.exports import checked_export
from support.limited import require_kept
from support.parts import make_agent
from support.rig import run_with_actor

INSPECTED = "support.limited:Inspected"
ALL_THREE = {"hold": 2, "max_change": 1.001, "min_dwell": 3}


def told(rules, part=None):
    own = [f"env.kwargs.rules.{name}={value}" for name, value in rules.items()]
    return own + [f"env.kwargs.part={part}"] * bool(part)


def ruled(rules, part, *settings, baseline=None):
    torch.manual_seed(0)
    plain = make_agent(INSPECTED, *told(rules, part), *settings)
    task = replace(plain.task.under(ActionSettings(**rules)), shows_action=True, baseline=baseline)
    agent = type(plain)(plain.config, task)
    with torch.no_grad():
        for parameter in agent.policy.parameters():
            parameter.normal_(0, 0.5).mul_(parameter.ndim > 1)
        for module in agent.policy.modules():
            if isinstance(module, torch.nn.LayerNorm):
                module.weight.fill_(1)
    return agent


def wild_observations(rng):
    return np.float32(rng.normal(size=(30, 2)) * 10 ** rng.uniform(-2, 6, (30, 1)))


@pytest.mark.parametrize(
    ("rules", "part", "settings", "baseline", "suffix"),
    [
        (ALL_THREE, None, ["agent.name=sac"], None, ".onnx"),
        ({"max_change": 0.003}, "flow", ["agent.name=ppo", "network.frames=2"], None, ".pt2"),
        ({"min_dwell": 4}, "mode", [], None, ".pt2"),
        ({"hold": 3}, "mode", [], Baseline(constant=[2.0, 1.0], spans=[]), ".onnx"),
    ],
)
def test_no_observations_break_the_rules_live_or_exported(
    rules, part, settings, baseline, suffix, tmp_path
):
    agent, rng = ruled(rules, part, *settings, baseline=baseline), np.random.default_rng(0)
    program, exported = checked_export(agent, tmp_path / f"p{suffix}")
    columns, policy, changes = program.columns, Policy(agent), 0
    names = [part] if part else list(agent.task.action_space)
    for _ in range(20):
        policy.reset()
        state, live, deployed = columns["state"].zeros(), [], []
        for seen in wild_observations(rng):
            *arrays, state = exported({"observation": seen, "state": state})
            deployed.append(dict(zip(names, arrays, strict=True)))
            live.append({part: policy.act(seen)} if part else policy.act(seen))
        require_kept(live, **rules)
        require_kept(deployed, **rules)
        changes += len({str(action) for action in deployed}) - 1
    assert changes > 10


def test_a_guard_allows_all_that_keeps_the_rules_and_says_what_that_is():
    task = TaskSpec(spaces.Discrete(2), spaces.Discrete(3)).under(ActionSettings(min_dwell=3))
    guard, taken, free = Guard(task.rules), [], []
    for wanted in 1, 2, 0, 1, 2, 0, 0, 0:
        free.append(guard.flags.all())
        taken.append(guard.allow(np.array([wanted], float)).item())
    assert taken == [1, 1, 1, 1, 2, 2, 2, 0]
    assert np.flatnonzero(free).tolist() == [0, 3, 4, 7]
    assert (guard.features.tolist(), guard.flags.tolist()) == ([2], [True, False, False])


@pytest.mark.parametrize(
    ("agent", "rules", "part"), [("sac", ALL_THREE, None), ("apex", {"min_dwell": 3}, "mode")]
)
def test_they_hold_in_every_step_of_a_run_and_of_its_controller(rig, caplog, agent, rules, part):
    settings = [f"actions.{name}={value}" for name, value in rules.items()] + told(rules, part)
    settings += (
        f"agent.name={agent}",
        "run.controller=support.limited:restless",
        "stop.max_steps=600",
    )
    learner = rig.learner(*settings, env=INSPECTED, opened=False, examined=True)
    status, task = run_with_actor(rig, learner), learner.agent.task
    assert (status.env_restarts, status.env_steps, status.scores["best"].mean_steps) == (0, 600, 20)
    assert (task.shows_action, task.shown_waits > 0, "fail" in caplog.text) == (True, True, False)
    score = evaluate(rig.folder / "run", 3, weights="final")
    assert (score["failures"], score["controller_score"]["failures"]) == (0, 0)
    assert load_policy(rig.folder / "run").make_env()


@pytest.mark.parametrize(
    ("env", "setting", "message"),
    [
        ("Constant", "actions.max_change=1", "is for the entries of a Box"),
        ("support.plants:Tank", "actions.max_change=[1, 2]", "one for each"),
        ("support.plants:Tank", "actions.min_dwell=2", "is for discrete choices"),
        ("Masked", "actions.hold=2", "mask could forbid"),
    ],
)
def test_rules_that_could_not_be_kept_are_refused(rig, env, setting, message):
    with pytest.raises(ConfigError, match=message):
        rig.learner(setting, env=env)
