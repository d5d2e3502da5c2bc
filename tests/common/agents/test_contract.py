"""What must hold for every agent."""

import numpy as np
import pytest
import torch

from apex_mesh import load_policy
from apex_mesh.common.agents import agent_class
from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.base.tables import merge, parse_assignment
from apex_mesh.common.runs.presets import presets_of
from apex_mesh.common.runs.validation import parse_config
from apex_mesh.learner.training.updater import Updater
from support.agents import PIXELS, SMALL, VALUE_BASED, every_agent, small
from support.envs import Dial, Team
from support.parts import (
    DEVICES,
    env_id,
    filled_replay,
    in_buffer,
    learn,
    make_agent,
    needs_gpu,
    play,
    task_for,
    train,
)
from support.rig import run_with_actor


def chosen(policy, observation, info=None):
    """What the policy does, as the action of the env under the wrapper."""
    env = policy.make_env()
    if isinstance(env, Team):
        return policy.act(env.observe(observation), info)[0]
    action = policy.act(observation, info)
    return env.action(action) if isinstance(env, Dial) else action


@every_agent
@pytest.mark.parametrize(
    "on_gpu", ["", *(pytest.param(r, marks=needs_gpu) for r in ("run", "actor"))]
)
def test_it_acts_learns_publishes_resumes_and_leaves_a_policy(rig, name, on_gpu):
    env, *settings = small(name, "Masked")
    settings += "agent.gamma=0", "optimizer.learning_rate=0.02", "evaluation.every=50"
    settings += "evaluation.episodes=20", "evaluation.share=1"
    settings += tuple(f"{r}.device={'cuda' if r == on_gpu else 'cpu'}" for r in ("run", "actor"))
    for updates in 50, 100:
        learner = rig.learner(*settings, f"stop.max_updates={updates}", env=env, opened=False)
        assert learner.counters.updates == updates - 50
        status = run_with_actor(rig, learner)
        assert (status.updates, status.rejected_messages, status.skipped_updates) == (updates, 0, 0)
    goal = "stop.target_return=1", "stop.max_updates=5000"
    assert run_with_actor(rig, rig.learner(*settings, *goal, env=env, opened=False)).reached_target
    policy = load_policy(rig.folder / "run")
    assert chosen(policy, 0, {"action_mask": [1, 1, 0]}) == -1
    policy.reset()
    if agent_class(name).handles == "Box":  # it has no mask, and the lower half of its range pays
        assert 10 <= policy.act(0)[0] < 15
    else:
        assert chosen(policy, 0, {"action_mask": [0, 1, 0]}) == 0


@every_agent
@pytest.mark.parametrize("optimizer", ["adam", "rmsprop"])
def test_a_resumed_agent_learns_exactly_as_an_unbroken_one(rig, name, optimizer):
    env, *settings = small(name, "Scripted")
    settings += f"optimizer.name={optimizer}", "optimizer.milestones=[5, 20]", "run.device=cpu"
    first = rig.learner(*settings, env=env)
    replay = filled_replay(first.agent, 4)
    samples = [replay.sample(0) for _ in range(26)]

    def run(learner, numbers):
        for number in numbers:
            learn(learner.agent, samples[number], number)
        return learner.agent.state_dict()

    run(first, range(13))
    first.save()
    unbroken = run(first, range(13, 26))
    resumed = run(rig.learner("run.seed=1", *settings, env=env, opened=False), range(13, 26))
    torch.testing.assert_close(resumed, unbroken, rtol=0, atol=0)


