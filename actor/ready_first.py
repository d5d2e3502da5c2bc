"""Slow envs, each in a worker. Whichever copies are ready get their actions in one batch."""

import logging
import time
from collections.abc import Callable
from itertools import takewhile
from typing import Any

import numpy as np

from apex_mesh.actor.allowance import Allowance
from apex_mesh.actor.collector import Collector
from apex_mesh.actor.episode_evaluator import EpisodeEvaluator
from apex_mesh.common.base.errors import RunError
from apex_mesh.common.base.process import Timer
from apex_mesh.common.base.settings import Config
from apex_mesh.common.envs.pool import WorkerPool
from apex_mesh.common.protocol.broker import Broker
from apex_mesh.common.protocol.wire import Array, Arrays, rows_where
from apex_mesh.common.rl.agent import Agent

log = logging.getLogger(__name__)
WAIT_SECONDS = 0.05
FAILURES_PER_COPY, LONG_LIFE_STEPS = 3, 1000
"""So many failures a copy end the actor, if no episode ends and none lives long meanwhile."""
FIRST_DELAY, LONGEST_DELAY = 0.05, 30.0


class ReadyFirst:
    """A `Rollout` in which a copy that resets, stalls or is replaced holds up no other.

    Evaluation borrows copies between their training episodes, while the rest go on collecting.
    """

    def __init__(
        self,
        broker: Broker,
        actor: str,
        agent: Agent[Any],
        config: Config[Any],
        rng: np.random.Generator,
        allowance: Allowance,
    ) -> None:
        self._config, self._rng, self.size = config, rng, config.actor.envs
        self._allowance = allowance
        self._pool = pool = WorkerPool(config.env, agent.task, self.size)
        self.collector = Collector(agent, pool, rng)
        self._evaluator = EpisodeEvaluator(broker, actor, agent, pool, rng)
        self._episode_steps = np.zeros(self.size, int)
        self._failures = np.zeros(self.size, int)
        """Of each copy, since it last ended an episode."""
        self._fruitless_failures = 0
        self._hung: frozenset[int] = frozenset()
        self._complaints = Timer(10.0, due_now=True)
        self._parked = np.ones(self.size, bool)
        """The copies that have nothing to do: at the start, and once the allowance has ended."""

    @property
    def idle(self) -> bool:
        training = np.flatnonzero(~(self._parked | self._evaluator.borrowed)).tolist()
        return self._allowance.refused and self._hung.issuperset(training)

    def step(self) -> int:
        for copy in np.flatnonzero(self._parked).tolist():
            self._find_work(copy)
        copies, step, failed = self._pool.ready(WAIT_SECONDS)
        if step["last"].any():
            self._failures[copies[step["last"]]] = self._fruitless_failures = 0
        for copy, error in failed.items():
            self._replace(copy, error)
        self._notice_hangs()
        if (borrowed := self._evaluator.borrowed[copies]).any():
            for copy in self._evaluator.play(copies[borrowed], rows_where(step, borrowed)):
                self._find_work(copy)
            copies, step = copies[~borrowed], rows_where(step, ~borrowed)
        if len(copies):
            self._train(copies, step)
        return len(copies)

    def evaluate(self, version: str | None, check_stop: Callable[[], object]) -> None:
        self._evaluator.follow(version, self._allowance.closing)

    def beat(self) -> bool:
        return bool(self._hung)

    def close(self) -> None:
        self._pool.close()

    def _train(self, copies: Array, step: Arrays) -> None:
        actions = self.collector.act(copies, step)
        self._episode_steps[copies] = steps = (self._episode_steps[copies] + 1) * ~step["first"]
        # An episode that may never end is cut short for an evaluation.
        may_lend = step["last"] | (steps >= self._config.evaluation.max_steps)
        stays = np.ones(len(copies), bool)
        for place in np.flatnonzero(may_lend).tolist():
            if self._evaluator.borrow(copy := int(copies[place])):
                self.collector.pause(copy)
                stays[place] = False
        if not self._allowance.unlimited:
            for place in np.flatnonzero(stays)[~self._allowance.permit(step["last"][stays])]:
                self.collector.pause(copy := int(copies[place]))
                stays[place], self._parked[copy] = False, True
        self._pool.step(copies[stays], actions[stays])

    def _find_work(self, copy: int) -> None:
        self._parked[copy] = False
        if not self._evaluator.borrow(copy):
            self._start_training(copy)

    def _start_training(self, copy: int) -> None:
        self._parked[copy] = not self._allowance.permit(np.ones(1, bool))[0]
        if self._parked[copy]:
            return
        if self.collector.level_sampler:
            self.collector.level_sampler.draw([copy])
        self._pool.reset(copy, int(self._rng.integers(2**30)))

    def _replace(self, copy: int, error: RunError) -> None:
        if self._episode_steps[copy] >= LONG_LIFE_STEPS:
            self._failures[copy] = self._fruitless_failures = 0
        self._fruitless_failures += 1
        if self._fruitless_failures > FAILURES_PER_COPY * self.size:
            raise error
        if self._complaints.due():
            log.warning(
                "Replacing a copy of the env. If only so many can run at once, lower --envs. %s",
                error.message,
            )
        self._evaluator.give_back(copy)
        self.collector.pause(copy)
        self._pool.replace(copy, min(FIRST_DELAY * 2.0 ** self._failures[copy], LONGEST_DELAY))
        self._failures[copy] += 1
        self._episode_steps[copy] = 0
        self._start_training(copy)

    def _notice_hangs(self) -> None:
        limit, asked_at = self._config.actor.hung_seconds, self._pool.asked_at
        cutoff = time.monotonic() - limit
        hung = frozenset(takewhile(lambda copy: asked_at[copy] < cutoff, asked_at))
        for copy in hung - self._hung:
            self._evaluator.release(copy)
            log.warning(
                "The env in process %d has not answered for %g s (actor.hung_seconds).",
                *(self._pool.process_id(copy), limit),
            )
        self._hung = hung
