from copy import deepcopy

import numpy as np
import pytest
import torch
from torch.distributions import Categorical, Normal

from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.base.tables import flatten
from apex_mesh.common.policy import Policy
from apex_mesh.common.rl.policy_losses import clipped_surrogate_loss
from apex_mesh.common.rl.windows import generalized_advantages
from apex_mesh.common.runs.presets import named_preset
from apex_mesh.replay.rollouts import Rollouts
from support.agents import small
from support.controls import assert_plays_best
from support.parts import collect, filled_replay, in_buffer, learn, make_agent, play, train

PPO = small("ppo", "")[1:]


def slow_advantage(rows, value, t, gamma, trace):
    """The paper's sum, for one step."""
    total = 0
    for ahead, k in enumerate(range(t, len(value) - 1)):
        end_value = 0 if rows["terminal"][k + 1] else value[k + 1]
        total += (gamma * trace) ** ahead * (rows["reward"][k + 1] + gamma * end_value - value[k])
        if rows["last"][k + 1] or rows["terminal"][k + 1]:
            break
    return total


def test_advantages_are_the_papers_sums_and_bootstrap_at_time_outs():
    rng = np.random.default_rng(0)
    reward, value = rng.normal(size=(2, 30, 12))
    rows = {
        "reward": reward,
        "last": rng.random((30, 12)) < 0.2,
        "terminal": rng.random((30, 12)) < 0.2,
    }
    fast = generalized_advantages(**rows, value=value, gamma=0.9, trace=0.7)
    for env, t in np.ndindex(fast.shape):
        own = {name: column[env] for name, column in rows.items()}
        slow = 0 if own["last"][t] else slow_advantage(own, value[env], t, 0.9, 0.7)
        assert fast[env, t] == pytest.approx(slow, abs=1e-5)


@pytest.mark.parametrize(
    ("now", "acted", "advantage", "loss"),
    [
        (0.55, 0.5, 2, -2.2),
        (0.9, 0.5, 2, -2.4),
        (0.9, 0.5, -2, 3.6),
        (0.1, 0.5, -2, 1.6),
        (0.9, 1, 2, -1.2),
        (0.5, 0.01, 2, -6),
    ],
)
def test_the_ratio_is_clipped_around_the_rounds_start_and_weighted_back(
    now, acted, advantage, loss
):
    logs = dict(
        zip(
            ["log_prob", "proximal_log_prob", "behaviour_log_prob"],
            torch.tensor([[now], [0.5], [acted]]).log(),
            strict=True,
        )
    )
    assert clipped_surrogate_loss(
        **logs, advantage=torch.tensor([advantage]), clip=0.2
    ).item() == pytest.approx(loss)


def plain_ppo(network, samples, config):
    """The paper's algorithm with torch's own distributions and Adam, and the preset's additions."""
    settings, rate, own = config.agent, 1.0, config.optimizer
    optimizer = torch.optim.Adam(network.parameters(), eps=own.eps)

    def frames(sample):
        return torch.tensor(sample.rows["obs"][:, :1, None])

    def judge(weights, sample):
        mean, logits, value = weights({"frames": frames(sample)}, None)[0]
        choices = torch.tensor(sample.rows["action"][:, 0, -1] + 1) * logits.shape[1] // 2
        box, part = Normal(mean, weights.log_std.exp()), Categorical(logits=logits)
        log_prob = box.log_prob(torch.tensor(sample.windows["raw"][:, 0])).sum(1)
        return log_prob + part.log_prob(choices), box.entropy().sum(1) + part.entropy(), value

    behaviour, clipped, returns_seen = deepcopy(network).requires_grad_(False), False, []
    network.torso.fit(frames(samples[0])[:, 0])
    old = deepcopy(network).requires_grad_(False)
    for number, sample in enumerate(samples):
        log_prob, entropy, value = judge(network, sample)
        (old_log_prob, _, _), (acted, _, old_value) = judge(old, sample), judge(behaviour, sample)
        advantage = torch.tensor(sample.windows["advantage"][:, 0])
        returns_seen += [old_value + advantage] * (number % 4 == 0)
        variance, mean = torch.var_mean(torch.cat(returns_seen), correction=0)
        target = (old_value + advantage - mean) / (variance + (0.1 * mean) ** 2).sqrt()
        advantage = (advantage - advantage.mean()) / advantage.std(correction=0)
        ratio = (log_prob - old_log_prob).exp()
        gain = torch.min(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage)
        gain = (
            gain * (old_log_prob - acted).exp()
        ).mean() + settings.entropy_bonus * entropy.mean()
        kl = ratio.log().square().mean().item() / 2
        rate = min(1, rate * (1 - 0.005 * min(3, kl / settings.target_kl - 1)))
        optimizer.zero_grad()
        (settings.value_weight * (value - target).square().mean() - gain).backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), own.max_grad_norm)
        optimizer.param_groups[0]["lr"] = rate * own.learning_rate
        optimizer.step()
        network.log_std.detach().clamp_(min=np.log(settings.least_std))
        clipped |= (abs(ratio - 1) > 0.2).any()
    return clipped and rate < 1


