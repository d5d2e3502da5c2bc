from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch

from apex_mesh.common.agents.sac import twin_values
from apex_mesh.common.policy import Policy, load_policy
from apex_mesh.common.spaces.baseline import Baseline
from support.controls import assert_plays_best
from support.parts import collect, filled_replay, in_buffer, learn, make_agent, train

SAC = "agent.name=sac", "network.hidden=[32]", "agent.critic_hidden=[32]", "replay.batch_size=64"
QUICK = "optimizer.learning_rate=0.01", "optimizer.milestones=[300, 400]", "replay.alpha=0"
MASKABLE = "Thermostat", "Channels", "Switches"


@pytest.fixture(autouse=True)
def _cool_start(monkeypatch):
    """The usual temperature takes a thousand updates more to come down."""
    monkeypatch.setattr("apex_mesh.common.agents.sac.FIRST_TEMPERATURE", 0.3)


@pytest.mark.parametrize(
    ("env", "masked"),
    [
        *((env, True) for env in MASKABLE),
        *(pytest.param(env, False, marks=pytest.mark.long) for env in MASKABLE),
        ("Valves", False),
    ],
)
def test_it_finds_the_known_best_action(env, masked):
    settings = *SAC, *QUICK, "agent.entropy_updates=100", f"env.kwargs.masked={masked}"
    agent = make_agent(f"support.controls:{env}", *settings, "agent.noise_steps=1")
    train(agent, 500, messages=60)
    assert_plays_best(Policy(agent))


@pytest.mark.long
@pytest.mark.parametrize("env", ["Thermostat", "Channels"])
def test_it_finds_the_known_best_action_with_no_settings(commands, env):
    task = f"--env=support.controls:{env}", "--set=env.kwargs.masked=true"
    commands.run("apex", "train", *task, "--max-steps=6000", "--run-dir=run")
    assert_plays_best(load_policy(commands.folder / "run"))


def test_the_target_is_the_soft_value_over_every_combination_of_the_parts():
    agent = make_agent("support.awkward:Parts", *SAC, *QUICK, "agent.pessimism=1")
    train(agent, 10)
    batch = in_buffer(agent, filled_replay(agent, 1).sample(0)).batch
    batch["discount"].fill_(0.9)
    features, legal = agent.policy.torso(batch["end_frames"]), batch["end_legal"]
    choices = torch.tensor([[a, 3 + b] for a, b in product(range(3), range(2))])
    joint = agent.policy(features)[2][:, choices].sum(2).where(legal[:, choices].all(2), -1e9)
    joint, nothing = torch.distributions.Categorical(logits=joint), torch.zeros(64, 0)
    each = [torch.zeros(1, 5).index_fill(1, choice, 1) for choice in choices]
    q = torch.stack([twin_values(agent.targets, features, nothing, one) for one in each], 2)
    value = agent.popart((q * joint.probs).sum(2).amin(0)) + agent.temperature[1] * joint.entropy()
    torch.testing.assert_close(agent.soft_target(batch), batch["reward"][:, 0] + 0.9 * value)


def test_both_entropies_settle_at_their_targets():
    targets = "agent.entropy=[-1, -0.2]", "agent.discrete_entropy=[0.1, 0.6]"
    agent = make_agent(
        "support.controls:Thermostat", *SAC, *QUICK, *targets, "agent.entropy_updates=20"
    )
    train(agent, 700, messages=10)
    features = agent.policy.torso(torch.eye(2).repeat(2000, 1)[:, None])
    continuous, discrete = agent.policy.draw(features, None).entropy.mean(0).tolist()
    assert (continuous, discrete / np.log(3)) == pytest.approx((-0.2, 0.6), abs=0.15)


