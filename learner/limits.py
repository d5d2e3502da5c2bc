"""A run's limits: whether one is reached, what actors may still spend, and time for last scores."""

from math import ceil

from apex_mesh.common.base.tables import read_toml
from apex_mesh.common.protocol.status import Counters, Status
from apex_mesh.learner.job import Job
from apex_mesh.learner.lease import Lease, Values

STALLED_REPORTS = 4
"""More than an actor's last message and its next heartbeat take to show in a status. Seconds would
also pass while the learner itself stalls."""
GRACE_SECONDS, CLOSING_SECONDS = 3.0, 30.0
"""What the last scores may overrun a time limit by, and what they may take without one."""
PROOF_SHARE, PROOF_OVERTIME = 1.0, 10
"""With a baseline they may take as long as the training, which is lost without them."""


class Limits:
    """Owns the allowance in Redis, and the time held back. `follow` is a periodic task."""

    def __init__(self, job: Job, lease: Lease, counters: Counters) -> None:
        self._job, self._stop, self._lease, self._counters = job, job.config.stop, lease, counters
        self._held_back = 0.0
        self._share = max(job.config.evaluation.share, PROOF_SHARE * bool(job.agent.task.baseline))
        self._stalled_reports, self._progress = 0, (0, 0)

    def reached(self) -> bool:
        stop, counters = self._stop, self._counters
        return any(
            limit is not None and value >= limit
            for value, limit in (
                (counters.train_seconds + self._held_back, stop.max_seconds),
                (counters.env_steps, stop.max_steps),
                (counters.episodes, stop.max_episodes),
                (counters.updates, stop.max_updates),
            )
        )

    def were_met_by(self, summary: Status) -> bool:
        """Whether a finished run has nothing left to do under these limits."""
        target, score = self._stop.target_return, summary.best_return
        at_target = target is not None and score is not None and score >= target
        at_target &= summary.reached_target
        before = read_toml(self._job.folder.config).get("stop")
        return at_target or self.reached() or before == self._stop.model_dump(exclude_none=True)

    def allowance(self) -> Values:
        """A gradient needs whole segments, so its actors get none, and overshoot a little."""

        def left(limit: int | None, used: int, each: int = 1) -> str:
            exact = not self._job.spec.layout.gradients
            return str(ceil(max(0, limit - used) / each)) if limit and exact else ""

        agents = self._job.agent.task.seats  # actors count the steps of whole copies
        return {
            "allowance:steps": left(self._stop.max_steps, self._counters.env_steps, agents),
            "allowance:episodes": left(self._stop.max_episodes, self._counters.episodes),
        }

    def follow(self, status: Status, usual_need: float, least_need: float) -> None:
        """Hold back time for the last scores, and grant again what a dead or hung copy drew."""
        most = min(0.5, self._share) * (self._stop.max_seconds or 0)
        fits = (least_need if self._job.agent.task.baseline else usual_need) <= most
        self._held_back = min(usual_need, most) if fits and usual_need > GRACE_SECONDS else 0
        progress, self._stalled_reports = (
            (status.env_steps, status.episodes),
            self._stalled_reports + 1,
        )
        at_rest = status.fleet and all(actor.idle for actor in status.fleet)
        if not at_rest or status.queue_length or progress != self._progress:
            self._stalled_reports, self._progress = 0, progress
        elif self._stalled_reports >= STALLED_REPORTS:
            self._stalled_reports = 0
            self._lease.write(self.allowance())

    def overtime(self) -> float:
        """What the last scores may take besides, where the run would otherwise be for nothing."""
        free = self._job.agent.task.baseline and self._stop.max_seconds is None
        return PROOF_OVERTIME * self.closing_seconds() if free else 0

    def closing_seconds(self) -> float:
        spent = self._counters.train_seconds
        seconds = max(CLOSING_SECONDS, self._share * spent, self._held_back + GRACE_SECONDS)
        if self._stop.max_seconds is None:
            return seconds
        return min(seconds, max(0, self._stop.max_seconds - spent) + GRACE_SECONDS)
