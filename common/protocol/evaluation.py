"""How actors share out an evaluation: one takes all of it, or each takes episodes or rounds.

Every script does nothing unless its version is still the open one, and is safe to repeat.
"""

from typing import NamedTuple

from apex_mesh.common.protocol.broker import LEASE_SECONDS, Broker, Key
from apex_mesh.common.protocol.messages import Score
from apex_mesh.common.protocol.wire import BadMessage

OPENED: tuple[Key, ...] = (
    "evaluation:version",
    "evaluation:score",
    "evaluation:claims",
    "evaluation:episodes",
    "evaluation:rounds",
    "evaluation:rounds:claims",
    "evaluation:rounds:scores",
)
"""What the learner deletes to close an evaluation."""

_WHOLE: list[Key] = ["evaluation:version", "evaluation:lease", "evaluation:score"]
# ARGV: the version, the actor, and the lease's seconds or the score.
_CLAIM_WHOLE = """
local holder = redis.call('GET', KEYS[2])
local open = redis.call('GET', KEYS[1]) == ARGV[1] and redis.call('EXISTS', KEYS[3]) == 0
if not open or holder and holder ~= ARGV[2] then return 0 end
redis.call('SET', KEYS[2], ARGV[2], 'EX', ARGV[3])
return 1
"""
_REPORT_WHOLE = """
if redis.call('GET', KEYS[2]) == ARGV[2] then redis.call('DEL', KEYS[2]) end
if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('SET', KEYS[3], ARGV[3]) end
"""

_SINGLE: list[Key] = ["evaluation:version", "evaluation:claims", "evaluation:episodes", "actors"]
_ROUNDS: list[Key] = [
    "evaluation:version",
    "evaluation:rounds:claims",
    "evaluation:rounds:scores",
    "actors",
]
_IF_OPEN = "if redis.call('GET', KEYS[1]) ~= ARGV[1] then return false end\n"
# A part is an episode or a round. ARGV: the version, "<actor>[ <copy>]", and the number of parts.
_CLAIM_PART = """
local free = false
for part = ARGV[3] - 1, 0, -1 do
    if redis.call('HEXISTS', KEYS[3], part) == 0 then
        local holder = redis.call('HGET', KEYS[2], part)
        if holder == ARGV[2] then return part end
        if not holder or redis.call('HEXISTS', KEYS[4], string.match(holder, '%S*')) == 0 then
            free = part
        end
    end
end
if free then redis.call('HSET', KEYS[2], free, ARGV[2]) end
return free
"""
_RELEASE_PART = "redis.call('HDEL', KEYS[2], ARGV[2])"
_IF_HELD = "if redis.call('HGET', KEYS[2], ARGV[2]) ~= ARGV[3] then return false end\n"
_REPORT_PART = "redis.call('HSET', KEYS[3], ARGV[2], ARGV[3])"
_SCORES: list[Key] = ["evaluation:score", "evaluation:episodes", "evaluation:rounds:scores"]
# ARGV: the number of episodes, and of rounds.
_COLLECT = """
local whole = redis.call('GET', KEYS[1])
if whole then return {whole} end
for kind = 1, 2 do
    if redis.call('HLEN', KEYS[kind + 1]) >= tonumber(ARGV[kind]) then
        return redis.call('HVALS', KEYS[kind + 1])
    end
end
return {}
"""


class Whole(NamedTuple):
    """An actor's claim to all of an evaluation. It lapses unless it is renewed."""

    broker: Broker
    version: str
    actor: str

    def renew(self) -> bool:
        arguments = self.version, self.actor, int(LEASE_SECONDS)
        return bool(self.broker.script(_CLAIM_WHOLE, _WHOLE, *arguments))

    def release(self) -> None:
        """The lease ends by itself."""

    def report(self, score: Score) -> None:
        self.broker.script(_REPORT_WHOLE, _WHOLE, self.version, self.actor, score.encode())


class Round(NamedTuple):
    """An actor's claim to one of several rounds. It holds until it is released."""

    broker: Broker
    version: str
    actor: str
    number: int

    def renew(self) -> None:
        """The actor's heartbeat does that."""

    def release(self) -> None:
        script = _IF_OPEN + _IF_HELD + _RELEASE_PART
        self.broker.script(script, _ROUNDS, self.version, self.number, self.actor)

    def report(self, score: Score) -> None:
        script = _IF_OPEN + _REPORT_PART
        self.broker.script(script, _ROUNDS, self.version, self.number, score.encode())


def claim_round(
    broker: Broker, version: str, actor: str, rounds: str | None
) -> Whole | Round | None:
    """One that no live actor is playing, if any is left. Without `rounds` there is only one."""
    if rounds is None:
        whole = Whole(broker, version, actor)
        return whole if whole.renew() else None
    number = broker.script(_IF_OPEN + _CLAIM_PART, _ROUNDS, version, actor, rounds)
    return None if number is None else Round(broker, version, actor, number)


def claim_episode(broker: Broker, version: str, actor: str, copy: int, episodes: int) -> int | None:
    """The number of an episode that no live actor is playing, if one is left."""
    holder = f"{actor} {copy}"
    episode: int | None = broker.script(_IF_OPEN + _CLAIM_PART, _SINGLE, version, holder, episodes)
    return episode


def release_episode(broker: Broker, version: str, episode: int) -> None:
    broker.script(_IF_OPEN + _RELEASE_PART, _SINGLE, version, episode)


def report_episode(broker: Broker, episode: int, score: Score) -> None:
    broker.script(_IF_OPEN + _REPORT_PART, _SINGLE, score.version, episode, score.encode())


def collect_score(broker: Broker, version: str, episodes: int, rounds: int = 1) -> Score | None:
    """The open evaluation's score once it is complete, however it was shared out.

    Actors that know nothing of `rounds` end it with a single one.
    """
    blobs = broker.script(_COLLECT, _SCORES, episodes, rounds)
    if not (parts := [Score.decode(blob, max_bytes=2**24) for blob in blobs]):
        return None
    if any(part.version != version for part in parts):
        raise BadMessage("it is for other weights")
    said = any(part.successes for part in parts)  # then an episode that says nothing has failed
    return Score(
        version=version,
        returns=[value for part in parts for value in part.returns],
        steps=[value for part in parts for value in part.steps],
        successes=[value for part in parts for value in part.successes or [False] * said],
        tallies=[tally for part in parts for tally in part.tallies],
        seconds=sum(part.seconds for part in parts),
    )
