from contextlib import closing
from dataclasses import replace

import pytest

from apex_mesh.common.base.errors import ConfigError, RunError
from apex_mesh.common.base.options import Address
from apex_mesh.common.base.process import Stop
from apex_mesh.common.protocol import fleet
from apex_mesh.common.protocol.broker import Broker
from apex_mesh.common.protocol.messages import Heartbeat
from support.proxy import Proxy


@pytest.mark.parametrize("count", [1, 2, 3, 7])
def test_each_message_is_popped_once_and_in_order(rig, count):
    sent = [b"%d" % number for number in range(count)]
    for message in sent:
        rig.broker.push(message)
    popped = [rig.broker.pop(3, 0.01) for _ in range(4)]
    assert [message for batch in popped for message in batch] == sent
    assert len(popped[0]) == min(count, 3)


def test_errors_name_the_server_and_never_the_password(tmp_path):
    with pytest.raises(RunError, match=f"Cannot reach Redis at {tmp_path}/none") as unreachable:
        Broker(Address(f"unix://:hunter2@{tmp_path}/none", wait=0), Stop())
    with pytest.raises(ConfigError, match="malformed") as malformed:
        Broker(Address("redis://:hunter2/x@127.0.0.1", wait=0), Stop())
    assert "hunter2" not in f"{unreachable.value} {malformed.value}"


def test_a_misspelt_url_parameter_is_refused(tmp_path):
    with pytest.raises(ConfigError, match="malformed"):
        Broker(Address(f"unix://{tmp_path}/none?pasword=x", wait=0), Stop())


def test_the_fleet_forgets_silent_actors(rig):
    def beat(actor):
        figures = {"exploration": [], "steps_per_second": 0, "waiting": 0, "mean_return": None}
        return fleet.beat(rig.broker, Heartbeat(actor=actor, host="h", **figures))

    assert [beat("b"), beat("c"), beat("a"), beat("c")] == [(0, 1), (1, 2), (0, 3), (2, 3)]
    rig.broker.call(lambda client: client.zincrby(rig.broker.key("actors:seen"), -60, "a"))
    assert beat("c") == (1, 2)
    fleet.leave(rig.broker, "b")
    assert [heartbeat.actor for heartbeat in fleet.live_actors(rig.broker)] == ["c"]


def test_ranks_cost_no_more_in_a_large_fleet(rig):
    figures = {"exploration": [], "steps_per_second": 0, "waiting": 0, "mean_return": None}
    own, others = Heartbeat(actor="m", host="h", **figures), {f"a{n}": "" for n in range(2000)}
    rig.broker.call(lambda client: client.hset(rig.broker.key("actors"), mapping=others))
    order = rig.broker.key("actors:order")
    rig.broker.call(lambda client: client.zadd(order, dict.fromkeys(others, 0)))
    with closing(Proxy(rig.address.url)) as proxy:
        through = Broker(replace(rig.address, url=proxy.url), Stop())
        before = proxy.replied
        assert fleet.beat(through, own) == (2000, 2001)
        assert proxy.replied - before < 100
