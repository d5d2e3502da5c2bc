"""What the learner hands to actors: the run's specification, and versions of the weights."""

from typing import NamedTuple

from apex_mesh.common.protocol.broker import Broker
from apex_mesh.common.protocol.evaluation import JOB_KEYS
from apex_mesh.common.protocol.messages import Weights
from apex_mesh.common.protocol.status import Counters
from apex_mesh.common.protocol.transfers import UPLOAD_BYTES_PER_SECOND, TransferBudget
from apex_mesh.common.protocol.weights import require_finite
from apex_mesh.learner.cuda import Download
from apex_mesh.learner.job import Job
from apex_mesh.learner.lease import Lease, Values


class PolicyCopy(NamedTuple):
    """The policy after some updates, which may still be on its way from the device."""

    counters: Counters
    state: Download


class Publisher:
    """Owns the published weights.

    The training thread calls `offer`, which waits for nothing. `step` is a periodic task.
    """

    def __init__(self, job: Job, broker: Broker, lease: Lease, counters: Counters) -> None:
        self._job, self._lease, self._counters = job, lease, counters
        self._next_update = counters.updates + job.config.learner.publish_every
        self._offered: PolicyCopy | None = None
        self._uploads = TransferBudget(broker)
        self._unsent: Weights | None = None

    def opening(self) -> Values:
        """All that actors need to begin, and the removal of an earlier learner's leftovers."""
        return {
            "plan": self._job.spec.encode(),
            "plan:id": self._job.spec.id,
            **params(self.current()),
            **dict.fromkeys(JOB_KEYS, ""),
            "status": "",
            "closing": "",
        }

    def offer(self) -> None:
        """Copy the policy if that is due, and the copy before it has been published."""
        if self._counters.updates >= self._next_update and self._offered is None:
            self._offered = self.copy(self._counters)
            self._next_update = self._counters.updates + self._job.config.learner.publish_every

    def step(self) -> Weights | None:
        """Returns the weights that are new, if any."""
        if newest := self._offered and self.publish(self._offered):
            self._offered = None
        self._upload()
        return newest

    def current(self) -> Weights:
        """No update may be starting meanwhile."""
        return self.weights(self.copy(self._counters))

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
            reward_weights=counters.reward_weights,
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


def params(weights: Weights) -> Values:
    return {"params": weights.encode(), "params:version": weights.version}
