"""What must hold for every agent."""

import numpy as np
import pytest
import torch

from apex_mesh.common.agents import AGENTS, agent_class
from apex_mesh.common.agents.interface import Context
from apex_mesh.common.envs.task import Task
from apex_mesh.common.policy import load_policy
from apex_mesh.common.presets import presets_of
from apex_mesh.common.settings import merge, nest, parse_config
from apex_mesh.learner.updater import Updater
from support.parts import (
    DEVICES,
    env_id,
    filled_replay,
    learn,
    make_agent,
    needs_gpu,
    on_tray,
    train,
)
from support.rig import run_with_actor

SMALL = {
    "apex": (),
    "dqn": (),
    "rainbow": ("agent.value_min=0", "agent.value_max=20", "agent.atoms=41"),
    "r2d2": ("agent.memory=8", "agent.sequence=4", "agent.stride=2", "agent.burn_in=1"),
    "rlsvi": ("agent.members=3", "agent.prior_variance=0.1"),
}
TINY = "network.hidden=[16]", "replay.batch_size=16", "agent.target_every=10"
PIXELS = "network.convolutions=[[4, 6, 6]]", "network.frames=2"
pytestmark = pytest.mark.parametrize("name", AGENTS)


def small(name):
    return f"agent.name={name}", *SMALL[name], *TINY


@pytest.mark.parametrize(
    "on_gpu", ["", *(pytest.param(r, marks=needs_gpu) for r in ("run", "actor"))]
)
def test_it_acts_learns_publishes_resumes_and_leaves_a_policy(rig, name, on_gpu):
    settings = *small(name), "agent.gamma=0", "optimizer.learning_rate=0.02", "evaluation.every=50"
    settings += tuple(f"{r}.device={'cuda' if r == on_gpu else 'cpu'}" for r in ("run", "actor"))
    for updates in 100, 200:
        learner = rig.learner(*settings, f"stop.max_updates={updates}", env="Masked", opened=False)
        assert learner.counters.updates == updates - 100
        status = run_with_actor(rig, learner)
        assert (status.updates, status.rejected_messages, status.skipped_updates) == (updates, 0, 0)
    assert status.best_return == 1
    policy = load_policy(rig.folder / "run")
    assert policy.act(*policy.make_env().reset()) == -1
    policy.reset()
    assert policy.act(0, {"action_mask": [0, 1, 0]}) == 0


@pytest.mark.parametrize("optimizer", ["adam", "rmsprop"])
def test_a_resumed_agent_learns_exactly_as_an_unbroken_one(rig, name, optimizer):
    settings = *small(name), f"optimizer.name={optimizer}", "optimizer.milestones=[5, 20]"
    first = rig.learner(*settings, "run.device=cpu")
    replay = filled_replay(first.agent, 4)
    samples = [replay.sample(0) for _ in range(26)]

    def run(learner, numbers):
        for number in numbers:
            learn(learner.agent, samples[number], number)
        return learner.agent.state_dict()

    run(first, range(13))
    first.steward.save()
    unbroken = run(first, range(13, 26))
    resumed = run(
        rig.learner("run.seed=1", *settings, "run.device=cpu", opened=False), range(13, 26)
    )
    torch.testing.assert_close(resumed, unbroken, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("settings", "value"),
    [
        (["env.kwargs.length=5"], 10),
        (["env.kwargs.length=1", "env.kwargs.terminates=true", "env.kwargs.pay=2"], 2),
        (["env.kwargs.pay=50", "agent.reward_scale=0.1", "agent.reward_clip=0.5"], 5),
    ],
)
def test_values_bootstrap_through_time_outs_but_not_terminals(name, settings, value):
    rates = "optimizer.learning_rate=0.03", "optimizer.milestones=[200, 250, 300]"
    fast = "agent.gamma=0.9", "agent.target_every=3", "agent.n_step=2", "network.standardize=false"
    agent = make_agent("Constant", *small(name), *rates, *fast, *settings)
    # A recurrent state at the time-out is never learned from, so its value is an extrapolation.
    slack = 0.25 if name == "r2d2" else 0.04
    assert train(agent, 350).metrics["q"].item() == pytest.approx(value, rel=slack)


def test_targets_take_the_best_of_the_legal_actions_alone(name):
    def priorities(legal):
        agent = make_agent("Masked", *small(name), "agent.gamma=0.5", "agent.n_step=1")
        sample = filled_replay(agent, 1).sample(0)
        sample.rows["action_mask"][:] = legal
        agent.start_learning()
        return tuple(learn(agent, sample, 0).priorities.tolist())

    assert len({priorities(legal) for legal in np.eye(3, dtype=bool)}) == 3


@pytest.mark.parametrize("device", DEVICES)
def test_it_learns_from_pixels_in_mixed_precision(name, device):
    fast = "agent.gamma=0", "optimizer.learning_rate=0.005", "learner.precision=bfloat16"
    agent = make_agent("Picture", *small(name), *PIXELS, *fast, "env.kwargs.shape=[36, 36]")
    replay = filled_replay(agent, 4)
    agent.to(device).start_learning()
    updater = Updater(agent)
    for number in range(200):
        updater.start(on_tray(agent, replay.sample(0)), number)
        list(updater.outcomes(leave=0))
    step = agent.task.blank_step(2)
    step["first"][:], step["obs"][:] = True, 15
    step["obs"][0, :, :18] = step["obs"][1, :, 18:] = 215
    decision = agent.act(step, agent.initial_state(2), Context(np.random.default_rng(0)))
    assert decision.action.tolist() == [0, 1]


@needs_gpu
def test_graphed_and_eager_updates_agree(name):
    states = []
    for graph in True, False:
        settings = "optimizer.milestones=[7]", "optimizer.eps=1e-3", f"learner.cuda_graph={graph}"
        agent = make_agent("Masked", *small(name), *settings)
        replay = filled_replay(agent, 2)
        agent.to("cuda").start_learning()
        updater = Updater(agent)
        for number in range(25):
            updater.start(on_tray(agent, replay.sample(0)), number)
        list(updater.outcomes(leave=0))
        states.append(agent.state_dict())
    torch.testing.assert_close(*states, atol=1e-4, rtol=1e-3)


def test_every_preset_builds_and_makes_an_update(name):
    envs = {"vector": "Acrobot-v1", "grid": "MinAtar/Breakout-v1"}
    for preset in presets_of(name).values():
        images = preset.settings.get("network", {}).get("convolutions")
        env = envs.get(
            preset.name, "ALE/Pong-v5" if images else (preset.envs or ["CartPole-v1"])[0]
        )
        small_run = {
            "replay": {"batch_size": 2, "capacity": 2000, "warmup": 1},
            "actor": {"envs": 1, "segment": 1},
        }
        chosen = nest("agent.name", name), nest("env.id", env_id(env))
        config = parse_config(merge(preset.settings, small_run, *chosen))
        task = Task.probe(config.env)
        assert preset.name not in ("vector", "grid", "pixels") or task.kind == preset.name
        lesson = train(agent_class(name)(config, task), 1, messages=1)
        assert lesson.priorities.isfinite().all(), preset.name
