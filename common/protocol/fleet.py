"""Which actors are alive. Ages are read from Redis's clock, as machines' clocks differ."""

from contextlib import suppress

from apex_mesh.common.protocol.broker import LEASE_SECONDS, Broker, Key
from apex_mesh.common.protocol.messages import Heartbeat
from apex_mesh.common.protocol.wire import BadMessage

_KEYS: list[Key] = ["actors", "actors:seen", "actors:order"]
_FORGET_THE_SILENT = """
local now = tonumber(redis.call('TIME')[1])
for _, id in ipairs(redis.call('ZRANGEBYSCORE', KEYS[2], '-inf', now - ARGV[1])) do
    redis.call('HDEL', KEYS[1], id)
    redis.call('ZREM', KEYS[2], id)
    redis.call('ZREM', KEYS[3], id)
end
"""
_BEAT = """
redis.call('HSET', KEYS[1], ARGV[2], ARGV[3])
redis.call('ZADD', KEYS[2], now, ARGV[2])
redis.call('ZADD', KEYS[3], 0, ARGV[2])
return {redis.call('ZRANK', KEYS[3], ARGV[2]), redis.call('HLEN', KEYS[1])}
"""
_LEAVE = """
redis.call('HDEL', KEYS[1], ARGV[1])
for i = 2, 3 do redis.call('ZREM', KEYS[i], ARGV[1]) end
"""


def slowdown(actors: int) -> float:
    """The factor on the pauses between polls, heartbeats and reports. At its most, a heartbeat
    still comes twice in a lease.
    """
    return min(max(1, actors / 250), 4)


def beat(broker: Broker, heartbeat: Heartbeat) -> tuple[int, int]:
    """Report an actor as alive, and return its rank and the number of live actors."""
    source = _FORGET_THE_SILENT + _BEAT
    rank, count = broker.script(source, _KEYS, LEASE_SECONDS, heartbeat.actor, heartbeat.encode())
    return rank, count


def leave(broker: Broker, actor: str) -> None:
    broker.script(_LEAVE, _KEYS, actor)


def live_actors(broker: Broker) -> list[Heartbeat]:
    source = _FORGET_THE_SILENT + "return redis.call('HVALS', KEYS[1])"
    heartbeats = []
    for blob in broker.script(source, _KEYS, LEASE_SECONDS):
        with suppress(BadMessage):
            heartbeats.append(Heartbeat.decode(blob, max_bytes=2**16))
    return sorted(heartbeats, key=lambda heartbeat: heartbeat.actor)
