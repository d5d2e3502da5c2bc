import os
import threading

import pytest

from apex_mesh.actor.downloads import Downloads
from apex_mesh.common.protocol.transfers import DOWNLOAD_BYTES_PER_SECOND, LARGE_BYTES
from support.parts import wait_until
from support.rig import publish, run_with_actor

AN_HOUR_OF_BYTES = int(3600 * DOWNLOAD_BYTES_PER_SECOND)
LARGE = "network.hidden=[600, 600]"


@pytest.fixture
def actor_on(rig):
    def make(machine, size=AN_HOUR_OF_BYTES):
        (folder := rig.folder / machine).mkdir(exist_ok=True)
        return Downloads(rig.broker, size, folder)

    put(rig, b"first")
    return make


def put(rig, blob):
    rig.broker.call(lambda client: client.set(rig.broker.key("params"), blob))


def fetched(downloads, learner="learner", actors=3):
    blob, _ = downloads.fetch(learner, actors)
    return blob and blob[:]


def test_a_machine_downloads_once_and_another_waits_for_its_turn(rig, actor_on):
    first, beside, elsewhere = actor_on("a"), actor_on("a"), actor_on("b")
    assert fetched(first) == b"first"
    put(rig, b"second")
    assert [fetched(actor) for actor in (beside, elsewhere)] == [b"first", None]
    assert [fetched(actor) for actor in (first, beside)] == [None, None]
    assert all(actor.waits_for_turn for actor in (first, beside, elsewhere))
    turns = rig.broker.call(
        lambda c: c.zrange(rig.broker.key("params:turns"), 0, -1, withscores=True)
    )
    times = [time for _, time in turns]
    assert [round((time - times[0]) / 3600e6) for time in times] == [0, 1, 2]  # b, a, and the next


def test_a_turn_that_has_come_is_taken(rig, actor_on):
    first, second = actor_on("a", 10 * LARGE_BYTES), actor_on("b", 10 * LARGE_BYTES)
    assert fetched(first) == b"first"
    assert wait_until(lambda: fetched(second)) == b"first"


@pytest.mark.parametrize(("size", "actors"), [(1000, 100), (AN_HOUR_OF_BYTES, 1)])
def test_small_weights_and_lone_actors_take_no_turns(rig, actor_on, size, actors):
    assert [fetched(actor_on(name, size), actors=actors) for name in "ab"] == [b"first"] * 2
    assert not list(rig.folder.glob("*/*"))


def test_an_earlier_learners_copy_is_neither_used_nor_left(rig, actor_on):
    first, beside = actor_on("a"), actor_on("a")
    fetched(first)
    assert fetched(beside, "the next learner") is None
    first.close()
    assert not list(rig.folder.glob("a/*"))


def test_another_users_file_is_not_trusted(actor_on, monkeypatch):
    first, beside = actor_on("a"), actor_on("a")
    fetched(first)
    assert fetched(beside) == b"first"
    beside._copy._seen = None
    monkeypatch.setattr(os, "getuid", lambda: -1)
    assert fetched(beside) is None


def test_actors_on_one_machine_act_on_the_same_large_weights(rig):
    def follows(actor):
        actor.runner.step(True, learner_starves=False)
        return actor.runner.follow_weights(rig.broker.signals(), 2)

    learner, actors = rig.learner(LARGE), [rig.actor(), rig.actor()]
    publish(learner, 7)
    for actor in actors * 2:  # after the first round, each knows of the other
        actor.step()
        actor.beat()
    learner.publisher._uploads._next = 0
    publish(learner, 8)
    for actor in actors:
        wait_until(lambda actor=actor: follows(actor) and actor.runner._updates != 7)
        put(rig, b"Only the first actor can have got them from Redis.")
    assert [(a.runner._updates, a.runner.rejected_weights) for a in actors] == [(8, 0)] * 2
    actors[0].runner.close()


def test_large_weights_are_published_off_the_training_thread(rig, monkeypatch):
    learner, threads = rig.learner(LARGE, "stop.max_updates=60", opened=False), set()
    upload = learner.publisher.publish

    def watched(copy):
        threads.add(threading.current_thread())
        return upload(copy)

    monkeypatch.setattr(learner.publisher, "publish", watched)
    run_with_actor(rig, learner)
    assert len(threads) == 1
    assert threading.current_thread() not in threads