def test_without_lag_a_round_with_the_defaults_is_that_of_plain_ppo():
    preset = flatten(named_preset("ppo", "vector").settings)
    settings = *(f"{key}={value}" for key, value in preset.items()), "optimizer.learning_rate=0.01"
    agent = make_agent("support.controls:Thermostat", "agent.name=ppo", *settings)
    rollouts, oracle = Rollouts(agent.layout(), 0, 0, 0), deepcopy(agent.policy)
    for message in collect(agent, 6):
        rollouts.add(message)
    samples = [rollouts.sample(0, 0) for _ in range(12)]
    agent.start_learning()
    for number, sample in enumerate(samples):
        learn(agent, sample, number)
    assert plain_ppo(oracle, samples, agent.config), "clipping and the rate have to play a part"
    ours, theirs = (dict(network.named_parameters()) for network in (agent.policy, oracle))
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("env", "masked"),
    [("Thermostat", True), pytest.param("Channels", True, marks=pytest.mark.long)],
)
def test_it_finds_the_known_best_action(env, masked):
    settings = "agent.name=ppo", "agent.rollout=512", "agent.epochs=4", "actor.envs=32"
    settings += "optimizer.learning_rate=0.01", "network.hidden=[32]", f"env.kwargs.masked={masked}"
    train(agent := make_agent(f"support.controls:{env}", *settings), 300)
    assert_plays_best(Policy(agent))


@pytest.mark.parametrize(("memory", "solved"), [(16, True), (0, False)])
def test_only_with_its_core_does_it_remember(memory, solved):
    settings = "agent.name=ppo", "agent.rollout=256", "agent.epochs=4", f"agent.memory={memory}"
    settings += "optimizer.learning_rate=0.01", "network.hidden=[16]", "env.kwargs.delay=2"
    train(agent := make_agent("memory_tasks:Cue", *settings), 120)
    assert (play(agent, 20).returns == [1] * 20) == solved


def test_the_learner_finds_the_probabilities_that_a_recurrent_actor_had():
    settings = "agent.memory=4", "agent.sequence=4", "network.frames=2", "network.standardize=false"
    agent = make_agent("Scripted", *PPO, *settings)
    batch = in_buffer(agent, filled_replay(agent, 1).sample(0)).batch
    with torch.no_grad():
        outputs, _ = agent.policy(batch, batch["memory"])
    counts = batch["counts"].flatten() > 0
    log_prob = agent.policy.log_prob(outputs, batch["raw"].flatten(0, 1), batch["places"])
    torch.testing.assert_close(log_prob[counts], batch["log_prob"].flatten()[counts])
    torch.testing.assert_close(outputs.value[counts], batch["value"].flatten()[counts])


def test_without_any_reward_the_policy_stays_as_it_is():
    agent = make_agent("Constant", *PPO, "env.kwargs.pay=0", "optimizer.learning_rate=0.01")
    before = agent.policy.heads.weights[-1][0].clone()
    train(agent, 40)
    assert (agent.policy.heads.weights[-1][0].equal(before), agent.policy.returns.scale) == (
        True,
        1,
    )


@pytest.mark.parametrize(
    ("setting", "advice"),
    [
        ("stop.max_steps=32", "Raise --max-steps"),
        ("replay.batch_size=1", "must exceed 1"),
        ("learner.publish_every=1000", "Lower learner.publish_every"),
        ("agent.rollout=1_000_000_000_000", "of memory"),
    ],
)
def test_settings_under_which_it_could_not_learn_are_refused(rig, setting, advice):
    with pytest.raises(ConfigError, match=advice):
        rig.learner(*PPO, setting)


@pytest.mark.parametrize("least", [0, 0.5])
def test_the_noise_shrinks_no_further_than_its_floor(least):
    settings = "optimizer.learning_rate=0.03", f"agent.least_std={least}", "agent.rollout=256"
    train(agent := make_agent("support.controls:Thermostat", "agent.name=ppo", *settings), 60)
    assert (agent.policy.log_std.exp().min().item() > 0.499) == bool(least)


def test_the_rate_falls_while_rounds_go_too_far_and_comes_back_when_they_do_not():
    agent = make_agent("CartPole-v1", *PPO, "agent.target_kl=0.03", "optimizer.learning_rate=1e-3")
    agent.start_learning()

    def rate_after(updates, kl):
        for _ in range(updates):
            metrics = agent._descend(agent.policy.heads.weights[0].sum(), torch.tensor(kl))
        return metrics["learning_rate"].item()

    assert rate_after(10, 0.03) == pytest.approx(1e-3)
    assert rate_after(50, 0.06) == pytest.approx(1e-3 * 0.995**50, rel=1e-4)
    assert rate_after(300, float("inf")) == pytest.approx(2e-5)
    assert rate_after(5, float("nan")) == pytest.approx(2e-5)
    assert rate_after(800, 0.0) == pytest.approx(1e-3)
