"""Pins weights for the actors to evaluate, as often as the run can afford."""

import logging
import time

from apex_mesh.common.base.process import Timer
from apex_mesh.common.base.settings import EvaluationSettings
from apex_mesh.common.protocol.broker import Broker
from apex_mesh.common.protocol.evaluation import OPENED, collect_score
from apex_mesh.common.protocol.messages import Score, Weights
from apex_mesh.common.protocol.status import Status
from apex_mesh.common.protocol.wire import BadMessage
from apex_mesh.learner.job import Job
from apex_mesh.learner.lease import Lease

log = logging.getLogger(__name__)
FREE_SECONDS = 10
"""A first evaluation of about this length need not wait for its share of the time."""
PROMISING_SHARE = 0.5
"""Evaluation's share while the training returns meet the target, since a pass ends the run."""


def evaluation_steps(status: Status, settings: EvaluationSettings) -> float:
    """What one is likely to take, judged by the training episodes."""
    return settings.episodes * min(settings.max_steps, status.env_steps / max(1, status.episodes))


def first_is_affordable(status: Status, settings: EvaluationSettings) -> bool:
    """With slow or endless episodes, scoring untrained weights could take most of a run."""
    speed = max((a.steps_per_second / max(0.01, 1 - a.waiting) for a in status.fleet), default=0)
    seconds = FREE_SECONDS + status.train_seconds * settings.share
    return settings.share == 1 or evaluation_steps(status, settings) <= speed * seconds


class Evaluations:
    """Owns the open evaluation and the budget for the next. The periodic tasks call it."""

    def __init__(self, job: Job, broker: Broker, lease: Lease, first: Weights) -> None:
        self._broker, self._lease = broker, lease
        self._settings = job.config.evaluation
        self._is_affordable = self._has_steps if job.config.env.isolate else self._has_time
        self._pinned: Weights | None = None
        self._polls = Timer(0.02)
        self._next_update, self._next_time = first.updates + self._settings.every, 0.0
        self._spare_steps, self._steps_seen = 0.0, first.env_steps
        self.latest: Score | None = None

    def step(
        self, candidate: Weights, status: Status | None, promising: bool
    ) -> tuple[Weights, Score] | None:
        """Returns any weights whose score has just come in. `status` is the latest report."""
        share = max(self._settings.share, PROMISING_SHARE * promising)
        self._spare_steps += share * (candidate.env_steps - self._steps_seen)
        self._steps_seen = candidate.env_steps
        if self._pinned is not None:
            return self._collect(self._pinned) if self._polls.due() else None
        if candidate.updates >= self._next_update and self._is_affordable(status):
            self._pinned = candidate
            self._lease.write(
                {"evaluation": candidate.encode(), "evaluation:version": candidate.version}
            )
        return None

    def _has_time(self, status: Status | None) -> bool:
        """For cheap envs, where an evaluation takes an actor away from training."""
        if self.latest is None and status and status.fleet:
            return first_is_affordable(status, self._settings)
        return time.monotonic() >= self._next_time

    def _has_steps(self, status: Status | None) -> bool:
        """For envs in workers, where it takes some of the copies."""
        if self._settings.share == 1 or status is None:
            return self._settings.share == 1
        # Where no episode ends, nothing else could give the run a score.
        only_score = self.latest is None and not status.episodes
        budget = status.env_steps if only_score else self._spare_steps
        return 0 < evaluation_steps(status, self._settings) <= budget

    def _collect(self, pinned: Weights) -> tuple[Weights, Score] | None:
        score = None
        try:
            if not (score := collect_score(self._broker, pinned.version, self._settings.episodes)):
                return None
        except BadMessage as error:
            log.warning("Refused an evaluation's score: %s.", error)
        self._pinned = None
        self._lease.write(dict.fromkeys(OPENED, ""))
        if score is None:
            return None
        self.latest, self._next_update = score, pinned.updates + self._settings.every
        self._next_time = time.monotonic() + score.seconds * (1 / self._settings.share - 1)
        self._spare_steps -= sum(score.steps)
        return pinned, score
