"""How actors share out an evaluation: one takes all of it, or each takes single episodes.

Every script does nothing unless its version is still the open one, and is safe to repeat.
"""

from apex_mesh.common.protocol.broker import LEASE_SECONDS, Broker, Key
from apex_mesh.common.protocol.messages import Score
from apex_mesh.common.protocol.wire import BadMessage

OPENED: tuple[Key, ...] = (
    "evaluation:version",
    "evaluation:score",
    "evaluation:claims",
    "evaluation:episodes",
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
_IF_OPEN = "if redis.call('GET', KEYS[1]) ~= ARGV[1] then return false end\n"
# ARGV: the version, "<actor> <copy>", and the number of episodes.
_CLAIM_EPISODE = """
local free = false
for episode = ARGV[3] - 1, 0, -1 do
    if redis.call('HEXISTS', KEYS[3], episode) == 0 then
        local holder = redis.call('HGET', KEYS[2], episode)
        if holder == ARGV[2] then return episode end
        if not holder or redis.call('HEXISTS', KEYS[4], string.match(holder, '%S*')) == 0 then
            free = episode
        end
    end
end
if free then redis.call('HSET', KEYS[2], free, ARGV[2]) end
return free
"""
_RELEASE_EPISODE = "redis.call('HDEL', KEYS[2], ARGV[2])"
_REPORT_EPISODE = "redis.call('HSET', KEYS[3], ARGV[2], ARGV[3])"
_COLLECT = """
local whole = redis.call('GET', KEYS[1])
if whole then return {whole} end
if redis.call('HLEN', KEYS[2]) < tonumber(ARGV[1]) then return {} end
return redis.call('HVALS', KEYS[2])
"""


def claim_whole(broker: Broker, version: str, actor: str) -> bool:
    """The claim lapses unless it is repeated."""
    return bool(broker.script(_CLAIM_WHOLE, _WHOLE, version, actor, int(LEASE_SECONDS)))


def report_whole(broker: Broker, actor: str, score: Score) -> None:
    broker.script(_REPORT_WHOLE, _WHOLE, score.version, actor, score.encode())


def claim_episode(broker: Broker, version: str, actor: str, copy: int, episodes: int) -> int | None:
    """The number of an episode that no live actor is playing, if one is left."""
    holder = f"{actor} {copy}"
    episode: int | None = broker.script(
        _IF_OPEN + _CLAIM_EPISODE, _SINGLE, version, holder, episodes
    )
    return episode


def release_episode(broker: Broker, version: str, episode: int) -> None:
    broker.script(_IF_OPEN + _RELEASE_EPISODE, _SINGLE, version, episode)


def report_episode(broker: Broker, episode: int, score: Score) -> None:
    broker.script(_IF_OPEN + _REPORT_EPISODE, _SINGLE, score.version, episode, score.encode())


def collect_score(broker: Broker, version: str, episodes: int) -> Score | None:
    """The open evaluation's score once it is complete, however it was shared out."""
    blobs = broker.script(_COLLECT, ["evaluation:score", "evaluation:episodes"], episodes)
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
