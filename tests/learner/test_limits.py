import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from statistics import fmean
from types import SimpleNamespace

import pytest

from apex_mesh.common.base.errors import RunError
from apex_mesh.common.base.process import Stopped
from apex_mesh.common.protocol.status import Counters
from apex_mesh.learner import limits, loop
from apex_mesh.learner.reporting import reporter
from support.commands import read_summary
from support.rig import run_with_actor
from support.scored import read_ledgers

METERED = "support.scored:Metered"


@pytest.fixture
def metered(rig):
    """Runs with several actors and no evaluation. Gives the status, and each episode's costs."""
    (ledgers := rig.folder / "ledgers").mkdir()

    def run(*settings):
        own = f"env.kwargs.ledgers={ledgers}", "evaluation.every=100000", "actor.envs=3"
        own += ("evaluation.kwargs.ledgers=''",)  # a resume scores its policy
        learner = rig.learner(*own, *settings, env=METERED, opened=False)
        with ThreadPoolExecutor(1) as threads:
            acting = threads.submit((second := rig.actor()).run)
            try:
                status = run_with_actor(rig, learner)
            finally:
                second.stop.request()
            with suppress(Stopped):
                acting.result()
        return status, read_ledgers(ledgers)

    return run


@pytest.mark.parametrize("isolate", [False, True])
def test_the_envs_make_exactly_the_steps_that_were_allowed(metered, isolate):
    for steps in 101, 333:
        status, episodes = metered(f"stop.max_steps={steps}", f"env.isolate={isolate}")
        assert (status.env_steps, sum(map(len, episodes))) == (steps, steps)


@pytest.mark.parametrize("isolate", [False, True])
def test_episodes_are_exact_too_and_their_figures_are_the_envs_own(metered, isolate):
    for count in 10, 23:  # the second is a resume
        status, episodes = metered(f"stop.max_episodes={count}", f"env.isolate={isolate}")
        assert (status.episodes, [len(costs) for costs in episodes]) == (count, [7] * count)
        assert status.train_info.keys() == {"cost", "step"}
        assert status.train_info["cost"] == pytest.approx(
            {
                "sum": fmean(map(sum, episodes)),
                "mean": fmean(map(fmean, episodes)),
                "last": fmean(costs[-1] for costs in episodes),
            }
        )


def test_what_a_dead_actor_drew_is_granted_again(rig, monkeypatch):
    monkeypatch.setattr(limits, "STALLED_REPORTS", 2)
    learner = rig.learner("stop.max_steps=90", opened=False)
    short, whole = [{"allowance:steps": "55"}], learner.limits.allowance
    learner.limits.allowance = lambda: short.pop() if short else whole()
    assert run_with_actor(rig, learner).env_steps == 90


@pytest.mark.parametrize(("needs", "ends_at"), [(2, 100), (15, 85), (30, 100)])
def test_time_is_held_back_for_the_last_scores_if_they_fit_their_share(rig, needs, ends_at):
    learner = rig.learner("stop.max_seconds=100")
    status = SimpleNamespace(env_steps=0, episodes=0, fleet=[], queue_length=0)
    learner.limits.follow(status, needs, needs)
    for seconds in ends_at - 1, ends_at:
        learner.counters.train_seconds = seconds
        assert learner.finished() == (seconds == ends_at)
    assert ends_at + learner.limits.closing_seconds() == 100 + limits.GRACE_SECONDS


@pytest.mark.parametrize("limit", ["max_updates=20", "target_return=5"])
def test_running_a_finished_run_again_changes_no_file(rig, limit):
    def run():
        settings = f"stop.{limit}", "evaluation.every=5"
        status = run_with_actor(rig, rig.learner(*settings, env="Constant", opened=False))
        files = [path for path in rig.folder.rglob("*") if path.is_file()]
        return status, {path: path.read_bytes() for path in files}, rig.broker.signals().finished

    (*first, first_mark), (*second, second_mark) = run(), run()
    assert first == second
    assert second_mark not in (None, first_mark), "or waiting actors would never leave"


