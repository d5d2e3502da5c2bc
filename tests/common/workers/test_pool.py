"""Workers that fail or hang, and what becomes of their processes."""

import time
from contextlib import closing
from math import inf

import numpy as np
import psutil
import pytest

from apex_mesh.common.base.settings import EnvSettings
from apex_mesh.common.envs.batch import Start
from apex_mesh.common.envs.declared import task_of
from apex_mesh.common.episodes.play import play_all, scoring_pool
from apex_mesh.common.workers import timeouts
from apex_mesh.common.workers.pool import Pool
from apex_mesh.common.workers.timeouts import Timeouts
from support.brittle import Quiz, order
from support.commands import is_running
from support.misleading import Coins
from support.parts import make_agent, play, wait_until

TASK = task_of(Quiz())


def pool_of(env, size, hung_seconds=None, isolate=True, **kwargs):
    settings = EnvSettings(id=f"support.brittle:{env}", kwargs=kwargs, isolate=isolate)
    pool = Pool(settings, TASK, size, Timeouts(hung_seconds)).fill()
    for copy in range(size):
        pool.start(copy, Start(0))
    return closing(pool)


def advance(pool):
    """Returns the copies that answered, and those that failed."""
    copies, _, _, failed = pool.receive(0.05)
    for copy in failed:
        pool.start(copy, Start(0))
    pool.send(copies, np.zeros(len(copies), int))
    return copies.tolist(), failed


def process_ids(folder):
    return [int(word) for path in folder.glob("*.ids") for word in path.read_text().split()]


def test_as_many_copies_start_at_once_as_there_are_cores(monkeypatch):
    monkeypatch.setattr("apex_mesh.common.workers.pool.cores", lambda: 2)
    settings, answered = EnvSettings(id="support.brittle:Quiz", isolate=True), []
    with closing(Pool(settings, TASK, 5, Timeouts(None)).fill(start_seconds=600)) as pool:
        for copy in range(5):
            pool.start(copy, Start(0))
        while min(answered.count(0), answered.count(1)) < 50:
            answered += advance(pool)[0]
    assert set(answered) == {0, 1}


@pytest.mark.parametrize(
    ("how", "told", "closes"),
    [
        ("raise", "ArithmeticError: the solver diverged", True),
        ("exit", "SystemExit: 3", True),
        ("abort", "(SIGABRT)", False),
        ("hang", "did not answer for 1 s", True),
        ("starved", "did not answer for 1 s", True),
        ("deaf", "did not answer for 1 s", False),
        ("nan", "showed an observation that is NaN", True),
        ("nan reward", "paid a reward that is NaN", True),
    ],
)
def test_a_copy_is_replaced_along_with_its_processes(tmp_path, how, told, closes):
    order(tmp_path, how)
    with pool_of(
        "OnCue", 1, 1, folder=str(tmp_path), helpers="deaf" if how == "deaf" else True
    ) as pool:
        assert wait_until(lambda: advance(pool)[1]) == {0: True}
        message = pool.restarts.latest.message
        wait_until(lambda: advance(pool)[0])
        assert sum(map(psutil.pid_exists, process_ids(tmp_path))) == 3, "the successor's alone"
    assert told in message
    assert ("brittle.py" in message, "/common/" in message) == ("nan" not in how, False)
    assert (len(list(tmp_path.glob("*.open"))), pool.restarts.count) == (1 - closes, 1)
    assert not any(map(psutil.pid_exists, process_ids(tmp_path)))


def test_an_episode_may_end_on_nan(tmp_path):
    order(tmp_path, "nan at the end")
    with pool_of("OnCue", 1, folder=str(tmp_path)) as pool:
        wait_until(lambda: advance(pool)[0])
        _, step, _, failed = pool.receive(60)
    assert (step["obs"].tolist(), step["terminal"].tolist(), failed) == ([[0, 0, 0]], [True], {})


def test_a_step_that_is_always_slow_is_soon_known_not_to_hang(monkeypatch):
    monkeypatch.setattr(timeouts, "LEAST_SECONDS", 0.1)
    with pool_of("SlowLastStep", 3, seconds=1) as pool:
        counts = []
        while len(counts) < 6:
            copies, _ = advance(pool)
            counts += [pool.restarts.count] * sum(pool.episode_steps[copies] == 10)
    assert counts[1] == counts[-1]


@pytest.mark.parametrize("isolate", [False, True])
def test_a_new_copys_first_step_may_be_slower_than_any_so_far(monkeypatch, isolate):
    monkeypatch.setattr(timeouts, "LEAST_SECONDS", 0.1)
    monkeypatch.setattr(timeouts, "FACTOR", 0)
    known = Timeouts(None)
    for call in "start", "reset", "step":
        known.note(call, 0.001)
    settings = EnvSettings(id="support.brittle:Compiles", isolate=isolate)
    with closing(Pool(settings, TASK, 2, known, scoring=True).fill()) as pool:
        for copy in range(2):
            pool.start(copy, Start(0))
            while not (pool.episode_steps[copy] or pool.restarts.count):
                advance(pool)
    assert pool.restarts.count == 0


def test_scoring_waits_longer_for_a_step_that_is_always_slow(monkeypatch):
    monkeypatch.setattr(timeouts, "LEAST_SECONDS", 0.2)
    agent = make_agent("support.brittle:SlowLastStep", "env.isolate=true", "env.kwargs.seconds=0.6")
    assert play(agent, 1, envs=1).steps == [10]


