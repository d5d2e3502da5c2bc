"""What the learner hands to actors: the run's specification, and versions of the weights."""

from typing import NamedTuple

from apex_mesh.common.protocol.broker import Broker
from apex_mesh.common.protocol.messages import Weights
from apex_mesh.common.protocol.status import Counters, Status
from apex_mesh.common.protocol.weights import require_finite
from apex_mesh.learner.cuda import Download
from apex_mesh.learner.job import Job
from apex_mesh.learner.lease import Lease, Values
from apex_mesh.learner.publishing.evaluations import Evaluations


class PolicyCopy(NamedTuple):
    """The policy after some updates, which may still be on its way from the device."""

    counters: Counters
    state: Download


class Publisher:
    """Owns the published weights and their evaluation.

    The training thread calls `offer`, which waits for nothing. `step` is a periodic task.
    """

    def __init__(self, job: Job, broker: Broker, lease: Lease, counters: Counters) -> None:
        self._job, self._lease, self._counters = job, lease, counters
        self._next_update = counters.updates + job.config.learner.publish_every
        self._offered: PolicyCopy | None = None
        self.evaluations = Evaluations(job, broker, lease, self.weights(self.copy(counters)))

    def opening(self) -> Values:
        """All that actors need to begin, and the removal of an earlier learner's leftovers."""
        return {
            "plan": self._job.spec.encode(),
            "plan:id": self._job.spec.id,
            **_params(self.weights(self.copy(self._counters))),
            "evaluation:version": "",
            "evaluation:score": "",
            "status": "",
        }

    def offer(self) -> None:
        """Copy the policy if that is due, and the copy before it has been published."""
        if self._counters.updates >= self._next_update and self._offered is None:
            self._offered = self.copy(self._counters)
            self._next_update = self._counters.updates + self._job.config.learner.publish_every

    def step(self, status: Status | None) -> bool:
        """Returns whether a score has come in. `status` is the latest report."""
        if self._offered is not None:
            self.evaluations.consider(self.publish(self._offered))
            self._offered = None
        return self.evaluations.step(status)

    def finish(self) -> None:
        """Let the last updates count for the saved policy. No other thread may be stepping."""
        self.evaluations.consider(self.weights(self.copy(self._counters)))
        self.evaluations.save_if_unscored()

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
        weights = self.weights(copy)
        self._lease.write(_params(weights))
        return weights


def _params(weights: Weights) -> Values:
    return {"params": weights.encode(), "params:version": weights.version}