@pytest.mark.parametrize(
    ("temperature", "entropy", "cools"),
    [
        (0.01, -0.5, True),
        (0.01, -0.9, False),
        (0.05, -2.5, True),
        (0.05, -3.5, False),
        (0.001, 0.2, False),
        (0.001, 0.5, True),
    ],
)
def test_a_corrections_entropy_gives_way_to_keep_its_temperature(temperature, entropy, cools):
    plain = make_agent("Pendulum-v1", *SAC)
    agent = type(plain)(plain.config, replace(plain.task, baseline=Baseline(None, [0], [1])))
    agent.start_learning()
    agent.critic_optimizer.steps += 10**6
    agent.temperature += temperature * agent.popart.scale
    assert (agent._excess_entropy(torch.tensor([entropy]), None) > 0) == cools


def test_the_unit_of_the_rewards_changes_nothing():
    policies = []
    for scale in 2.0**-20, 2.0**20:
        agent = make_agent("Pendulum-v1", *SAC, f"agent.reward_scale={scale}")
        train(agent, 20)
        policies.append(agent.policy.state_dict())
    torch.testing.assert_close(*policies)


def test_a_reward_that_grows_a_thousandfold_is_followed():
    agent = make_agent("Target", *SAC, *QUICK, "agent.gamma=0")
    replay = filled_replay(agent, 4)
    agent.start_learning()
    for number in range(300):
        sample = replay.sample(0)
        sample.rows["reward"] *= 1000 if number >= 50 else 1
        result = learn(agent, sample, number)
    paid = in_buffer(agent, sample).batch["reward"]
    assert result.metrics["q"] == pytest.approx(paid.mean().item(), rel=0.1)


@pytest.mark.parametrize(("pay", "most"), [(-1, 0.97), (1, 0)])
def test_noise_persists_in_the_most_exploring_env_until_it_is_paid(pay, most):
    sizes = "actor.envs=2", "actor.segment=1000"
    agent = make_agent("support.controls:Idle", *SAC, *sizes, f"env.kwargs.pay={pay}")
    (message,) = collect(agent, 1)
    persistence = [np.corrcoef(a[1:], a[:-1])[0, 1] for a in message.rows["action"][..., 0]]
    assert persistence == pytest.approx([most, 0], abs=0.1)


@pytest.mark.parametrize(("env", "pessimism"), [("Idle", 0), ("Valves", 1)])
def test_it_takes_the_lower_critic_only_where_episodes_terminate(env, pessimism):
    agent = make_agent(f"support.controls:{env}", *SAC)
    train(agent, 1)
    assert agent.pessimism == pessimism


@pytest.mark.parametrize(("env", "discounts"), [("Idle", {0.5}), ("Valves", {0})])
def test_late_targets_span_one_step_where_nothing_terminates(env, discounts):
    agent = make_agent(f"support.controls:{env}", *SAC, "agent.gamma=0.5")
    replay = filled_replay(agent, 2)
    agent.start_learning()
    learn(agent, replay.sample(0), agent.settings.one_step_after)
    assert set(in_buffer(agent, replay.sample(0)).batch["discount"].ravel().tolist()) == discounts
    assert agent._returns.n_step == (1 if env == "Idle" else 3)


def test_a_resumed_learner_goes_on_with_the_one_step_targets_that_it_had():
    agent = make_agent("support.controls:Idle", *SAC, "agent.gamma=0.5", "agent.one_step_after=5")
    sample = filled_replay(agent, 1).sample(0)
    agent.start_learning()
    learn(agent, sample, 7)
    assert in_buffer(agent, sample).batch["discount"].unique() == 0.5


def test_a_narrow_policys_entropy_does_not_make_going_on_worse_than_ending():
    agent = make_agent("support.controls:Idle", *SAC)
    sample = filled_replay(agent, 1).sample(0)
    agent.start_learning()
    with torch.no_grad():
        agent.policy.head.biases[-1][..., 1] = -5
        agent.targets.weights[-1].zero_()
    agent.temperature += 1
    batch = in_buffer(agent, sample).batch
    assert agent.policy.draw(agent.policy.torso(batch["frames"]), None).entropy.mean() < -3
    assert agent.soft_target(batch).mean() == pytest.approx(0, abs=0.01)
