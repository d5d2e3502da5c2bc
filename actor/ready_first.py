"""Slow envs, each in a worker. Whichever copies are ready get their actions in one batch."""

import logging
from collections.abc import Callable
from typing import Any

import numpy as np

from apex_mesh.actor.allowance import Allowance
from apex_mesh.actor.collector import Collector
from apex_mesh.actor.episode_evaluator import EpisodeEvaluator
from apex_mesh.common.base.process import Timer
from apex_mesh.common.base.settings import Config
from apex_mesh.common.envs.failures import EnvFailure
from apex_mesh.common.envs.pool import WorkerPool
from apex_mesh.common.envs.restarts import MOST_REPEATS, Restarts
from apex_mesh.common.protocol.broker import Broker, Signals
from apex_mesh.common.protocol.wire import Array, Arrays, rows_where
from apex_mesh.common.rl.agent import Agent

log = logging.getLogger(__name__)
WAIT_SECONDS = 0.05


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
        restarts: Restarts,
    ) -> None:
        self._config, self._rng, self.size = config, rng, config.actor.envs
        self._allowance = allowance
        hung_seconds = config.actor.hung_seconds
        self._pool = pool = WorkerPool(config.env, agent.task, self.size, restarts, hung_seconds)
        self.collector = Collector(agent, pool, rng)
        self._evaluator = EpisodeEvaluator(broker, actor, agent, pool, rng)
        self._hung: frozenset[int] = frozenset()
        self._complaints = Timer(600.0, due_now=True)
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
        for copy, failure in failed.items():
            self._start_again(copy, failure)
        self._notice_hangs()
        if (borrowed := self._evaluator.borrowed[copies]).any():
            for copy in self._evaluator.play(copies[borrowed], rows_where(step, borrowed)):
                self._find_work(copy)
            copies, step = copies[~borrowed], rows_where(step, ~borrowed)
        if len(copies):
            self._train(copies, step)
        return len(copies)

    def evaluate(self, signals: Signals, check_stop: Callable[[], object]) -> None:
        self._evaluator.follow(signals.evaluation, self._allowance.closing)

    def beat(self) -> bool:
        return bool(self._hung)

    def close(self) -> None:
        self._pool.close()

    def _train(self, copies: Array, step: Arrays) -> None:
        actions = self.collector.act(copies, step)
        steps = self._pool.episode_steps[copies]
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

    def _start_again(self, copy: int, failure: EnvFailure) -> None:
        restarts = self._pool.restarts
        restarts.give_up_on(range(self.size), failure)
        if restarts.repeats(copy) > MOST_REPEATS and self._complaints.due():
            log.warning("A copy keeps failing. If only so many can run at once, lower --envs.")
        self._evaluator.give_back(copy)
        self.collector.pause(copy)
        self._start_training(copy)

    def _notice_hangs(self) -> None:
        for copy in self._pool.overdue - self._hung:
            self._evaluator.release(copy)
            if self._complaints.due():
                log.warning("A copy of the env takes far longer than usual. The others go on.")
        self._hung = self._pool.overdue
