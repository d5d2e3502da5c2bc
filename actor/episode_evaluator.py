"""Plays single episodes of an evaluation, in copies that are borrowed from training."""

import time
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from apex_mesh.actor.rollout import PinnedPolicy
from apex_mesh.common.envs.pool import Role, WorkerPool
from apex_mesh.common.protocol.broker import Broker
from apex_mesh.common.protocol.evaluation import claim_episode, release_episode, report_episode
from apex_mesh.common.protocol.messages import Score
from apex_mesh.common.protocol.wire import Array, Arrays, rows_where
from apex_mesh.common.rl.acting import Acting
from apex_mesh.common.rl.agent import Agent, Context
from apex_mesh.common.runs.episodes import seed_after_failures


@dataclass
class _Episode:
    version: str
    number: int
    started: float
    total: float = 0.0
    steps: int = 0


class EpisodeEvaluator:
    """Owns the episodes that this actor has claimed. The acting thread calls it."""

    def __init__(
        self,
        broker: Broker,
        actor: str,
        agent: Agent[Any],
        pool: WorkerPool,
        rng: np.random.Generator,
    ) -> None:
        self._broker, self._actor, self._pool, self._rng = broker, actor, pool, rng
        self._settings, self._pinned = agent.config.evaluation, PinnedPolicy(broker, agent)
        self._acting = Acting(self._pinned.agent, pool.size)
        self._env, self._most = agent.config.evaluation_env, 0
        self._open: str | None = None
        self._may_be_unclaimed = False
        self._episodes: dict[int, _Episode] = {}
        self._failures = Counter[int]()
        """Of each episode of the open evaluation."""
        self.borrowed = np.zeros(pool.size, bool)

    def follow(self, version: str | None, closing: bool) -> None:
        """Once the run is `closing`, training needs no copies."""
        size = self._pool.size
        self._most = size if closing else min(self._settings.envs, max(1, size // 2))
        if version != self._open:
            self._failures.clear()
        self._open, self._may_be_unclaimed = version, version is not None

    def borrow(self, copy: int) -> bool:
        """Start an episode in a copy that owes no answer, if one is wanted."""
        version, settings = self._open, self._settings
        if not (version and self._may_be_unclaimed and len(self._episodes) < self._most):
            return False
        number = claim_episode(self._broker, version, self._actor, copy, settings.episodes)
        if number is not None and not self._pinned.load(version):
            release_episode(self._broker, version, number)
            number = None
        if number is None:
            self._may_be_unclaimed = False
            return False
        self._episodes[copy] = _Episode(version, number, time.monotonic())
        self.borrowed[copy] = True
        self._pool.levels[copy] = None
        role = Role(self._env, self._pinned.controller)
        seed = seed_after_failures(self._pinned.seed(number, self._rng), self._failures[number])
        self._pool.reset(copy, seed, role)
        return True

    def play(self, copies: Array, step: Arrays) -> list[int]:
        """Act on the rows of borrowed copies. Returns the copies that are free again."""
        rows = zip(copies.tolist(), step["reward"].tolist(), step["last"].tolist(), strict=True)
        going_on = np.array([self._goes_on(*row) for row in rows])
        if going_on.any():
            playing, context = copies[going_on], Context(self._rng)
            self._pool.step(
                playing, self._acting.choose(playing, rows_where(step, going_on), context).actions
            )
        self.borrowed[free := copies[~going_on]] = False
        return [int(copy) for copy in free]

    def release(self, copy: int) -> None:
        """Leave a copy's episode to another. The copy is free again once it answers."""
        if episode := self._episodes.pop(copy, None):
            self._failures[episode.number] += episode.version == self._open
            release_episode(self._broker, episode.version, episode.number)

    def give_back(self, copy: int) -> None:
        """For a copy that has failed, and so will never answer."""
        self.release(copy)
        self.borrowed[copy] = False

    def _goes_on(self, copy: int, reward: float, last: bool) -> bool:
        episode = self._episodes.get(copy)
        if episode is None or episode.version != self._open:
            self.release(copy)
            return False
        episode.total += reward
        if not last and episode.steps < self._settings.max_steps:
            episode.steps += 1
            return True
        success = self._pool.successes[copy] if last else None
        score = Score(
            version=episode.version,
            returns=[episode.total],
            steps=[episode.steps],
            successes=[] if success is None else [success],
            tallies=[self._pool.tallies[copy]],
            seconds=time.monotonic() - episode.started,
        )
        report_episode(self._broker, self._episodes.pop(copy).number, score)
        return False