@every_agent
@pytest.mark.parametrize(
    ("settings", "value", "updates"),
    [
        (["env.kwargs.length=1", "env.kwargs.terminates=true", "env.kwargs.pay=2"], 2, 210),
        (["env.kwargs.pay=50", "agent.reward_scale=0.1", "agent.reward_clip=0.5"], 5, 350),
    ],
    ids=["terminal", "time-out"],
)
def test_values_bootstrap_through_time_outs_but_not_terminals(
    monkeypatch, name, settings, value, updates
):
    monkeypatch.setattr("apex_mesh.common.agents.sac.FIRST_TEMPERATURE", 0)  # or entropy adds to it
    milestones = [sevenths * updates // 7 for sevenths in (4, 5, 6)]
    rates = "optimizer.learning_rate=0.03", f"optimizer.milestones={milestones}"
    fast = ["agent.gamma=0.9", "network.standardize=false"]
    fast += ["agent.target_every=3"] * (VALUE_BASED[0] in SMALL[name])
    agent = make_agent(*small(name, "Constant"), *rates, *fast, *settings)
    metrics = train(agent, updates).metrics
    # A recurrent state at the time-out is never learned from, so its value is an extrapolation.
    slack = 0.25 if name in ("r2d2", "dhc") else 0.04
    assert metrics.get("q", metrics.get("value")).item() == pytest.approx(value, rel=slack)


@pytest.mark.parametrize("name", ["apex", "dqn", "rainbow", "r2d2", "rlsvi", "dhc"])
def test_targets_take_the_best_of_the_legal_actions_alone(name):
    def priorities(legal):
        agent = make_agent(*small(name, "Masked"), "agent.gamma=0.5", "agent.n_step=1")
        sample = filled_replay(agent, 1).sample(0)
        sample.rows["action_mask"][:] = legal
        agent.start_learning()
        return tuple(learn(agent, sample, 0).priorities.tolist())

    assert len({priorities(legal) for legal in np.eye(3, dtype=bool)}) == 3


@every_agent
@pytest.mark.parametrize("device", DEVICES)
def test_it_learns_from_pixels_in_mixed_precision(name, device):
    fast = "agent.gamma=0", "optimizer.learning_rate=0.005", "learner.precision=bfloat16"
    images = *PIXELS, f"network.frames={1 if name == 'dhc' else 2}", "env.kwargs.shape=[36, 36]"
    agent = make_agent(*small(name, "Picture"), *images, *fast)
    replay = filled_replay(agent, 4)
    agent.to(device).start_learning()
    updater = Updater(agent)
    for number in range(400 if name == "dpg" else 200):
        updater.start(in_buffer(agent, replay.sample(0)), number)
        list(updater.outcomes(leave=0))
    assert play(agent, episodes=2).returns == [6, 6]


@every_agent
@needs_gpu
def test_graphed_and_eager_updates_agree(name):
    states = []
    for graph in True, False:
        settings = "optimizer.milestones=[7]", "optimizer.eps=1e-3", f"learner.cuda_graph={graph}"
        agent = make_agent(*small(name, "Masked"), *settings)
        replay = filled_replay(agent, 2)
        agent.to("cuda").start_learning()
        updater = Updater(agent)
        for number in range(25):
            updater.start(in_buffer(agent, replay.sample(0)), number)
        list(updater.outcomes(leave=0))
        states.append(agent.state_dict())
    torch.testing.assert_close(*states, atol=1e-4, rtol=1e-3)


@every_agent
def test_every_preset_builds_and_makes_an_update(name):
    for preset in presets_of(name).values():
        small_run = {
            "replay": {"batch_size": 2, "capacity": 2000, "warmup": 1},
            "actor": {"envs": 1, "segment": 1},
        }
        if name == "ppo":
            small_run["agent"] = {"rollout": 32}
        config = parse_config(merge(preset.settings, small_run, env_for(name, preset)))
        task = task_for(config.env)
        assert preset.name not in ("vector", "grid", "pixels") or task.kind == preset.name
        result = train(agent_class(name)(config, task), 1, messages=1)
        assert result.priorities.isfinite().all(), preset.name


def env_for(name, preset):
    images = preset.settings.get("network", {}).get("convolutions")
    inner = {"vector": "Scripted", "grid": "Grid", "pixels": "Picture"}.get(preset.name)
    if inner:
        env, *settings = small(name, inner)
        settings = [setting for setting in settings if setting.startswith("env.")]
    elif preset.name == "ram":
        env, settings = "ALE/Pong-v5", ["env.kwargs.obs_type=ram"]
    else:
        usual = {"dhc": "apex/PathFinding-v0", "dpg": "Pendulum-v1"}.get(name)
        env = usual or ("ALE/Pong-v5" if images else (preset.envs or ["CartPole-v1"])[0])
        settings = []
    return merge(*map(parse_assignment, [f"agent.name={name}", f"env.id={env_id(env)}", *settings]))


@pytest.mark.parametrize(
    ("name", "env", "able"),
    [
        ("apex", "Pendulum-v1", "sac or dpg or ppo"),
        ("dpg", "support.controls:Thermostat", "sac or ppo"),
        ("apex", "support.controls:Channels", "sac or ppo"),
        ("sac", "apex/PathFinding-v0", "dhc"),
        ("a3c", "apex/PathFinding-v0", "dhc"),
        ("dpg", "CartPole-v1", "apex or dqn or .* or offpolicy-ac or sac or ppo"),
        ("dhc", "Pendulum-v1", "sac or dpg or ppo"),
    ],
)
def test_an_agent_that_cannot_handle_an_env_says_which_can(rig, name, env, able):
    with pytest.raises(ConfigError, match=rf"{name} cannot handle\. Use --agent {able}\.$"):
        rig.learner(f"agent.name={name}", env=env)
