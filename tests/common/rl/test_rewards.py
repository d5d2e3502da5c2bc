import numpy as np
import pytest
import torch

from apex_mesh.common.rl.rewards import RewardSizes
from apex_mesh.learner.training.batches import assemble


def counted(rewards, ending=np.isnan, narrows=True):
    """As a run would, in messages of 50 steps."""
    sizes = RewardSizes(narrows)
    for number, own in enumerate(np.float32(rewards).reshape(-1, 5, 10)):
        sizes.add({"reward": own, "last": ending(own)}, 50 * number)
    return sizes


def learned(sizes, *rewards):
    return sizes.narrow(np.float32(rewards)).tolist()


def ones_with(outlier, at, steps=20_000):
    rewards = np.ones(steps)
    rewards[at] = outlier
    return rewards


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_ordinary_rewards_stay_as_they_are_and_their_root_mean_square_is_the_unit(scale):
    rng = np.random.default_rng(0)
    rewards = np.float32(scale * rng.integers(-2, 9, 500) * (rng.random(500) < 0.2))
    sizes, paid = counted(rewards), [float(reward) for reward in rewards if reward]
    assert sizes.unit / (sum(r**2 for r in paid) / len(paid)) ** 0.5 == pytest.approx(1)
    assert (learned(sizes, *rewards), counted(np.zeros(50)).unit) == (rewards.tolist(), 1)


def test_a_long_tail_without_a_gap_is_no_outlier():
    rewards = -np.float32(10 ** np.random.default_rng(0).uniform(-6, 6, 5000))
    assert learned(counted(rewards), *rewards) == rewards.tolist()


@pytest.mark.parametrize("outlier", [-1e6, 1e9])
def test_an_accident_in_every_copy_at_once_hardly_moves_the_unit(outlier):
    sizes = counted(rewards := ones_with(outlier, slice(4000, 4016)))
    assert learned(sizes, 1, outlier) == pytest.approx([1, np.sign(outlier) * 30])
    assert (sizes.unit < 1.5, sizes.narrowing.one_step) == (True, False)
    assert learned(counted(rewards, narrows=False), outlier) == [outlier]


@pytest.mark.parametrize(("outlier", "every"), [(-200, 100), (-1000, 500), (1e6, 50)])
def test_one_that_recurs_gets_its_true_size(outlier, every):
    assert learned(counted(ones_with(outlier, slice(0, None, every))), outlier) == [outlier]


@pytest.mark.parametrize("every", [5, 100, 400])
def test_a_loss_that_outweighs_all_else_still_does_and_keeps_its_shape(every):
    rewards = ones_with(-1e6, slice(0, None, every))
    rewards[:: 2 * every] = -2e6
    smaller, larger = learned(sizes := counted(rewards), -1e6, -2e6)
    assert larger == pytest.approx(2 * smaller)
    assert -9 < sizes.narrow(np.float32(rewards)).mean() < -1.5
    assert sizes.narrowing.one_step


def test_a_loss_that_ends_the_episode_is_never_a_cheap_way_out():
    sizes = counted(-ones_with(1e6, slice(0, None, 80)), ending=lambda rewards: rewards < -1)
    assert (learned(sizes, -1e6), sizes.narrowing.one_step) == (pytest.approx([-300]), False)


def test_no_reward_changes_its_sign_or_its_rank():
    rng = np.random.default_rng(0)
    for _ in range(50):
        kinds = 10 ** rng.uniform(-8, 12, 5) * rng.choice([-1, 1], 5)
        rewards = rng.choice(kinds, 500, p=rng.dirichlet(np.ones(5))) * rng.uniform(1, 3, 500)
        ordered = np.sort(np.float32([*rewards, 0, 1e30]))
        narrowed = counted(rewards).narrow(ordered)
        assert (np.diff(narrowed) >= 0).all()
        np.testing.assert_equal(np.sign(narrowed), np.sign(ordered))


@pytest.mark.parametrize("agent", ["apex", "sac"])
def test_a_fine_is_charged_to_its_own_action_alone_and_a_resume_remembers_it(rig, agent):
    settings = f"agent.name={agent}", "env.kwargs.fine=1e6"
    learner, actor = rig.learner(*settings, env="support.hazards:Fined"), rig.actor()
    rig.train(learner, actor, until=lambda: learner.agent.reward_sizes.narrowing.one_step)
    rig.train(learner, actor, until=learner.intake.store.can_sample)
    batch = assemble(learner.agent, sample := learner.intake.store.sample(0, 1))
    np.testing.assert_equal(batch["reward"][:, 0] < 0, sample.rows["reward"][:, 1] < 0)
    assert batch["reward"].min() > -1000
    learner.save()
    resumed = rig.learner(*settings, env="support.hazards:Fined", opened=False)
    assert resumed.agent.reward_sizes.narrowing == learner.agent.reward_sizes.narrowing


@pytest.mark.parametrize("name", ["apex", "a3c"])
@pytest.mark.parametrize("pay", [1e-4, 1e4])
def test_values_are_learned_in_that_unit_and_returns_reported_in_the_envs(rig, name, pay):
    settings = f"agent.name={name}", "learner.publish_every=1", "optimizer.learning_rate=0.02"
    settings += f"env.kwargs.pay={pay}", "agent.gamma=0", "agent.reward_scale=1"
    learner, actor = rig.learner(*settings, env="Constant"), rig.actor()
    rig.train(learner, actor, until=lambda: learner.counters.updates == 150)
    assert learner.intake.recent_returns[-1] == pytest.approx(5 * pay)
    rig.send_one(actor)
    assert actor.runner.collector.reward_unit == pytest.approx(pay)
    policy, frames = learner.agent.policy, torch.ones(1, 1, 1, device=learner.agent.device)
    value = policy(frames, None)[1] if name == "a3c" else policy(frames).max()
    assert value.item() == pytest.approx(1, abs=0.1)
    learner.save()
    resumed = rig.learner(*settings, env="Constant", opened=False)
    assert resumed.counters.reward_unit == pytest.approx(pay)
