"""Pins weights for the actors to evaluate, as often as the run can afford."""

import logging
import time
from math import ceil

from apex_mesh.common.base.process import Timer
from apex_mesh.common.base.settings import EvaluationSettings
from apex_mesh.common.protocol.broker import Broker
from apex_mesh.common.protocol.evaluation import OPENED, collect_score
from apex_mesh.common.protocol.messages import Pinned, Score, Weights
from apex_mesh.common.protocol.status import Status
from apex_mesh.common.protocol.wire import BadMessage
from apex_mesh.learner.job import Job
from apex_mesh.learner.lease import Lease, Values

log = logging.getLogger(__name__)
FREE_SECONDS = 10
"""A first evaluation of about this length need not wait for its share of the time."""
PROMISING_SHARE = 0.5
"""Evaluation's share while the training returns meet the target, since a pass ends the run."""
LONGEST_TO_MEAN = 1.5
"""Episodes that are played side by side take as long as the longest."""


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
        self._config, self._settings = job.config, job.config.evaluation
        self.is_affordable = self._has_steps if job.config.env.isolate else self._has_time
        self._seats = job.agent.task.seats  # a run's steps count each agent's
        self.open_version: str | None = None
        self._polls, self._opened = Timer(0.02), 0
        self._rounds = 1
        self._opened_at, self._spare_steps, self._steps_seen = 0.0, 0.0, first.env_steps
        self._latest: Score | None = None

    def earn(self, env_steps: int, promising: bool) -> None:
        share = max(self._settings.share, PROMISING_SHARE * promising)
        self._spare_steps += share * (env_steps - self._steps_seen)
        self._steps_seen = env_steps

    def open(
        self, weights: Weights, fresh: bool = False, controller: bool = False, rounds: int = 1
    ) -> None:
        """It replaces one that is open. Several `rounds` are for as many actors, side by side."""
        self._opened, self._opened_at, self._rounds = self._opened + 1, time.monotonic(), rounds
        self.open_version = version = f"{weights.version}-{self._opened}"
        own = {"version": version, "fresh": fresh, "controller": controller}
        pinned = Pinned.model_validate(dict(weights) | own)
        opened: Values = {"evaluation": pinned.encode(), "evaluation:version": version}
        if rounds > 1:
            opened["evaluation:rounds"] = str(rounds)
        self._lease.write(dict.fromkeys(OPENED, "") | opened)

    def collect(self) -> Score | None:
        """The open one's score, if it is complete. That closes it, and so does a faulty score."""
        if self.open_version is None or not self._polls.due():
            return None
        episodes = self._settings.episodes
        try:
            score = collect_score(self._broker, self.open_version, episodes, self._rounds)
        except BadMessage as error:
            log.warning("Refused an evaluation's score: %s.", error)
            self.close()
            return None
        if score:
            self.close()
            self._latest = score
            self._spare_steps -= sum(score.steps) * self._seats
        return score

    def close(self) -> None:
        self.open_version = None
        self._lease.write(dict.fromkeys(OPENED, ""))

    def expected_seconds(self, status: Status) -> float:
        """Of one that has all the copies to itself."""
        latest = self._latest
        if not self._config.env.isolate:
            return latest.seconds / len(latest.returns) * self._settings.episodes if latest else 0.0
        copies = max(1, sum(len(actor.exploration) for actor in status.fleet))
        each = copies * status.train_seconds / max(1, status.episodes)
        each = latest.seconds / len(latest.returns) if latest else each
        return LONGEST_TO_MEAN * each * ceil(self._settings.episodes / copies)

    def _has_time(self, status: Status | None) -> bool:
        """For cheap envs, where an evaluation takes an actor away from training."""
        fleet = status.fleet if status else []
        if self._latest is None:
            return not (status and fleet) or first_is_affordable(status, self._settings)
        actor_seconds = max(1, len(fleet)) * (time.monotonic() - self._opened_at)
        return self._latest.seconds <= self._settings.share * actor_seconds

    def _has_steps(self, status: Status | None) -> bool:
        """For envs in workers, where it takes some of the copies."""
        if self._settings.share == 1 or status is None:
            return self._settings.share == 1
        # Where no episode ends, nothing else could give the run a score.
        only_score = self._latest is None and not status.episodes
        budget = status.env_steps if only_score else self._spare_steps
        return 0 < evaluation_steps(status, self._settings) <= budget
