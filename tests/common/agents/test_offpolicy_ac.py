from math import exp, log

import pytest
import torch

from support.parts import filled_replay, in_buffer, learn, make_agent, train

AC = "agent.name=offpolicy-ac", "network.hidden=[16]", "replay.batch_size=32"
ROUND = "agent.n_value=2", "agent.n_policy=3"


def started(*settings, env="Scripted"):
    agent = make_agent(env, *AC, *ROUND, "network.standardize=false", *settings)
    sample = filled_replay(agent, 2).sample(0)
    agent.start_learning()
    return agent, sample


@pytest.mark.parametrize(
    "off", ["importance_weights=false", "critic_aware=false", "interpolation=0", "decay=0"]
)
def test_both_losses_equal_a_slow_loop_with_each_part_switched_off(off):
    agent, sample = started(
        "agent.reward_scale=0.1", "optimizer.learning_rate=0.05", f"agent.{off}"
    )
    for number in range(
        8
    ):  # so that the networks differ from the actor's and from their old copies
        learn(agent, sample, number)
    batch, settings = in_buffer(agent, sample).batch, agent.settings

    def slow_losses():
        critic_loss = actor_loss = 0
        for i in range(32):
            now, then, action = (
                batch["frames"][[i]],
                batch["end_frames"][[i]],
                batch["action"][i, 0],
            )
            pi, old_pi = (p(now, None)[0].exp().tolist() for p in (agent.policy, agent.old_policy))
            rho = min(1, pi[action] / batch["mu"][i].item()) if settings.importance_weights else 1
            old_error, advantage = (
                (batch["reward"][i] + batch["discount"][i] * v(then) - agent.critic(now)).item()
                for v in (agent.old_critic, agent.critic)
            )
            aware = exp(-(advantage**2)) if settings.critic_aware else 1
            bonus = -0.01 / (1 + settings.decay) * sum(p * log(p) for p in pi)
            cross = -sum(old * log(p) for old, p in zip(old_pi, pi, strict=True))
            own, share = (
                rho * aware * (-advantage * log(pi[action]) - bonus),
                settings.interpolation,
            )
            critic_loss += batch["weights"][i] * rho * old_error**2 / 32
            actor_loss += batch["weights"][i] * ((1 - share) * own + share * cross) / 32
        return critic_loss, actor_loss

    for phase, name, which in (
        ("policy", "loss", 1),
        ("critic", "value_loss", 0),
        ("critic", "value_loss", 0),
    ):
        agent.phase, expected = phase, slow_losses()[which]
        assert agent.learn(batch).metrics[name].item() == pytest.approx(expected.item(), rel=1e-4)


def test_a_round_trains_the_critic_and_then_the_policy_and_copies_each_after_its_phase():
    agent, sample = started()
    names, changes = ("critic", "old_critic", "policy", "old_policy"), []

    def weights():
        return [torch.nn.utils.parameters_to_vector(getattr(agent, n).parameters()) for n in names]

    for number in range(6):
        before = weights()
        learn(agent, sample, number)
        pairs = zip(names, before, weights(), strict=True)
        changes.append([name for name, old, new in pairs if not old.equal(new)])
    critic, policy = ["critic"], ["policy"]
    assert changes == [
        critic,
        critic,
        ["old_critic", *policy],
        policy,
        policy,
        [*critic, "old_policy"],
    ]


def test_optimisers_are_their_networks_own_and_last_while_their_rates_decay():
    own = "agent.critic_optimizer=sgd", "agent.critic_learning_rate=0.004", "agent.decay=0.5"
    agent, sample = started(*own, "agent.critic_weight_decay=0.1")
    results = [learn(agent, sample, number) for number in range(15)]
    assert (agent.critic_optimizer.steps, agent.optimizer.steps) == (6, 9)
    assert results[10].metrics["critic_learning_rate"] == pytest.approx(0.002)
    assert results[14].metrics["learning_rate"] == pytest.approx(0.0005)
    kinds = [
        (o.settings.name, o.settings.weight_decay)
        for o in (agent.critic_optimizer, agent.optimizer)
    ]
    assert kinds == [("sgd", 0.1), ("adam", 0)]


def test_rho_is_one_on_the_actors_own_weights():
    agent, sample = started("agent.critic_aware=false", "network.frames=2")
    assert learn(agent, sample, 2).metrics["effective_sample_size"] == pytest.approx(32)
    agent, sample = started("agent.critic_aware=false")
    sample.windows["mu"][:16] *= 1e6
    assert learn(agent, sample, 2).metrics["effective_sample_size"] == pytest.approx(16, abs=0.01)


def test_accumulated_batches_make_the_update_of_one_large_batch():
    (split, sample), (whole, _) = started("agent.accumulate=2"), started("replay.batch_size=64")
    for number in range(5):
        assert len(learn(split, sample, number).priorities) == 64
        learn(whole, sample, number)
    torch.testing.assert_close(split.state_dict(), whole.state_dict(), atol=1e-5, rtol=1e-3)


def test_the_critic_aware_factor_mutes_the_policy_unless_rewards_are_scaled():
    def gradient(scale):
        settings = "env.kwargs.pay=10", f"agent.reward_scale={scale}", "agent.interpolation=0"
        agent = make_agent("Constant", *AC, *ROUND, *settings)
        return train(agent, 3).metrics["grad_norm"]

    assert gradient(1) < 1e-9 < 1e-3 < gradient(0.05)
