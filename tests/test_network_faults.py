"""Both roles behind a network that loses replies or falls silent."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import pytest

from apex_mesh.common.base.process import Stop
from apex_mesh.common.protocol import broker
from apex_mesh.common.protocol.transfers import TransferBudget
from support.commands import read_metrics
from support.parts import wait_until
from support.proxy import Proxy
from support.rig import Rig, publish, run_with_actor, take_in


@pytest.fixture
def proxy(rig, redis_url):
    """The rig's learners and actors go through it, and its own broker does not."""
    with closing(Proxy(redis_url)) as proxy:
        rig.address = replace(rig.address, url=proxy.url)
        yield proxy


def test_a_push_whose_reply_is_lost_is_stored_once(rig, proxy):
    learner, actor = rig.learner("replay.samples_per_insert=0"), rig.actor()
    proxy.drop_reply_to = b"RPUSH"
    rig.send_one(actor)
    assert rig.queue_length() == 2
    take_in(learner)
    assert learner.counters.duplicate_messages == 1
    assert 0 < learner.intake.store.memory.size <= 16


@pytest.mark.parametrize("command", [b"LRANGE", b"LTRIM", b"BLMOVE"])
def test_a_pop_whose_reply_is_lost_loses_nothing(rig, proxy, command):
    through, proxy.drop_reply_to = broker.Broker(rig.address, Stop()), command
    with ThreadPoolExecutor(1) as thread:
        if command != b"BLMOVE":
            rig.broker.push(b"first")
        popping = thread.submit(through.pop, 1, 5)
        wait_until(lambda: proxy.drop_reply_to is None)
        if command == b"BLMOVE":
            rig.broker.push(b"first")
    rig.broker.push(b"second")
    assert (popping.result(), through.pop(2, 5)) == ([b"first"], [b"second"])


def test_a_pop_that_has_read_its_messages_does_not_take_silence_for_an_answer(
    rig, proxy, caplog, monkeypatch
):
    monkeypatch.setattr(broker, "SOCKET_SECONDS", 0.5)
    through, proxy.silent_from = broker.Broker(rig.address, Stop()), b"LTRIM"
    rig.broker.push(b"first")
    with ThreadPoolExecutor(1) as thread:
        popping = thread.submit(through.pop, 1, 5)
        wait_until(lambda: "Waiting for Redis" in caplog.text)
        asked = proxy.requested
        wait_until(lambda: popping.done() or proxy.requested > asked)
        outages, proxy.silent = through.outages, False
    assert (popping.result(), outages, through.outages) == ([b"first"], 0, 1)


def test_a_reply_from_before_an_outage_does_not_end_it(rig, proxy, caplog, monkeypatch):
    monkeypatch.setattr(broker, "SOCKET_SECONDS", 0.5)
    through = broker.Broker(rig.address, Stop())
    with ThreadPoolExecutor(1) as thread:

        def answered_and_then_held_up(client):
            client.ping()
            proxy.silent = True
            thread.submit(through.queue_length)
            wait_until(lambda: "Waiting for Redis" in caplog.text)

        through.call(answered_and_then_held_up)
        outages, proxy.silent = through.outages, False
    assert (outages, through.outages) == (0, 1)


def test_all_roles_say_once_that_redis_is_silent_and_then_go_on(rig, proxy, caplog, monkeypatch):
    monkeypatch.setattr(broker, "SOCKET_SECONDS", 0.5)
    learner = rig.learner(opened=False)
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(run_with_actor, rig, learner)
        try:
            wait_until(lambda: learner.counters.updates)
            caplog.clear()
            proxy.silent = True
            wait_until(lambda: caplog.text.count("Waiting for Redis") >= 2)
            time.sleep(1.5)
            assert caplog.text.count("Waiting for Redis") == 2
            goal, proxy.silent = learner.counters.updates + 100, False
            wait_until(lambda: learner.counters.updates > goal)
        finally:
            learner.stop.request()
    assert running.result().state == "suspended"


def test_an_idle_spell_longer_than_the_sockets_limit_is_no_fault(rig, caplog, monkeypatch):
    monkeypatch.setattr(broker, "SOCKET_SECONDS", 1.5)
    learner, end = rig.learner(), time.monotonic() + 2
    while time.monotonic() < end:
        take_in(learner)
    rig.train(learner, rig.actor(), until=lambda: learner.counters.updates)
    assert "Waiting for Redis" not in caplog.text


def test_runs_share_a_redis_without_touching_each_other_or_other_keys(rig):
    other = Rig(replace(rig.address, run=rig.address.run + "*"), rig.folder)
    rig.broker.call(lambda client: client.set("someone:else", "kept"))
    learner, actor = other.learner(env="CartPole-v1", folder="other"), other.actor()
    other.send_one(actor)
    before = other.broker.signals()
    run_with_actor(rig, rig.learner("stop.max_updates=5", opened=False))
    assert other.broker.signals() == before
    other.train(learner, actor, until=lambda: learner.counters.updates == 5)
    assert learner.counters.rejected_messages == 0
    assert rig.broker.call(lambda client: client.getdel("someone:else")) == b"kept"
    assert all(key.startswith(b"apex:") for key in rig.broker.call(lambda client: client.keys()))


@pytest.mark.long
@pytest.mark.timeout(900)
def test_a_run_goes_on_with_20_mb_of_weights_at_1_mb_a_second(rig, proxy, commands, tmp_path):
    proxy.bytes_per_second, place = 10**6, (f"--redis-url={proxy.url}", f"--run={rig.address.run}")
    large = "--set=network.hidden=[2240, 2240]", "--set=replay.batch_size=8", "--run-dir=run"
    roles = commands.start("apex-learner", *place, *large), commands.start("apex-actor", *place)

    def acts_on_later_weights():
        assert all(role.poll() is None for role in roles)
        rows = [row for row in read_metrics(tmp_path / "run") if row["weight_lag"] is not None]
        return any(row["weight_lag"] + 5 < row["updates"] > 300 for row in rows)

    wait_until(acts_on_later_weights, 800)
    assert len(rig.broker.get("params")) > 20 * 10**6
    assert not any("Waiting for Redis" in role.output() for role in roles)


def test_weights_that_come_during_the_rest_after_a_slow_upload_are_sent_later(rig, monkeypatch):
    learner = rig.learner()
    monkeypatch.setattr(TransferBudget, "rested", False)
    publish(learner, 7)
    assert rig.broker.signals().weights.endswith("-0")
    monkeypatch.undo()
    learner.step()
    assert rig.broker.signals().weights.endswith("-7")
