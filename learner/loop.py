"""The learning loop."""

import time
from contextlib import ExitStack, suppress

import tomli_w

from apex_mesh.common.base.errors import RunError
from apex_mesh.common.base.process import Stop, Stopped, background
from apex_mesh.common.envs.curriculum import CurriculumTracker
from apex_mesh.common.protocol.broker import LEASE_SECONDS, Broker
from apex_mesh.common.protocol.status import Counters, State, Status
from apex_mesh.common.runs.folder import write_atomically
from apex_mesh.learner import cuda
from apex_mesh.learner.checkpoints import restore
from apex_mesh.learner.evaluations import Evaluations
from apex_mesh.learner.feeder import BatchLoader
from apex_mesh.learner.job import Job
from apex_mesh.learner.lease import Lease
from apex_mesh.learner.metrics import Metrics
from apex_mesh.learner.publisher import Publisher
from apex_mesh.learner.reporter import Reporter
from apex_mesh.learner.saver import Saver
from apex_mesh.learner.steward import Steward
from apex_mesh.learner.updater import Updater
from apex_mesh.replay.drain import Drain
from apex_mesh.replay.gradient_queue import GradientQueue
from apex_mesh.replay.rate_limited import RateLimitedReplay
from apex_mesh.replay.snapshot import ReplaySnapshot
from apex_mesh.replay.store import Store


def _make_store(job: Job, counters: Counters) -> tuple[Store, ReplaySnapshot | None]:
    config, layout = job.config, job.agent.layout()
    if layout.gradients:
        return GradientQueue(config.learner.max_lag, counters), None
    seed = config.run.seed + counters.updates
    replay = RateLimitedReplay(layout, config.replay, seed, job.agent.batches)
    archive = ReplaySnapshot(replay, job.folder.replay) if config.replay.save else None
    if archive and counters.env_steps:
        archive.load()
    return replay, archive


class Learner:
    def __init__(self, job: Job, broker: Broker, stop: Stop) -> None:
        self._job, self._config, self._broker, self._stop = job, job.config, broker, stop
        cuda.set_up(job.device)
        self.agent = agent = job.agent.to(job.device)
        agent.start_learning()
        counters, serials = restore(agent, job.folder)
        replay, archive = _make_store(job, counters)
        self.counters, self.replay = counters, replay
        self._resumed, self._earlier_seconds = counters.env_steps > 0, counters.train_seconds
        self.lease = lease = Lease(broker)
        self.publisher = publisher = Publisher(agent, lease)
        tracker = CurriculumTracker(agent.task.levels, job.config.curriculum)
        self.drain = Drain(broker, publisher.spec, replay, counters, tracker, serials)
        self._ahead = 2 if job.prefetch else 0  # updates that the device may have before it
        self._loader = BatchLoader(agent, replay, counters, job.prefetch, held=self._ahead + 1)
        self._updater = Updater(agent)
        self._first_weights = publisher.weights(publisher.snapshot(counters))
        self._evaluations = evaluations = Evaluations(job, broker, lease, self._first_weights)
        self._metrics = Metrics(job, counters, replay, self.drain, self._loader, evaluations)
        self._reporter = Reporter(job, broker, lease, self._metrics)
        settings, saver = job.config.learner, Saver(job, serials, archive)
        self.steward = Steward(settings, counters, publisher, evaluations, self._reporter, saver)

    def run(self) -> Status:
        """Train until a stop condition holds or the process is signalled."""
        self.open()
        state: State = "failed"
        try:
            with self._threads():
                while not (self._stop.requested or self.finished()):
                    self.step()
                self._settle(leave=0)
                self._reporter.look_at_fleet()
            self._save_progress()
            state = "finished" if self.finished() else "suspended"
        except Exception:
            with suppress(RunError):  # the first fault is the one to report
                self._save_progress()
            raise
        finally:
            status = self._close(state)
        return status

    def open(self) -> None:
        values = self.publisher.opening(self._first_weights)
        if not (self._resumed and self._broker.signals().plan == self.publisher.spec.id):
            values["experience"] = ""  # what waits there is some other run's
        self.lease.acquire(values, self._stop)
        write_atomically(self._job.folder.config, tomli_w.dumps(self._config.to_tables()).encode())
        self._reporter.open(self.counters)

    def step(self) -> None:
        if buffer := self._loader.take():
            self._updater.start(buffer, self.counters.updates)
            self.counters.updates += 1
            self.drain.start_clock()  # a restored replay may need no arrival
        self._settle(leave=self._ahead if buffer else 0)
        if (start := self.drain.started) is not None:
            self.counters.train_seconds = self._earlier_seconds + time.monotonic() - start
        self.steward.offer()
        if not self._job.prefetch:
            self.steward.step()

    def finished(self) -> bool:
        limits, counters = self._config.stop, self.counters
        return self._evaluations.reached_target or any(
            limit is not None and value >= limit
            for value, limit in (
                (counters.train_seconds, limits.max_seconds),
                (counters.env_steps, limits.max_steps),
                (counters.episodes, limits.max_episodes),
                (counters.updates, limits.max_updates),
            )
        )

    def _settle(self, leave: int) -> None:
        for buffer, metrics, priorities in self._updater.outcomes(leave):
            self._loader.give_back(buffer, priorities)
            self._metrics.record(metrics)

    def _threads(self) -> ExitStack:
        repeated = [(self.lease.renew, LEASE_SECONDS / 5), (self.drain.step, 0.0)]
        if count := self._job.prefetch:
            repeated += [(self.steward.step, 0.005), *[(self._loader.step, 0.0)] * count]
        threads = ExitStack()
        for step, pause in repeated:
            threads.enter_context(background(step, self._stop, pause))
        return threads

    def _save_progress(self) -> None:
        """A run that never got going leaves its folder free for another try with other settings."""
        if self.counters.env_steps:
            self.steward.save()

    def _close(self, state: State) -> Status:
        status, values = self._reporter.close(state)
        values["evaluation:version"] = ""
        if state == "finished":
            values |= {"finished": self.lease.id, "experience": ""}
        with suppress(Stopped):  # Redis is away, and the lease will lapse by itself
            self.lease.release(values)
        return status
