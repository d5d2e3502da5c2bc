"""An actor's part in the job that the learner has opened."""

import logging
from collections import deque
from collections.abc import Iterator
from copy import deepcopy
from multiprocessing.connection import wait
from typing import Any

import numpy as np

from apex_mesh.common.base.settings import Config
from apex_mesh.common.envs.batch import Rule
from apex_mesh.common.envs.controller import UsersRule
from apex_mesh.common.episodes.play import WAIT_SECONDS, play, scoring_pool
from apex_mesh.common.episodes.rules import Dithered
from apex_mesh.common.protocol.broker import Broker, Signals
from apex_mesh.common.protocol.evaluation import claim_seeds, report_episodes
from apex_mesh.common.protocol.messages import Episode, EvaluationJob
from apex_mesh.common.protocol.wire import Array, BadMessage
from apex_mesh.common.rl.agent import Agent
from apex_mesh.common.runs.sizing import scoring_copies
from apex_mesh.common.runs.spec import load_published
from apex_mesh.common.spaces.input_range import InputRange
from apex_mesh.common.workers.pool import Pool

log = logging.getLogger(__name__)


class Evaluator:
    """Owns a second agent, the scoring pool and the claimed seeds. The acting thread calls it.

    Copies that have a worker each are borrowed from training, between its episodes. Others are
    cheap, so scoring has its own, which are made when they are first needed.
    """

    def __init__(
        self, broker: Broker, actor: str, agent: Agent[Any], config: Config[Any], training: Pool
    ) -> None:
        self._broker, self._actor, self._agent = broker, actor, deepcopy(agent)
        self._config, self._training, self.borrows = config, training, bool(config.env.isolate)
        self.pool: Pool | None = None
        if self.borrows:
            env, task, size = config.evaluation_env, agent.task, training.size
            self.pool = Pool(env, task, size, training.timeouts, scoring=True)
        self._version: str | None = None
        self._job: EvaluationJob | None = None
        self._rounds: Iterator[list[Episode]] | None = None
        self._seeds, self._claimed, self._most, self._unclaimed = deque[int](), 0, 0, False

    @property
    def busy(self) -> bool:
        return self._claimed > 0

    def goes_first(self, learner_starves: bool) -> bool:
        """Whether cheap copies stop training meanwhile."""
        return not self.borrows and (not learner_starves or bool(self._job and self._job.urgent))

    def follow(self, signals: Signals, resting: Array) -> None:
        """`resting` copies are in no training episode. Once the run is closing, it needs none."""
        if signals.evaluation != self._version:
            self._seeds.clear()
            self._version, self._job, self._rounds, self._claimed = (
                signals.evaluation,
                None,
                None,
                0,
            )
            self._job = self._load() if signals.evaluation else None
        self._most = most = scoring_copies(self._config, self._training.size)
        if self.borrows and not (signals.closing or (self._job and self._job.urgent)):
            self._most = min(self._config.evaluation.envs, max(1, most // 2))
        self._unclaimed = self._job is not None  # a dead actor's seeds may have come free
        self._carry_on()
        held = [copy for copy in np.flatnonzero(resting).tolist() if copy in self._training.copies]
        self.borrow(np.array(held, int), np.ones(len(held), bool))

    def borrow(self, copies: Array, last: Array) -> list[int]:
        """Takes training copies whose episodes have ended, or would outlast the job's own."""
        if not (self.borrows and self._unclaimed and self._job and self.pool):
            return []
        outlast = self._training.episode_steps[copies] >= self._job.cut_at
        offered: list[int] = copies[last | (outlast & (copies < self._most))].tolist()
        taken = offered[: self._claim(min(len(offered), self._most - self._claimed))]
        for copy in taken:
            self._training.hand_over(copy, self.pool)
        return taken

    def step(self, beside: list[Pool]) -> None:
        """It waits for a moment, unless its own pool or one `beside` it has an answer."""
        assert self._job
        if self._rounds is None:
            self.pool = self.pool or scoring_pool(self._config, self._agent.task, self._most)
            self.pool.restarts.shown = self._training.restarts.shown
            player = self._rule() if self._job.controller else self._agent
            seconds = 0 if self.borrows else WAIT_SECONDS
            self._rounds = play(self.pool, player, self._seeds, self._job.cut_at, wait=seconds)
        if self.borrows and not self._seeds:
            wait([self.pool, *beside], WAIT_SECONDS)  # type: ignore[list-item]
        if ended := next(self._rounds):
            report_episodes(self._broker, self._job, ended)
            self._claimed -= len(ended)
            self._carry_on()

    def close(self) -> None:
        if self.pool:
            self.pool.close()

    def _rule(self) -> Rule:
        if name := self._config.run.controller:
            return UsersRule(name)
        baseline = self._agent.task.baseline
        return Dithered(tuple((baseline and baseline.constant) or self._agent.task.values.low))

    def _carry_on(self) -> None:
        """Finds more seeds for the copies that are free, and gives back borrowed ones otherwise."""
        held = len(self.pool.copies) if self.borrows and self.pool else self._most
        self._claim(held - self._claimed)
        if not self._claimed:
            self._rounds = None
        if self.borrows and self.pool:
            free = [copy for copy in self.pool.copies if not self._claimed or self.pool.rests(copy)]
            for copy in free[len(self._seeds) :]:
                self.pool.hand_over(copy, self._training)

    def _claim(self, most: int) -> int:
        if most <= 0 or not (self._unclaimed and self._job):
            return 0
        self._seeds += (seeds := claim_seeds(self._broker, self._job, self._actor, most, self.busy))
        self._claimed, self._unclaimed = self._claimed + len(seeds), len(seeds) == most
        return len(seeds)

    def _load(self) -> EvaluationJob | None:
        try:
            job = load_published(self._agent, EvaluationJob, self._broker.get("evaluation") or b"")
        except BadMessage as error:
            log.warning("Refused the weights to evaluate: %s.", error)
            return None
        self._agent.input_range = InputRange.from_data(job.input_range)
        return job
