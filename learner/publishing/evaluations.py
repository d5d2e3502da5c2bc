"""Pins weights for an actor to evaluate, and keeps the best of them."""

import logging
import time
from statistics import fmean

from apex_mesh.common.base.process import Timer
from apex_mesh.common.base.settings import EvaluationSettings
from apex_mesh.common.protocol.broker import Broker
from apex_mesh.common.protocol.messages import Score, Weights
from apex_mesh.common.protocol.status import Status
from apex_mesh.common.protocol.wire import BadMessage
from apex_mesh.common.runs.folder import SavedPolicy, write_atomically
from apex_mesh.learner.job import Job
from apex_mesh.learner.lease import Lease
from apex_mesh.learner.publishing.averaging import WeightAverage

log = logging.getLogger(__name__)
FREE_SECONDS = 10
"""A first evaluation of about this length need not wait for its share of the time."""


def first_is_affordable(status: Status, settings: EvaluationSettings) -> bool:
    """With slow or endless episodes, scoring untrained weights could take most of a run."""
    length = min(settings.max_steps, status.env_steps / max(1, status.episodes))
    speed = max((a.steps_per_second / max(0.01, 1 - a.waiting) for a in status.fleet), default=0)
    seconds = FREE_SECONDS + status.train_seconds * settings.share
    return settings.share == 1 or settings.episodes * length <= speed * seconds


class Evaluations:
    """Owns the averaged weights, the scores and the saved policy. The periodic tasks call it."""

    def __init__(self, job: Job, broker: Broker, lease: Lease, first: Weights) -> None:
        self._job, self._broker, self._lease = job, broker, lease
        self._settings = job.config.evaluation
        self._average = WeightAverage(self._settings.average, first)
        self._pinned: Weights | None = None
        self._polls = Timer(0.02)
        self._next_update, self._next_time = first.updates + self._settings.every, 0.0
        self.latest: Score | None = None
        self.best = job.folder.best_policy().mean_return if job.folder.best.exists() else None

    @property
    def reached_target(self) -> bool:
        target = self._job.config.stop.target_return
        return target is not None and self.best is not None and self.best >= target

    def consider(self, published: Weights) -> None:
        self._average.add(published)

    def step(self, status: Status | None) -> bool:
        """Returns whether a score has come in. `status` is the latest report."""
        scored = False
        if self._pinned is None:
            candidate = self._average.weights
            if candidate.updates >= self._next_update and self._is_time(status):
                self._pinned = candidate
                self._lease.write(
                    {"evaluation": candidate.encode(), "evaluation:version": candidate.version}
                )
        elif self._polls.due() and (blob := self._broker.get("evaluation:score")):
            try:
                self._accept(self._pinned, Score.decode(blob, max_bytes=2**24))
                scored = True
            except BadMessage as error:
                log.warning("Refused an evaluation's score: %s.", error)
            self._pinned = None
            self._lease.write({"evaluation:version": "", "evaluation:score": ""})
        return scored

    def save_if_unscored(self) -> None:
        """So that even a run too short for any evaluation leaves a policy."""
        if self.best is None:
            self._save(self._average.weights, None)

    def _is_time(self, status: Status | None) -> bool:
        if self.latest is None and status and status.fleet:
            return first_is_affordable(status, self._settings)
        return time.monotonic() >= self._next_time

    def _accept(self, pinned: Weights, score: Score) -> None:
        if score.version != pinned.version:
            raise BadMessage("it is for other weights")
        self.latest, mean_return = score, fmean(score.returns)
        if self.best is None or mean_return >= self.best:
            self._save(pinned, mean_return)
            self.best = mean_return
        self._next_update = pinned.updates + self._settings.every
        self._next_time = time.monotonic() + score.seconds * (1 / self._settings.share - 1)

    def _save(self, weights: Weights, mean_return: float | None) -> None:
        policy = SavedPolicy(
            config=self._job.config.to_tables(),
            task=self._job.agent.task.to_data(),
            updates=weights.updates,
            mean_return=mean_return,
            state_dict=weights.state_dict,
        )
        write_atomically(self._job.folder.best, policy.encode())