def test_a_run_that_ends_on_a_full_disk_has_failed(rig, monkeypatch):
    def refuse(path, content, sync=True):
        raise RunError(f"Cannot write {path}: No space left on device.")

    learner = rig.learner("stop.max_updates=20", opened=False)
    learner.reporter.summarise("running")
    open_run = learner.open
    learner.open = lambda **_: (
        open_run(),
        monkeypatch.setattr(reporter, "write_atomically", refuse),
    )
    with pytest.raises(RunError, match="No space left"):
        run_with_actor(rig, learner)
    assert read_summary(rig.folder / "run")["state"] == "failed"
    assert (b'"failed"' in rig.broker.get("status"), rig.broker.signals().finished) == (True, None)


def test_a_disk_that_is_full_at_the_start_of_a_resume_fails_the_run(rig, monkeypatch):
    def refuse(job, before):
        raise RunError("No space left on device.")

    run_with_actor(rig, rig.learner("stop.max_updates=5", opened=False))
    monkeypatch.setattr(loop, "record_start", refuse)
    with pytest.raises(RunError, match="No space left"):
        rig.learner("stop.max_updates=10", opened=False).run()
    assert read_summary(rig.folder / "run")["state"] == "failed"
    assert not rig.broker.signals().learner


def test_a_hung_copy_does_not_keep_the_run_from_its_limit(rig, monkeypatch):
    monkeypatch.setattr(limits, "STALLED_REPORTS", 2)
    settings = "env.isolate=true", "actor.hung_seconds=1", f"env.kwargs.mark={rig.folder / 'hung'}"
    env = "support.scored:OneCopyHangs"
    learner = rig.learner("stop.max_steps=90", *settings, env=env, opened=False)
    assert run_with_actor(rig, learner).env_steps == 90
    assert (rig.folder / "hung").exists()


def test_the_steps_of_a_copy_that_stalls_are_not_granted_twice(rig, monkeypatch):
    monkeypatch.setattr(limits, "STALLED_REPORTS", 2)
    monkeypatch.setattr("apex_mesh.common.workers.timeouts.LEAST_SECONDS", 0.3)
    settings = "env.isolate=true", f"env.kwargs.folder={rig.folder}", "stop.max_steps=40"
    learner = rig.learner(*settings, env="support.hazards:Stalls", opened=False)
    allowance, grants = learner.limits.allowance, []

    def wake_it_once_steps_are_granted_again():
        if len(grants) == 1:
            (rig.folder / "go").touch()
        grants.append(allowance())
        return grants[-1]

    learner.limits.allowance = wake_it_once_steps_are_granted_again
    assert run_with_actor(rig, learner).env_steps == 40
    assert 1 <= int(grants[1]["allowance:steps"]) <= 2, "only a step in flight in each copy"


@pytest.mark.parametrize(("worked", "counts"), [(0, False), (30, True)], ids=["frozen", "busy"])
def test_time_in_which_the_learner_was_frozen_is_no_training_time(rig, monkeypatch, worked, counts):
    learner, actor = rig.learner("stop.max_seconds=50"), rig.actor()
    rig.train(learner, actor, until=lambda: learner.counters.updates > 2)
    monotonic, process_time = time.monotonic, time.process_time
    monkeypatch.setattr(time, "monotonic", lambda: monotonic() + 60)
    monkeypatch.setattr(time, "process_time", lambda: process_time() + worked)
    learner.step()
    assert learner.finished() == counts


@pytest.mark.parametrize(("least", "ends_at"), [(40, 50), (60, 100)])
def test_no_time_is_held_back_for_a_proof_that_would_not_fit_in_it(rig, least, ends_at):
    config = rig.learner("stop.max_seconds=100").agent.config
    job = SimpleNamespace(config=config, agent=SimpleNamespace(task=SimpleNamespace(baseline=True)))
    own = limits.Limits(job, None, counters := Counters())
    own.follow(SimpleNamespace(env_steps=0, episodes=0, fleet=[], queue_length=0), 80, least)
    for counters.train_seconds in ends_at - 1, ends_at:
        assert own.reached() == (counters.train_seconds == ends_at)
