"""The learning loop."""

import time
from contextlib import ExitStack, suppress

import tomli_w

from apex_mesh.common.base.errors import RunError
from apex_mesh.common.base.process import Stop, Stopped, background
from apex_mesh.common.protocol.broker import LEASE_SECONDS, Broker
from apex_mesh.common.protocol.status import State, Status
from apex_mesh.common.runs.folder import write_atomically
from apex_mesh.learner import cuda
from apex_mesh.learner.intake import Intake
from apex_mesh.learner.job import Job
from apex_mesh.learner.lease import Lease
from apex_mesh.learner.publishing.publisher import Publisher
from apex_mesh.learner.reporting.reporter import Reporter
from apex_mesh.learner.reporting.status import Monitor
from apex_mesh.learner.saving.checkpoints import restore
from apex_mesh.learner.saving.saver import Saver
from apex_mesh.learner.training.trainer import Trainer


class Learner:
    """Owns the five parts, their threads, the lease and the counter `train_seconds`.

    The thread that calls `run` is the training thread, and it alone writes `counters`.
    """

    def __init__(self, job: Job, broker: Broker, stop: Stop) -> None:
        self._job, self._broker, self._stop, self.lease = job, broker, stop, Lease(broker)
        cuda.set_up(job.device)
        self.agent = job.agent.to(job.device)
        self.agent.start_learning()
        counters, serials = restore(self.agent, job.folder)
        self.counters = counters
        self._clock_origin: float | None = None

        self.intake = Intake(job, broker, counters, serials)
        self.trainer = Trainer(job, self.intake.store, counters)
        self.publisher = Publisher(job, broker, self.lease, counters, self.intake)
        self.saver = Saver(job, counters, self.intake.store, serials)
        monitor = Monitor(job, counters, self.intake, self.trainer, self.publisher)
        self.reporter = Reporter(job, broker, self.lease, monitor)

    def run(self) -> Status:
        """Train until a stop condition holds or the process is signalled."""
        self.open()
        state: State = "failed"
        try:
            with self._threads():
                while not (self._stop.requested or self.finished()):
                    self.step()
                self.trainer.finish()
                self.reporter.look_at_fleet()
            self._save_progress()
            state = "finished" if self.finished() else "suspended"
        except Exception:
            with suppress(RunError):  # the first fault is the one to report
                self._save_progress()
            raise
        finally:
            status = self._close(state)
        return status

    def step(self) -> None:
        self.intake.count()
        updated = self.trainer.step()
        if updated or self.intake.has_begun:  # a restored replay needs no arrival
            self._tick()
        self.publisher.offer()
        self.saver.offer()
        if not self._job.prefetch:
            self._periodic_tasks()

    def _periodic_tasks(self) -> None:
        """With prefetching they have a thread, so that the device never waits for them."""
        self.reporter.step(scored=self.publisher.step(self.reporter.latest))
        if self.saver.step():
            self.publisher.save_policy()
            self.reporter.summarise("running")

    def open(self) -> None:
        values, job = self.publisher.opening(), self._job
        if not (self.counters.env_steps and self._broker.signals().plan == job.spec.id):
            values["experience"] = ""  # what waits there is some other run's
        self.lease.acquire(values, self._stop)
        write_atomically(job.folder.config, tomli_w.dumps(job.config.to_tables()).encode())
        self.reporter.open(self.counters)
        self.intake.store.stats()  # builds the replay while the actors start, before any thread

    def finished(self) -> bool:
        limits, counters = self._job.config.stop, self.counters
        return self.publisher.selection.reached_target or any(
            limit is not None and value >= limit
            for value, limit in (
                (counters.train_seconds, limits.max_seconds),
                (counters.env_steps, limits.max_steps),
                (counters.episodes, limits.max_episodes),
                (counters.updates, limits.max_updates),
            )
        )

    def save(self) -> None:
        """Save now. No other thread may be running the periodic tasks."""
        self.saver.save()
        self.publisher.finish()

    def _tick(self) -> None:
        if self._clock_origin is None:
            self._clock_origin = time.monotonic() - self.counters.train_seconds
        self.counters.train_seconds = time.monotonic() - self._clock_origin

    def _threads(self) -> ExitStack:
        repeated = [(self.lease.renew, LEASE_SECONDS / 5), (self.intake.drain.step, 0.0)]
        if count := self._job.prefetch:
            repeated += [(self._periodic_tasks, 0.005), *[(self.trainer.loader.step, 0.0)] * count]
        threads = ExitStack()
        for step, pause in repeated:
            threads.enter_context(background(step, self._stop, pause))
        return threads

    def _save_progress(self) -> None:
        """A run that never got going leaves its folder free for another try with other settings."""
        self.intake.count()
        if self.counters.env_steps:
            self.save()

    def _close(self, state: State) -> Status:
        status, values = self.reporter.close(state)
        values["evaluation:version"] = ""
        if state == "finished":
            values |= {"finished": self.lease.id, "experience": ""}
        with suppress(Stopped):  # Redis is away, and the lease will lapse by itself
            self.lease.release(values)
        return status
