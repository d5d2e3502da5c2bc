"""The learner's work besides updates: publishing, evaluation, reports and checkpoints.

Only `offer` must run between two updates, and it waits for nothing. `step` may have a thread.
"""

from typing import NamedTuple

from apex_mesh.common.process import Timer
from apex_mesh.common.status import Counters
from apex_mesh.common.weights import require_finite
from apex_mesh.common.wire import Arrays
from apex_mesh.learner.checkpoints import Checkpoint, save_checkpoint
from apex_mesh.learner.cuda import Download, generator
from apex_mesh.learner.evaluations import Evaluations
from apex_mesh.learner.job import Job
from apex_mesh.learner.publisher import Publisher, Snapshot
from apex_mesh.learner.reporter import Reporter


class _Progress(NamedTuple):
    agent: Download
    random: Arrays
    policy: Snapshot


class Steward:
    def __init__(
        self,
        job: Job,
        counters: Counters,
        publisher: Publisher,
        evaluations: Evaluations,
        reporter: Reporter,
    ) -> None:
        self._job, self._counters, self._settings = job, counters, job.config.learner
        self._publisher, self._evaluations, self._reporter = publisher, evaluations, reporter
        self._checkpoints = Timer(self._settings.checkpoint_seconds)
        self._next_publication = counters.updates + self._settings.publish_every
        self._to_publish: Snapshot | None = None
        self._to_save: _Progress | None = None

    def offer(self) -> None:
        """Copy what is due, once the copy before it has been dealt with."""
        updates = self._counters.updates
        if updates >= self._next_publication and self._to_publish is None:
            self._to_publish = self._publisher.snapshot(self._counters)
            self._next_publication = updates + self._settings.publish_every
        if self._to_save is None and self._checkpoints.due():
            self._to_save = self._progress()

    def step(self) -> None:
        if self._to_publish is not None:
            self._evaluations.consider(self._publisher.publish(self._to_publish))
            self._to_publish = None
        self._reporter.step(scored=self._evaluations.step())
        if self._to_save is not None:
            self._write(self._to_save)
            self._reporter.summarise("running")
            self._to_save = None

    def save(self) -> None:
        """Write a checkpoint now. No other thread may be stepping."""
        self._write(self._progress())

    def _progress(self) -> _Progress:
        agent = self._job.agent
        random = {agent.device.type: generator(agent.device).get_state().numpy()}
        policy = self._publisher.snapshot(self._counters)
        return _Progress(Download(agent.state_dict()), random, policy)

    def _write(self, progress: _Progress) -> None:
        state, counters = require_finite(progress.agent.arrays()), progress.policy.counters
        checkpoint = Checkpoint(counters=counters, agent=state, random=progress.random)
        save_checkpoint(self._job.folder, checkpoint, self._settings.checkpoints_kept)
        self._evaluations.save_if_unscored(self._publisher.weights(progress.policy))
