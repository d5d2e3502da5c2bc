"""Actors whose envs each have a worker."""

import itertools
from collections import defaultdict
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest

from apex_mesh import load_policy
from apex_mesh.actor.collector import FAILURE_STEPS, FREQUENT, PRIOR_STEPS
from apex_mesh.common.base.errors import RunError
from apex_mesh.common.protocol import fleet
from apex_mesh.common.protocol.evaluation import claim_seeds, collect_episodes
from apex_mesh.common.protocol.messages import EvaluationJob, Experience
from apex_mesh.common.protocol.wire import joined
from apex_mesh.common.workers import timeouts
from support.agents import every_agent, small
from support.brittle import order
from support.envs import Scripted
from support.oracles import plain_returns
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
    monkeypatch.setattr(timeouts, "LEAST_SECONDS", 0.5)
    learner, actor = remote(NO_EVALUATION)
    order(tmp_path, "stall")
    rig.train(learner, actor, until=lambda: actor.beat() or fleet.live_actors(rig.broker)[0].hung)
    steps = learner.counters.env_steps
    rig.train(learner, actor, until=lambda: learner.counters.env_steps > steps + 100)
    assert len(play_out(rig, [actor], open_job(learner, 2))) == 2
    (tmp_path / "taken").unlink()
    rig.train(learner, actor, until=lambda: not actor.runner.pool.overdue)
    assert learner.counters.env_restarts == 0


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


def open_job(learner, episodes, seed=0, cut_at=10_000, urgent=False):
    own = {"seed": seed, "episodes": episodes, "cut_at": cut_at, "urgent": urgent}
    job = EvaluationJob(**dict(learner.publisher.current()), **own)
    learner.lease.write({"evaluation": job.encode(), "evaluation:version": job.version})
    return job


def play_out(rig, actors, job):
    def played():
        for actor in actors:
            actor.beat()
            list(messages(rig, actor, 1))
        return collect_episodes(rig.broker, job)

    return wait_until(played)


@pytest.mark.parametrize("isolate", [False, True])
def test_actors_share_out_the_episodes_of_a_plain_loop_and_go_on_collecting(rig, isolate):
    learner = rig.learner(*WORKERS, f"env.isolate={isolate}", "actor.envs=2", env="CartPole-v1")
    learner.save()
    played = play_out(rig, [rig.actor(), rig.actor()], open_job(learner, 6, seed=5))
    expected = plain_returns(load_policy(rig.folder / "run"), range(5, 11))
    assert [episode.total for episode in played] == expected


@pytest.mark.parametrize(
    ("waits", "urgent", "feeds"), [(True, False, True), (True, True, False), (False, False, False)]
)
def test_an_actor_that_mostly_waits_feeds_its_learner_while_it_scores(
    rig, monkeypatch, waits, urgent, feeds
):
    monkeypatch.setattr("apex_mesh.actor.loop.SLACK_SECONDS", 0.05)
    learner = rig.learner(
        "agent.name=sac", f"actor.max_queue={1 if waits else 1000}", env="Pendulum-v1"
    )
    rig.send_one(actor := rig.actor())
    actor.beat()
    wait_until(lambda: actor.step() or actor._slack == (0.05 if waits else -0.05))
    open_job(learner, 1000, urgent=urgent)
    wait_until(lambda: actor.step() or actor._scoring > 0.05)
    rig.broker.pop(1000, 1)
    actor._next_poll = 0
    for _ in range(100):
        actor.step()
    assert (actor.runner.evaluator.busy, rig.queue_length() > 0) == (True, feeds)


def test_an_endless_episode_is_cut_and_a_dead_actors_is_played_again(rig):
    job = open_job(rig.learner(*WORKERS, "env.kwargs.length=-1", env="Constant"), 2, cut_at=25)
    assert claim_seeds(rig.broker, job, "dead", 1) == [0]
    played = play_out(rig, [actor := rig.actor()], job)
    assert [(each.total, each.steps, each.ending) for each in played] == [(25, 25, "cut")] * 2
    assert len(actor.runner.pool.copies) == 3, "the borrowed copy is back"


def test_a_job_that_opens_between_a_poll_and_its_download_is_played(rig):
    learner, actor = rig.learner(*WORKERS, "env.isolate=false", env="Constant"), rig.actor()
    rig.send_one(actor)
    actor.beat()
    earlier, job = replace(rig.broker.signals(), evaluation="earlier"), open_job(learner, 2)
    for signals in earlier, rig.broker.signals():
        actor.runner.follow(signals, actors=1)
    assert len(play_out(rig, [actor], job)) == 2


def test_a_job_that_is_withdrawn_gives_its_copies_back(rig):
    learner = rig.learner(*WORKERS, "env.kwargs.length=-1", env="Constant")
    open_job(learner, 2, cut_at=10**9)
    list(messages(rig, actor := rig.actor(), 2))
    assert len(actor.runner.pool.copies) == 2
    learner.lease.write({"evaluation:version": ""})
    wait_until(lambda: list(messages(rig, actor, 1)) and actor.runner.rollout.training.all())


def test_a_step_that_breaks_the_simulator_leads_back_to_its_state_at_a_cost(rig, remote, tmp_path):
    _, actor = remote(NO_EVALUATION, "actor.envs=1", "agent.n_step=1", "env.kwargs.length=-1")
    list(messages(rig, actor, 20))
    order(tmp_path, "raise")
    rows = joined([message.rows for message in messages(rig, actor, 5)])
    costly = rows["reward"] < 0
    cost = np.interp(
        1 / (actor.runner.collector._steps - 20 + PRIOR_STEPS), (0, FREQUENT), FAILURE_STEPS
    )
    assert rows["reward"][costly] == pytest.approx(-cost, rel=0.2)
    assert (rows["last"][costly].all(), rows["terminal"].any(), costly.any()) == (True, False, True)


@pytest.mark.parametrize(("isolate", "most", "size"), [(True, 5, 5), (False, 8, 6), (False, 1, 1)])
def test_an_actor_may_have_its_own_number_of_copies(rig, isolate, most, size):
    learner = rig.learner(f"env.isolate={isolate}", env="Constant")
    actor = rig.actor(most_envs=most)
    rig.train(learner, actor, until=lambda: learner.counters.updates > 10)
    assert (actor.runner.pool.size, learner.counters.rejected_messages) == (size, 0)


@every_agent
def test_every_agent_learns_from_workers(rig, name):
    env, *settings = small(name, "Masked")
    settings += "agent.gamma=0", "optimizer.learning_rate=0.02", "evaluation.every=20"
    settings += "evaluation.episodes=10", "stop.target_return=1", "stop.max_updates=5000"
    status = run_with_actor(
        rig, rig.learner(*WORKERS, *settings, "evaluation.share=1", env=env, opened=False)
    )
    assert (status.reached_target, status.rejected_messages) == (True, 0)
