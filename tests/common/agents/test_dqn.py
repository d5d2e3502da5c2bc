import numpy as np
import pytest
import torch

from support.parts import filled_replay, learn, make_agent

DQN = "agent.name=dqn", "network.hidden=[16]", "replay.alpha=0"


@pytest.mark.parametrize(("steps", "epsilon"), [(0, 1), (5000, 0.5), (45_000, 0.1), (10**9, 0.02)])
def test_epsilon_falls_to_its_floor_in_every_env(steps, epsilon):
    found = make_agent("Constant", *DQN).exploration(np.array([0.0, 1.0]), steps)
    np.testing.assert_allclose(found, [epsilon] * 2)


def test_epsilon_follows_the_runs_steps_in_the_warm_up_and_in_a_new_actor(rig):
    def expected():
        return pytest.approx(100 / (100 + learner.counters.env_steps), rel=0.15)

    learner = rig.learner(*DQN, "agent.epsilon_steps=100", "replay.warmup=500", env="CartPole-v1")
    actor = rig.actor()
    rig.train(learner, actor, until=lambda: learner.counters.env_steps > 400)
    assert learner.counters.updates == 0
    assert actor.runner.collector.context.exploration[0] == expected()
    rig.train(learner, actor, until=lambda: learner.counters.updates == 100)
    rig.send_one(newcomer := rig.actor())
    assert newcomer.runner.collector.context.exploration[0] == expected()


def test_an_update_fits_the_target_networks_one_step_maximum():
    agent = make_agent("Scripted", *DQN, "agent.gamma=0.5", "replay.batch_size=32")
    sample = filled_replay(agent, 1).sample(0)
    agent.start_learning()
    agent.target = make_agent("Scripted", *DQN, seed=1).policy
    errors = []
    for i in range(32):
        row = {name: torch.tensor(column[i]) for name, column in sample.rows.items()}
        later = 0 if row["terminal"][1] else agent.target(row["obs"][1][None, None]).max()
        q = agent.policy(row["obs"][0][None, None])[0, row["action"][0]]
        errors.append((row["reward"][1] + 0.5 * later - q).item())
    loss = learn(agent, sample, 1).metrics["loss"]
    assert loss.item() == pytest.approx(np.square(errors).mean(), rel=1e-5)