def test_an_episode_that_fails_is_played_again_from_its_seed(tmp_path):
    agent = make_agent(
        "support.brittle:OnCue", "env.isolate=true", f"env.kwargs.folder='{tmp_path}'"
    )
    order(tmp_path, "abort")
    assert play(agent, 10) == play(make_agent("support.brittle:Quiz"), 10)
    assert not (tmp_path / "order").exists()


@pytest.mark.parametrize("how", ["raise", "abort", "hang", "nan"])
def test_copies_that_shared_a_failed_worker_each_get_their_own_and_none_is_blamed(tmp_path, how):
    with pool_of("OnCue", 3, 1, isolate=False, folder=str(tmp_path)) as pool:
        assert (wait_until(lambda: advance(pool)[0]), pool.together) == ([0, 1, 2], True)
        order(tmp_path, how)
        assert wait_until(lambda: advance(pool)[1]) == {0: False, 1: False, 2: False}
        wait_until(lambda: advance(pool) and pool.episode_steps.all())
        order(tmp_path, how)
        assert list(wait_until(lambda: advance(pool)[1]).values()) == [True]
    assert (pool.together, pool.restarts.count) == (False, 2)


def leave_room_for(monkeypatch, workers):
    monkeypatch.setattr("apex_mesh.common.workers.pool.family_bytes", lambda pid: 500 * 10**6)
    monkeypatch.setattr("apex_mesh.common.workers.pool.free_bytes", lambda: workers * 4.1e9)


@pytest.mark.parametrize(("room", "sizes"), [(0, [5]), (2, [2, 3])])
def test_training_copies_go_on_sharing_where_memory_is_short(tmp_path, monkeypatch, room, sizes):
    leave_room_for(monkeypatch, room)
    with pool_of("OnCue", 5, isolate=False, folder=str(tmp_path)) as pool:
        for _ in range(2):
            wait_until(lambda: advance(pool) and pool.episode_steps.all())
            order(tmp_path, "abort")
            wait_until(lambda: advance(pool)[1])
        wait_until(lambda: advance(pool) and pool.episode_steps.all())
        assert sorted(len(group.copies) for group in set(pool._groups.values())) == sizes


def test_scoring_plays_every_episode_in_fewer_copies_where_memory_is_short(tmp_path, monkeypatch):
    leave_room_for(monkeypatch, 2)
    agent = make_agent("support.brittle:OnCue", f"env.kwargs.folder='{tmp_path}'")
    order(tmp_path, "abort")
    with closing(scoring_pool(agent.config, agent.task, 5)) as pool:
        failing, calm = (play_all(pool, agent, range(7), inf) for _ in range(2))
        assert (set(pool.copies), pool.restarts.count) == ({0, 1}, 1)
    assert [(each.seed, each.total, each.ending) for each in failing] == [
        (seed, calm[seed].total, "whole") for seed in range(7)
    ]


def test_a_start_drops_the_answer_that_a_copy_still_owes():
    with pool_of("Quiz", 1) as pool:
        wait_until(lambda: advance(pool)[0])
        pool.start(0, Start(5))
        while not len((arrivals := pool.receive(1)).copies):
            pool.send([], np.zeros(0))
    assert arrivals.rows["first"].tolist() == [True]


def test_a_successor_that_cannot_be_made_is_one_more_failure(tmp_path):
    with pool_of("OnCue", 1, folder=str(folder := tmp_path / "absent")) as pool:
        wait_until(lambda: advance(pool) and pool.restarts.count)
        assert "FileNotFoundError" in pool.restarts.latest.message
        folder.mkdir()
        assert wait_until(lambda: advance(pool)[0]) == [0]


def test_a_worker_and_its_child_end_with_a_killed_supervisor(tmp_path):
    with pool_of("OnCue", 1, folder=str(tmp_path), helpers=True) as pool:
        wait_until(lambda: advance(pool)[0])
        worker, child, daemon = map(psutil.Process, process_ids(tmp_path))
        daemon.kill()  # only the supervisor could have found it
        worker.parent().kill()
        wait_until(lambda: advance(pool)[1])
        wait_until(lambda: not (is_running(worker) or is_running(child)))


@pytest.mark.parametrize(("size", "isolate"), [(1, True), (2, False)])
def test_a_worker_that_leaks_is_replaced_between_episodes_and_no_action_is_blamed(size, isolate):
    settings = EnvSettings(id="support.hazards:Leaky", kwargs={"megabytes": 20}, isolate=isolate)
    pool = Pool(settings, task := task_of(Coins()), 10**4 * size, Timeouts(None))
    pool._open([range(size)])  # one of very many workers, which may each gain little
    with closing(pool):
        for copy in range(size):
            pool.start(copy, Start(0))
        pool.send(np.zeros(0, int), task.blank_actions(0))
        for _ in range(150):
            if (arrivals := pool.receive(30)).failed:
                break
            time.sleep(0.01)
            pool.send(arrivals.copies, task.blank_actions(len(arrivals.copies)))
            ended = arrivals.rows["last"].all()
        assert (arrivals.failed, ended) == (dict.fromkeys(range(size), False), True)
        assert "leaks memory" in pool.restarts.latest.message
        assert len(set(pool._groups.values())) == 1
