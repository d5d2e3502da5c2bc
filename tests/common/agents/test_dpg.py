import numpy as np
import pytest
import torch

from apex_mesh.common.agents.dpg import smoothed
from support.parts import collect, filled_replay, in_buffer, learn, make_agent, play, train

DPG = "agent.name=dpg", "network.hidden=[32]", "replay.batch_size=64"


def test_the_target_is_the_lower_of_the_twins_at_the_target_policys_action():
    agent = make_agent("Pendulum-v1", *DPG, "agent.target_noise=0", "optimizer.learning_rate=0.01")
    sample = filled_replay(agent, 1).sample(0)
    agent.start_learning()
    for number in range(3):
        learn(agent, sample, number)
    batch = in_buffer(agent, sample).batch
    one, other = agent.target_critic(batch["end_frames"], agent.target(batch["end_frames"]).tanh())
    assert not one.allclose(other)
    target = batch["reward"] + batch["discount"] * torch.minimum(one, other)
    errors = (target - agent.critic(batch["frames"], batch["action"])).abs()
    torch.testing.assert_close(agent.learn(batch).priorities, (errors[0] + errors[1])[:, 0] / 2)


def test_smoothing_is_clipped_and_stays_within_the_bounds():
    torch.manual_seed(0)
    actions = smoothed(torch.tensor([0, 0.9]).expand(5000, 2), noise=0.2, clip=0.3)
    torch.testing.assert_close(actions.aminmax(dim=0).min, torch.tensor([-0.3, 0.6]))
    torch.testing.assert_close(actions.aminmax(dim=0).max, torch.tensor([0.3, 1]))


def test_the_policy_learns_less_often_than_the_critics():
    agent = make_agent("Pendulum-v1", *DPG, "agent.policy_every=3")
    train(agent, 9)
    assert (agent.critic_optimizer.steps, agent.optimizer.steps) == (9, 3)


def test_noise_is_spread_over_the_fleet_and_the_stored_action_is_the_one_taken():
    settings = "agent.noise=[0.2, 0]", "actor.envs=3", "actor.segment=400", "agent.n_step=1"
    (message,) = collect(make_agent("Target", *DPG, *settings, "env.kwargs.moves=false"), 1)
    actions, acted = message.rows["action"][..., 0], ~message.rows["last"][0, :-1]
    np.testing.assert_allclose(actions.std(1), [0.2, 0.1, 0], atol=0.02)
    taken, paid = 5 + 5 * actions[:, :-1][:, acted], message.rows["reward"][:, 1:][:, acted]
    np.testing.assert_allclose(paid, -(((taken - 3) / 5) ** 2), atol=1e-5)


def test_it_finds_the_best_action_inside_the_bounds():
    agent = make_agent("Target", *DPG, "optimizer.learning_rate=0.005", "agent.noise=[1, 0.5]")
    assert np.mean(play(agent, episodes=50).returns) < -0.1
    train(agent, 500, messages=12)
    assert np.mean(play(agent, episodes=50).returns) == pytest.approx(0, abs=0.02)
