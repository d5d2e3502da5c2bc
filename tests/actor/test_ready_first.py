"""Actors whose envs each have a worker."""

import itertools
from collections import defaultdict
from itertools import islice

import gymnasium as gym
import pytest

from apex_mesh.common.base.errors import RunError
from apex_mesh.common.envs import patience
from apex_mesh.common.envs.batch import LoopBatch
from apex_mesh.common.protocol import fleet
from apex_mesh.common.protocol.evaluation import claim_episode, collect_score
from apex_mesh.common.protocol.messages import Experience
from apex_mesh.common.runs.episodes import play_episodes
from support.agents import every_agent, small
from support.brittle import order
from support.envs import Scripted
from support.parts import wait_until
from support.rig import run_with_actor

WORKERS = "env.isolate=true", "actor.envs=3", "actor.segment=4"
NO_EVALUATION = "evaluation.every=1000000"


def messages(rig, actor, count):
    for _ in range(count):
        rig.send_one(actor)
        yield Experience.decode(rig.broker.pop(1, 1)[0])


def test_rows_stay_with_their_copy_however_the_copies_lag(rig):
    learner = rig.learner(*WORKERS, NO_EVALUATION, "agent.n_step=2", env="support.slow:Numbered")
    streams = defaultdict(list)
    for message in messages(rig, rig.actor(), 40):
        learner.agent.layout().check(message.rows, message.windows, {})
        for obs, reward in zip(
            message.rows["obs"].astype(int), message.rows["reward"], strict=True
        ):
            streams[obs[0, 0]] += zip(obs[:4].tolist(), reward[:4].tolist(), strict=True)
    for number, rows in streams.items():
        expected = (
            ([number, episode, step], step and Scripted.reward(number, episode, step))
            for episode in itertools.count()
            for step in range(Scripted.length(number, episode) + 1)
        )
        assert rows == list(islice(expected, len(rows)))


@pytest.fixture
def remote(rig, tmp_path):
    def start(*settings):
        folder = f"env.kwargs.folder='{tmp_path}'"
        learner = rig.learner(*WORKERS, folder, *settings, env="support.slow:Remote")
        rig.send_one(actor := rig.actor())
        return learner, actor

    return start


def test_a_stalled_copy_holds_up_no_other_nor_the_evaluation(rig, remote, tmp_path, monkeypatch):
    monkeypatch.setattr(patience, "LEAST_SECONDS", 0.5)
    learner, actor = remote("evaluation.every=1", "evaluation.share=1")
    order(tmp_path, "stall")
    rig.train(learner, actor, until=lambda: actor.beat() or fleet.live_actors(rig.broker)[0].hung)
    steps, before = learner.counters.env_steps, learner.publisher.judge.latest
    rig.train(learner, actor, until=lambda: learner.counters.env_steps > steps + 100)
    rig.train(learner, actor, until=lambda: learner.publisher.judge.latest is not before)
    (tmp_path / "taken").unlink()
    rig.train(learner, actor, until=lambda: not actor.runner.rollout.beat())


@pytest.mark.parametrize(("how", "reason"), [("raise", "the simulator broke"), ("die", "SIGKILL")])
def test_a_failed_copy_is_replaced_and_its_episode_never_scored(
    rig, remote, tmp_path, caplog, how, reason
):
    learner, actor = remote(NO_EVALUATION, "actor.envs=1")
    order(tmp_path, how)
    rig.train(learner, actor, until=lambda: reason in caplog.text)
    episodes = learner.counters.episodes
    rig.train(learner, actor, until=lambda: learner.counters.episodes > episodes + 10)
    assert set(learner.intake.recent_returns) == {5}
    assert (learner.counters.rejected_messages, learner.counters.env_restarts) == (0, 1)


@pytest.mark.parametrize("env", ["Broken", "support.slow:FailsAtTheEnd"])
def test_an_env_that_always_fails_ends_the_actor(rig, env):
    learner = rig.learner(*WORKERS, NO_EVALUATION, env=env)
    with pytest.raises(RunError, match="the simulator broke"):
        rig.train(learner, rig.actor(), until=lambda: False)


def test_an_endless_env_gets_a_first_score_early(rig):
    endless = "env.kwargs.length=-1", "evaluation.max_steps=25", "evaluation.share=0.00001"
    learner = rig.learner(*WORKERS, *endless, "evaluation.every=1", env="Constant")
    rig.train(learner, rig.actor(), until=lambda: learner.publisher.judge.latest)
    assert learner.publisher.judge.latest.returns == [25, 25]


def open_evaluation(rig, learner):
    weights = learner.publisher.weights(learner.publisher.copy(learner.counters))
    learner.lease.write({"evaluation": weights.encode(), "evaluation:version": weights.version})
    return weights.version


def play_out(rig, actors, version, episodes):
    def score():
        for actor in actors:
            actor.beat()
            list(messages(rig, actor, 1))
        return collect_score(rig.broker, version, episodes)

    return wait_until(score)


def test_actors_share_out_the_episodes_of_apex_eval_and_go_on_collecting(rig):
    settings = "evaluation.episodes=6", "evaluation.seed=5", "actor.envs=2"
    learner = rig.learner(*WORKERS, *settings, env="CartPole-v1")
    score = play_out(rig, [rig.actor(), rig.actor()], open_evaluation(rig, learner), 6)
    plain = LoopBatch([gym.make("CartPole-v1")], learner.agent.task)
    expected = play_episodes(learner.agent, plain, 6, seed=5)
    assert (sorted(score.returns), sorted(score.steps)) == tuple(map(sorted, expected[:2]))


def test_an_endless_episode_is_cut_off_and_a_dead_actors_is_played_again(rig):
    endless = "env.kwargs.length=-1", "evaluation.max_steps=25"
    version = open_evaluation(rig, rig.learner(*WORKERS, *endless, env="Constant"))
    assert claim_episode(rig.broker, version, "dead", 0, 2) == 0
    score = play_out(rig, [rig.actor()], version, 2)
    assert (score.returns, score.steps) == ([25, 25], [25, 25])


def test_evaluation_keeps_to_its_share_of_the_steps(rig):
    learner = rig.learner(*WORKERS, "evaluation.every=1", "evaluation.share=0.05", env="Constant")
    actor, scores = rig.actor(), set()

    def three_scores():
        learner.reporter.step(scored=True)
        scores.add((latest := learner.publisher.judge.latest) and latest.version)
        return len(scores - {None}) == 3

    rig.train(learner, actor, until=three_scores)
    assert 0.05 * learner.counters.env_steps >= 3 * 2 * 5


@pytest.mark.parametrize(("isolate", "most", "size"), [(True, 5, 5), (False, 8, 6), (False, 1, 1)])
def test_an_actor_may_have_its_own_number_of_copies(rig, isolate, most, size):
    learner = rig.learner(f"env.isolate={isolate}", env="Constant")
    actor = rig.actor(most_envs=most)
    rig.train(learner, actor, until=lambda: learner.counters.updates > 10)
    assert (actor.runner.rollout.size, learner.counters.rejected_messages) == (size, 0)


@every_agent
def test_every_agent_learns_from_workers(rig, name):
    env, *settings = small(name, "Masked")
    settings += "agent.gamma=0", "optimizer.learning_rate=0.02", "evaluation.every=20"
    settings += "evaluation.episodes=10", "stop.target_return=1", "stop.max_updates=5000"
    status = run_with_actor(
        rig, rig.learner(*WORKERS, *settings, "evaluation.share=1", env=env, opened=False)
    )
    assert (status.reached_target, status.rejected_messages) == (True, 0)
