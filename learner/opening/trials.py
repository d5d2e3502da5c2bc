"""Plays the beginnings of episodes with simple rules, within a small share of the run."""

import time
from collections import deque
from collections.abc import Sequence
from math import inf
from multiprocessing.connection import wait
from typing import Any, NamedTuple

import numpy as np

from apex_mesh.common.base.process import Stop, Stopped
from apex_mesh.common.base.settings import Config
from apex_mesh.common.envs.batch import Rule
from apex_mesh.common.episodes.play import WAIT_SECONDS, open_pool, play
from apex_mesh.common.episodes.trajectories import Trajectory
from apex_mesh.common.protocol.messages import Episode
from apex_mesh.common.protocol.status import Counters
from apex_mesh.common.spaces.task import TaskSpec
from apex_mesh.common.workers.pool import Pool

SHARE, MOST_STEPS, MOST_COPIES = 0.15, 3000, 8
"""The most of each of the run's limits, and the most in any case."""


class Trial(NamedTuple):
    """The beginning of one episode."""

    episode: Episode
    steps: Trajectory
    """It is empty if the simulator failed."""
    horizon: int

    @property
    def merit(self) -> float:
        """Per step. One that stops early forgoes further earnings, and is spared no cost."""
        total, stopped = self.episode.total, self.stopped
        if self.episode.ending == "failed":
            return -inf
        return total / (self.horizon if stopped and total > 0 else self.episode.steps)

    @property
    def stopped(self) -> bool:
        return self.episode.ending == "failed" or self.steps.terminations[-1]

    @property
    def timed_out(self) -> bool:
        return self.episode.ending == "whole" and not self.stopped


class Trials:
    """Owns some copies, and counts what they spend. It is used before any thread starts."""

    def __init__(self, config: Config[Any], task: TaskSpec, stop: Stop | None) -> None:
        self._config, self._task, self._stop, limits = config, task, stop, config.stop
        self.budget = int(min(MOST_STEPS, SHARE * (limits.max_steps or inf)))
        self._episodes, self.seconds = (
            SHARE * (limit or inf) for limit in (limits.max_episodes, limits.max_seconds)
        )
        self.copies = min(MOST_COPIES, config.actor.envs) if config.env.isolate else 1
        self._first_seed = int(np.random.default_rng(config.run.seed).integers(2**29, 2**30))
        self._pools: list[Pool] = []
        self.spent, self.played = Counters(), list[Trial]()

    @property
    def steps_left(self) -> int:
        spent = self.spent
        over = spent.train_seconds > self.seconds or len(self.played) + 1 > self._episodes
        return 0 if over else self.budget - spent.env_steps

    def play(self, rules: Sequence[Rule], horizon: int, seeds: Sequence[int] = ()) -> list[Trial]:
        """The first rules, as many as can be afforded. Without `seeds`, all play one episode."""
        done, jobs = len(self.played), deque(zip(rules, seeds or [0] * len(rules), strict=True))
        while jobs and (count := min(self.copies, len(jobs), self.steps_left // horizon)):
            count = int(min(count, self._episodes - len(self.played)))
            self._side_by_side([jobs.popleft() for _ in range(count)], horizon)
        return self.played[done:]

    def close(self) -> None:
        for pool in self._pools:
            self.spent.env_restarts += pool.restarts.count
            pool.close()

    def _side_by_side(self, jobs: list[tuple[Rule, int]], horizon: int) -> None:
        while len(self._pools) < len(jobs):
            self._pools.append(open_pool(self._config, self._config.env, self._task, 1))
            restarts = self._pools[-1].restarts  # the actors show each traceback
            restarts.shown, restarts.brief = self._pools[0].restarts.shown, True
        started, spent, patience = time.monotonic(), self.spent, WAIT_SECONDS * (len(jobs) == 1)
        records, ended = [dict[int, Trajectory]() for _ in jobs], dict[int, Episode]()

        def late() -> bool:
            return time.monotonic() - started > self.seconds - spent.train_seconds

        rounds = {
            n: play(pool, rule, deque([self._first_seed + seed]), horizon, own, late, patience)
            for n, ((rule, seed), pool, own) in enumerate(
                zip(jobs, self._pools, records, strict=False)
            )
        }
        while rounds:
            if self._stop and self._stop.requested:
                raise Stopped
            for n in list(rounds):
                if episodes := next(rounds[n]):
                    ended[n] = episodes[0]
                    del rounds[n]
            if rounds and not patience:
                wait([self._pools[n] for n in rounds], WAIT_SECONDS)  # type: ignore[misc]
        spent.train_seconds += time.monotonic() - started
        for n, episode in sorted(ended.items()):
            self.played.append(Trial(episode, records[n].get(episode.seed, Trajectory()), horizon))
            spent.env_steps += episode.steps
            spent.episodes += episode.ending == "whole"
