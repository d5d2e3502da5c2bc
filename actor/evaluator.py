"""Takes the evaluation job that the learner has pinned, unless another actor holds it."""

import logging
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from apex_mesh.actor.watchdog import Watchdog
from apex_mesh.common.base.errors import RunError
from apex_mesh.common.envs.batch import make_batch
from apex_mesh.common.envs.interface import EnvBatch
from apex_mesh.common.protocol.broker import LEASE_SECONDS, Broker, Key
from apex_mesh.common.protocol.messages import Score, Weights
from apex_mesh.common.protocol.wire import BadMessage
from apex_mesh.common.rl.agent import Agent
from apex_mesh.common.runs.episodes import play_episodes
from apex_mesh.common.runs.spec import load_published

log = logging.getLogger(__name__)

_KEYS: list[Key] = ["evaluation:lease", "evaluation:score", "evaluation:version"]
# ARGV: the actor, the version, and the lease's seconds or the score.
_CLAIM = """
local holder = redis.call('GET', KEYS[1])
local open = redis.call('GET', KEYS[3]) == ARGV[2] and redis.call('EXISTS', KEYS[2]) == 0
if not open or holder and holder ~= ARGV[1] then return 0 end
redis.call('SET', KEYS[1], ARGV[1], 'EX', ARGV[3])
return 1
"""
_REPORT = """
if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end
if redis.call('GET', KEYS[3]) == ARGV[2] then redis.call('SET', KEYS[2], ARGV[3]) end
"""


class Evaluator:
    """Owns the evaluation envs and a second agent. The acting thread calls `take`, and the
    heartbeat thread `keep_lease`.
    """

    def __init__(
        self, broker: Broker, actor: str, agent: Agent[Any], rng: np.random.Generator
    ) -> None:
        """`agent` must be the evaluator's own: it takes the pinned weights."""
        self._broker, self._actor, self._agent, self._rng = broker, actor, agent, rng
        self._envs: EnvBatch | None = None  # most actors of a large fleet never need them
        self._refused: str | None = None
        self._playing: str | None = None

    def keep_lease(self) -> None:
        if version := self._playing:
            self._claim(version)

    def take(self, version: str, watchdog: Watchdog, check_stop: Callable[[], object]) -> None:
        if version == self._refused or not self._claim(version):
            return
        if (blob := self._broker.get("evaluation")) is None:  # Redis has just lost its keys
            return

        def on_step() -> None:
            watchdog.rest()  # a wait for Redis is not the env's fault
            check_stop()
            watchdog.restart()

        self._playing = version
        try:
            with watchdog:
                score = self._evaluate(load_published(self._agent, blob), on_step)
        except BadMessage as error:
            self._refused = version
            log.warning("Refused the weights to evaluate: %s.", error)
        else:
            self._broker.script(_REPORT, _KEYS, self._actor, score.version, score.encode())
        finally:
            self._playing = None

    def close(self) -> None:
        if self._envs:
            self._envs.close()

    def _claim(self, version: str) -> bool:
        return bool(self._broker.script(_CLAIM, _KEYS, self._actor, version, int(LEASE_SECONDS)))

    def _evaluate(self, weights: Weights, on_step: Callable[[], object]) -> Score:
        agent, started = self._agent, time.monotonic()
        settings = agent.config.evaluation
        if self._envs is None:
            size = min(settings.envs, settings.episodes)
            self._envs = make_batch(agent.config.env, agent.task, size)
        seed = int(self._rng.integers(2**30)) if settings.seed is None else settings.seed
        played = play_episodes(agent, self._envs, settings.episodes, seed, on_step)
        if not np.isfinite(played.returns).all():
            raise RunError(f"{agent.config.env.id} paid a reward that is NaN or infinite.")
        seconds = time.monotonic() - started
        return Score(version=weights.version, seconds=seconds, **played._asdict())
