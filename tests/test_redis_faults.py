"""Real servers that fail over, cannot save, or are not what a run needs."""

import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest
import redis

from apex_mesh.cli.private_redis import find_server, private_redis
from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.base.options import Address
from apex_mesh.common.base.process import Stop
from apex_mesh.common.protocol import broker
from apex_mesh.common.protocol.broker import Broker
from apex_mesh.learner import lease
from support.commands import free_port
from support.parts import wait_until
from support.proxy import Proxy
from support.rig import Rig, run_with_actor


@pytest.fixture
def start_server(commands, tmp_path):
    def start(*options):
        (folder := tmp_path / str(port := free_port())).mkdir()
        own = "--port", port, "--bind", "127.0.0.1", "--dir", folder
        server = commands.start(find_server(), *own, "--save", "", *options)
        wait_until(lambda: "ready to accept" in server.output().lower())
        client = redis.Redis("127.0.0.1", port)
        client.port, client.url, client.folder = port, f"redis://127.0.0.1:{port}", folder
        return client

    return start


@contextmanager
def training(url, folder, *settings):
    """Gives a function that waits for more steps, updates and a new score."""
    rig = Rig(Address(url), folder)
    learner = rig.learner("evaluation.every=5", *settings, env="Constant", opened=False)

    def goes_on():
        counters, selection = learner.counters, learner.evaluator.selection
        steps, updates, score = counters.env_steps + 200, counters.updates + 50, selection.result
        wait_until(
            lambda: (
                running.done()
                or (
                    counters.env_steps > steps
                    and counters.updates > updates
                    and selection.result is not score
                )
            )
        )

    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(run_with_actor, rig, learner)
        try:
            goes_on()
            yield goes_on
            assert not running.done(), running.result()
        finally:
            learner.stop.request()
    assert (running.result().state, running.result().rejected_messages) == ("suspended", 0)


@pytest.mark.parametrize(("stale", "reply"), [("yes", "read.?only"), ("no", "MASTER")])
def test_a_run_goes_on_through_a_failover(start_server, tmp_path, caplog, stale, reply):
    old = start_server("--replica-serve-stale-data", stale, "--repl-diskless-sync-delay", 0)
    new = start_server("--replicaof", "127.0.0.1", old.port)
    wait_until(lambda: new.info()["master_link_status"] == "up")
    with closing(Proxy(old.url)) as name, training(name.url, tmp_path) as goes_on:
        new.replicaof("no", "one")  # it misses what the old primary takes from here on
        goes_on()
        old.replicaof("127.0.0.1", new.port if stale == "yes" else free_port())
        wait_until(lambda: re.search(f"(?i)Waiting for Redis.*({reply}|UNBLOCKED)", caplog.text))
        name.lead_to(new.url)  # as with DNS, open connections stay where they are
        goes_on()
        assert new.get("apex:default:learner")


def test_a_run_waits_while_redis_cannot_save(start_server, tmp_path, caplog):
    server = start_server("--save", "3600 1000000")
    with training(server.url, tmp_path) as goes_on:
        (server.folder / "dump.rdb").mkdir()
        server.bgsave()
        wait_until(lambda: "MISCONF" in caplog.text)
        server.config_set("stop-writes-on-bgsave-error", "no")
        goes_on()
    server.config_set("save", "")


def test_weights_that_take_longer_than_every_timeout_get_through(redis_url, tmp_path, monkeypatch):
    monkeypatch.setattr(broker, "SOCKET_SECONDS", 1.0)
    monkeypatch.setattr(lease, "LEASE_SECONDS", 1)
    weights = bytes(4 * 10**6)
    with closing(Proxy(redis_url)) as link, ThreadPoolExecutor(1) as thread:
        link.bytes_per_second = 2 * 10**6
        through = Broker(Address(link.url, run="slow"), Stop(), patient=False)
        (held := lease.Lease(through)).acquire({}, Stop())
        writing = thread.submit(held.write, {"params": weights})
        while not writing.done():
            held.renew()
            assert through.signals().learner == held.id
            time.sleep(0.05)
        writing.result()
        assert link.requested < 1.1 * len(weights)
        assert through.get("params") == weights


def test_weights_above_the_servers_limit_are_refused_by_its_name(start_server, tmp_path):
    server = start_server("--proto-max-bulk-len", "1mb", "--rename-command", "CONFIG", "")
    with pytest.raises(ConfigError, match="proto-max-bulk-len"):
        Rig(Address(server.url), tmp_path).learner("network.hidden=[600, 600]")


def test_a_cluster_is_refused_by_name(start_server):
    server = start_server("--cluster-enabled", "yes", "--cluster-port", free_port())
    with pytest.raises(ConfigError, match="Redis Cluster"):
        Broker(Address(server.url), Stop())


def test_the_private_server_starts_under_any_locale(monkeypatch):
    monkeypatch.setenv("LC_ALL", "xx_XX.UTF-8")
    with private_redis() as (_, url):
        assert redis.Redis.from_url(url).ping()


def test_an_outage_republishes_the_weights_and_grants_no_steps_again(start_server, tmp_path):
    server = start_server()
    learner = (rig := Rig(Address(server.url), tmp_path)).learner("stop.max_steps=1000")
    server.decrby("apex:default:allowance:steps", 900)
    server.delete("apex:default:params")
    learner.lease._broker.outages += 1
    learner.lease.write({})
    assert (rig.broker.signals().steps_left, server.exists("apex:default:params")) == ("100", 1)


def test_a_pop_waits_while_redis_refuses_writes(start_server, caplog):
    own = Broker(Address((server := start_server()).url), Stop())
    own.push(b"first")
    server.config_set("min-replicas-to-write", 1)
    with ThreadPoolExecutor(1) as thread:
        popping = thread.submit(own.pop, 1, 1)
        wait_until(lambda: "NOREPLICAS" in caplog.text)
        time.sleep(0.2)
        server.config_set("min-replicas-to-write", 0)
    assert (popping.result(), own.queue_length()) == ([b"first"], 0)
