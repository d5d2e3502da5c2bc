"""What the learner hands to actors: the run's specification, and versions of the weights."""

from collections.abc import Callable
from typing import NamedTuple

from apex_mesh.common.protocol.broker import Broker
from apex_mesh.common.protocol.evaluation import OPENED
from apex_mesh.common.protocol.messages import Weights
from apex_mesh.common.protocol.status import Counters, Status
from apex_mesh.common.protocol.transfers import UPLOAD_BYTES_PER_SECOND, TransferBudget
from apex_mesh.common.protocol.weights import require_finite
from apex_mesh.learner.cuda import Download
from apex_mesh.learner.intake import Intake
from apex_mesh.learner.job import Job
from apex_mesh.learner.lease import Lease, Values
from apex_mesh.learner.publishing.averaging import WeightAverage
from apex_mesh.learner.publishing.candidates import Candidate
from apex_mesh.learner.publishing.evaluations import Evaluations
from apex_mesh.learner.publishing.judge import Judge
from apex_mesh.learner.publishing.selection import Selection


class PolicyCopy(NamedTuple):
    """The policy after some updates, which may still be on its way from the device."""

    counters: Counters
    state: Download


class Publisher:
    """Owns the published weights, their average, its evaluations and the saved policy.

    The training thread calls `offer`, which waits for nothing. `step` is a periodic task.
    """

    def __init__(
        self, job: Job, broker: Broker, lease: Lease, counters: Counters, intake: Intake
    ) -> None:
        self._job, self._lease, self._counters, self._intake = job, lease, counters, intake
        self._next_update = counters.updates + job.config.learner.publish_every
        self._offered: PolicyCopy | None = None
        first = self.weights(self.copy(counters))
        if job.folder.final.exists():  # a checkpoint holds the raw weights, and not their average
            final = job.folder.policy("final")
            if final.updates == counters.updates > 0:
                first = first.model_copy(update={"state_dict": final.state_dict})
        settings = job.config.evaluation
        self._average = WeightAverage(settings.average, first, settings.average_share)
        self.evaluations, self.selection = Evaluations(job, broker, lease, first), Selection(job)
        self.judge = Judge(job, self.evaluations, self.selection, counters.updates)
        self._next_save, self._uploads = 0.0, TransferBudget(broker)
        self._unsent: Weights | None = None

    def opening(self) -> Values:
        """All that actors need to begin, and the removal of an earlier learner's leftovers."""
        return {
            "plan": self._job.spec.encode(),
            "plan:id": self._job.spec.id,
            **params(self._average.weights),
            **dict.fromkeys(OPENED, ""),
            "status": "",
            "closing": "",
        }

    def offer(self) -> None:
        """Copy the policy if that is due, and the copy before it has been published."""
        if self._counters.updates >= self._next_update and self._offered is None:
            self._offered = self.copy(self._counters)
            self._next_update = self._counters.updates + self._job.config.learner.publish_every

    def step(self, status: Status | None) -> bool:
        """Returns whether a score has come in. `status` is the latest report."""
        if self._offered is not None:
            self._average.add(self.publish(self._offered))
            self._offered = None
        self._upload()
        self._take_returns()
        scored = self.judge.step(self._average.weights, status)
        # A slow run's saved policy follows the newest weights, ever more rarely as the run ages.
        seconds = self._counters.train_seconds
        if scored or (
            self._job.config.env.isolate and self._counters.updates and seconds > self._next_save
        ):
            self._next_save = seconds + min(max(1, seconds / 50), 60)
            self.save_policy()
        return scored

    def save_policy(self) -> None:
        self.selection.save(self._average.weights, list(self._intake.recent_returns))

    def save_both_policies(self) -> None:
        self.save_policy()
        newest, report = self._average.weights, self.judge.final
        final = Candidate(newest.updates, newest.state_dict, None, "evaluation", report)
        final.write(self._job, self._job.folder.final)

    def close(self, status: Status, seconds: float, wait: Callable[[], bool]) -> None:
        """Score the saved and the final weights. No other thread may be stepping."""
        self._catch_up()
        self.save_policy()
        self._lease.write({"closing": "1"})
        self.judge.close(self._average.weights, status, seconds, wait)

    def finish(self) -> None:
        """Let the last updates count for the saved policies. No other thread may be stepping."""
        self._catch_up()
        self.save_both_policies()

    def _catch_up(self) -> None:
        self._average.add(self.weights(self.copy(self._counters)))
        self._take_returns()

    def copy(self, counters: Counters) -> PolicyCopy:
        return PolicyCopy(counters.model_copy(), Download(self._job.agent.policy.state_dict()))

    def weights(self, copy: PolicyCopy) -> Weights:
        counters = copy.counters
        return Weights(
            plan=self._job.spec.id,
            version=f"{self._lease.id}-{counters.updates}",
            updates=counters.updates,
            env_steps=counters.env_steps,
            reward_unit=counters.reward_unit,
            passed_levels=counters.passed_levels,
            state_dict=require_finite(copy.state.arrays()),
        )

    def publish(self, copy: PolicyCopy) -> Weights:
        self._unsent = weights = self.weights(copy)
        self._upload()
        return weights

    def _upload(self) -> None:
        if self._unsent and self._uploads.rested:
            values, self._unsent = params(self._unsent), None
            with self._uploads.transferring():
                self._lease.write(values)
            if self._job.has_large_weights and self._job.spec.layout.has_replay:
                self._uploads.rest(len(values["params"]) / UPLOAD_BYTES_PER_SECOND)

    def _take_returns(self) -> None:
        if new := self._intake.new_greedy_returns:
            self.selection.note_training(
                self._average.weights, [new.popleft() for _ in range(len(new))]
            )


def params(weights: Weights) -> Values:
    return {"params": weights.encode(), "params:version": weights.version}
