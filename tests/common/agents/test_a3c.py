import numpy as np
import pytest
import torch

from apex_mesh import load_policy
from apex_mesh.common.base.errors import ConfigError, RunError
from apex_mesh.common.protocol.messages import Experience
from apex_mesh.common.protocol.weights import load_weights
from support.parts import collect, make_agent, play, train
from support.rig import publish, take_in

A3C = "agent.name=a3c", "network.hidden=[16]", "learner.publish_every=1"
WORDLE = "apex/Wordle-v0"


def test_each_gradient_equals_that_of_a_slow_loop_over_its_own_steps(monkeypatch):
    settings = "agent.gamma=0.5", "agent.entropy_bonus=0.3", "actor.envs=2", "actor.segment=9"
    agent, segments = make_agent("Scripted", *A3C, *settings), []
    prepare = agent.prepare
    monkeypatch.setattr(agent, "prepare", lambda rows: segments.append(rows) or prepare(rows))

    def outputs(rows, env, t):
        return [out[0] for out in agent.policy(torch.tensor(rows["obs"][env, t])[None, None], None)]

    def slow_return(rows, env, t):
        if rows["last"][env, t] or t == 9:
            return 0 if rows["terminal"][env, t] else outputs(rows, env, t)[1].item()
        return rows["reward"][env, t + 1] + 0.5 * slow_return(rows, env, t + 1)

    for message, rows in zip(collect(agent, 3), segments, strict=True):
        terms = []
        for env, t in np.argwhere(~rows["last"][:, :-1]):
            log_pi, value = outputs(rows, env, t)
            advantage = float(slow_return(rows, env, t)) - value
            gain = log_pi[rows["action"][env, t]] * advantage.item()
            terms.append(advantage**2 - gain + 0.3 * (log_pi.exp() * log_pi).sum())
        expected = torch.autograd.grad(torch.stack(terms).mean(), list(agent.policy.parameters()))
        expected = torch.cat([part.flatten() for part in expected])
        np.testing.assert_allclose(message.gradients["gradient"], expected, atol=1e-4)


def test_a_message_holds_a_gradient_and_no_observations_to_replay(rig):
    learner = rig.learner(*A3C, "network.standardize=false")
    rig.send_one(rig.actor())
    message = Experience.decode(rig.broker.pop(1, 1)[0])
    assert set(message.rows) == {"last", "reward"}
    assert set(message.gradients) == {"gradient", "metrics"}
    assert message.gradients["gradient"].shape == learner.agent.optimizer.vector.shape


@pytest.mark.parametrize(("updates", "stale"), [(5, 0), (8, 0), (9, 1), (4, 1)])
def test_a_stale_gradient_is_dropped_and_counted(rig, updates, stale):
    learner = rig.learner(*A3C, "learner.max_lag=3")
    publish(learner, updates=5)
    rig.send_one(rig.actor())
    learner.counters.updates, before = updates, learner.agent.optimizer.vector.clone()
    take_in(learner)
    for _ in range(2):  # it is used once at most
        learner.step()
    counters = learner.counters
    assert (counters.stale_messages, counters.updates) == (stale, updates + 1 - stale)
    assert learner.agent.optimizer.vector.equal(before) == bool(stale)


def test_settings_under_which_every_gradient_would_be_stale_are_refused(rig):
    with pytest.raises(ConfigError, match="too old"):
        rig.learner(*A3C, "learner.max_lag=3", "learner.publish_every=5")


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_gradient_that_is_not_finite_is_refused_and_many_end_the_run(rig):
    learner = rig.learner(*A3C, "env.kwargs.pay=1e30", env="Constant")
    with pytest.raises(RunError, match="diverged"):
        rig.train(learner, rig.actor(), until=lambda: False)
    assert (learner.counters.rejected_messages, learner.counters.updates) == (100, 0)


def test_games_and_wins_are_counted_and_a_policy_that_often_loses_is_still_saved(rig):
    learner = rig.learner(*A3C, "env.kwargs.words=20", "evaluation.every=1", env=WORDLE)
    rig.train(learner, rig.actor(), until=lambda: learner.counters.updates >= 30)
    learner.save()
    assert 0 < learner.counters.successes < learner.counters.episodes
    policy = load_policy(rig.folder / "run")
    assert policy.act(*policy.make_env().reset()) in range(20)


def test_it_learns_wordle_and_its_weights_carry_over_to_more_words():
    settings = *A3C, "network.hidden=[64]", "agent.reward_scale=0.1"
    settings += "agent.gamma=0.8", "optimizer.learning_rate=0.005", "agent.entropy_bonus=0.04"
    agent = make_agent(WORDLE, *settings, "env.kwargs.words=20", "actor.envs=32", "actor.segment=4")
    assert sum(play(agent, episodes=20).successes) < 12
    train(agent, 250)
    assert sum(play(agent, episodes=20).successes) >= 19

    larger = make_agent(WORDLE, *settings, "env.kwargs.words=50")
    load_weights(larger.policy, {k: v.numpy() for k, v in agent.policy.state_dict().items()})
    features = torch.randn(3, 64)
    torch.testing.assert_close(
        larger.policy.logits(features)[:, :20], agent.policy.logits(features)
    )
