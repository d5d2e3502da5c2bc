"""How actors share out a job: each claims as many of its episodes as it has copies for.

Every script does nothing unless its version is still the open one, and is safe to repeat.
"""

import secrets

from apex_mesh.common.protocol.broker import Broker, Key
from apex_mesh.common.protocol.messages import Episode, EvaluationJob
from apex_mesh.common.protocol.wire import BadMessage

JOB_KEYS: list[Key] = ["evaluation:version", "evaluation:claims", "evaluation:episodes"]
"""What the learner deletes to close a job."""
_IF_OPEN = "if redis.call('GET', KEYS[1]) ~= ARGV[1] then return {} end\n"
# ARGV: the version, "<actor> <token>", the first seed, the last one, the most to claim, and 1 if
# the actor is playing any.
_CLAIM = """
local claimed, alive = {}, {[string.match(ARGV[2], '%S*')] = tonumber(ARGV[6])}
for seed = tonumber(ARGV[3]), tonumber(ARGV[4]) do
    local holder = redis.call('HGET', KEYS[2], seed) or ''
    local actor = string.match(holder, '%S*')
    alive[actor] = alive[actor] or redis.call('HEXISTS', KEYS[4], actor)
    if (holder == ARGV[2] or alive[actor] == 0) and redis.call('HEXISTS', KEYS[3], seed) == 0 then
        redis.call('HSET', KEYS[2], seed, ARGV[2])
        table.insert(claimed, seed)
        if #claimed >= tonumber(ARGV[5]) then break end
    end
end
return claimed
"""
_REPORT = "for i = 2, #ARGV, 2 do redis.call('HSET', KEYS[3], ARGV[i], ARGV[i + 1]) end"
_COLLECT = """
if redis.call('HLEN', KEYS[3]) < tonumber(ARGV[2]) then return {} end
return redis.call('HVALS', KEYS[3])
"""


def claim_seeds(
    broker: Broker, job: EvaluationJob, actor: str, most: int, busy: bool = True
) -> list[int]:
    """Of episodes that are not played yet, and that no live actor is playing.

    An actor that is not `busy` gets back its own, which it has dropped or whose report was lost.
    """
    holder, seeds = f"{actor} {secrets.token_hex(4)}", job.seeds
    arguments = job.version, holder, seeds[0], seeds[-1], most, int(busy)
    return list(broker.script(_IF_OPEN + _CLAIM, [*JOB_KEYS, "actors"], *arguments))


def report_episodes(broker: Broker, job: EvaluationJob, episodes: list[Episode]) -> None:
    pairs = (part for episode in episodes for part in (str(episode.seed), episode.encode()))
    broker.script(_IF_OPEN + _REPORT, JOB_KEYS, job.version, *pairs)


def collect_episodes(broker: Broker, job: EvaluationJob) -> list[Episode]:
    """All of them in the order of their seeds, or none while one is missing."""
    blobs = broker.script(_IF_OPEN + _COLLECT, JOB_KEYS, job.version, job.episodes)
    episodes = sorted((Episode.decode(blob, 2**20) for blob in blobs), key=lambda each: each.seed)
    if episodes and [episode.seed for episode in episodes] != list(job.seeds):
        raise BadMessage("they are of other seeds")
    return episodes
