import numpy as np
import pytest
import torch

from apex_mesh.common.protocol.status import Counters
from apex_mesh.common.rl.rewards import count_rewards


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_the_unit_is_the_root_mean_square_of_the_rewards_that_were_not_zero(scale):
    rng, counters = np.random.default_rng(0), Counters()
    batches = np.float32(scale * rng.integers(-2, 9, (20, 3, 4)) * (rng.random((20, 3, 4)) < 0.2))
    count_rewards(counters, np.zeros(5, np.float32))
    assert counters.reward_unit == 1
    for batch in batches:
        count_rewards(counters, batch)
    paid = [float(reward) for reward in batches.flat if reward]
    expected = (sum(reward**2 for reward in paid) / len(paid)) ** 0.5
    assert counters.reward_unit / expected == pytest.approx(1)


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
    policy, frames = learner.agent.policy, torch.ones(1, 1, 1)
    value = policy(frames, None)[1] if name == "a3c" else policy(frames).max()
    assert value.item() == pytest.approx(1, abs=0.1)
    learner.save()
    resumed = rig.learner(*settings, env="Constant", opened=False)
    assert resumed.counters.reward_unit == pytest.approx(pay)
