"""The learner's work besides updates: publishing, evaluation, reports and checkpoints.

Only `offer` must run between two updates, and it waits for nothing. `step` may have a thread.
"""

from concurrent.futures import Future
from typing import NamedTuple

from apex_mesh.common.base.process import Timer
from apex_mesh.common.base.settings import LearnerSettings
from apex_mesh.common.protocol.status import Counters
from apex_mesh.learner.evaluations import Evaluations
from apex_mesh.learner.publisher import Publisher, Snapshot
from apex_mesh.learner.reporter import Reporter
from apex_mesh.learner.saver import Saver


class _Save(NamedTuple):
    writing: Future[None]
    policy: Snapshot


class Steward:
    def __init__(
        self,
        settings: LearnerSettings,
        counters: Counters,
        publisher: Publisher,
        evaluations: Evaluations,
        reporter: Reporter,
        saver: Saver,
    ) -> None:
        self._settings, self._counters, self._saver = settings, counters, saver
        self._publisher, self._evaluations, self._reporter = publisher, evaluations, reporter
        self._checkpoints = Timer(settings.checkpoint_seconds)
        self._next_publication = counters.updates + settings.publish_every
        self._to_publish: Snapshot | None = None
        self._saving: _Save | None = None

    def offer(self) -> None:
        """Copy what is due, once the copy before it has been dealt with."""
        updates = self._counters.updates
        if updates >= self._next_publication and self._to_publish is None:
            self._to_publish = self._publisher.snapshot(self._counters)
            self._next_publication = updates + self._settings.publish_every
        if self._saving is None and self._checkpoints.due():
            self._saving = self._start_save()

    def step(self) -> None:
        if self._to_publish is not None:
            self._evaluations.consider(self._publisher.publish(self._to_publish))
            self._to_publish = None
        self._reporter.step(scored=self._evaluations.step(self._reporter.latest))
        if self._saving is not None and self._saving.writing.done():
            self._finish(self._saving)
            self._reporter.summarise("running")
            self._saving = None

    def save(self) -> None:
        """Save now, after any save that is under way. No other thread may be stepping."""
        self._finish(self._start_save())

    def _start_save(self) -> _Save:
        policy = self._publisher.snapshot(self._counters)
        return _Save(self._saver.start(policy.counters), policy)

    def _finish(self, save: _Save) -> None:
        save.writing.result()
        self._evaluations.save_if_unscored(self._publisher.weights(save.policy))
