"""The learning loop."""

import logging
import time
from contextlib import suppress

import tomli_w
import torch

from apex_mesh.common.broker import LEASE_SECONDS, Broker
from apex_mesh.common.errors import RunError
from apex_mesh.common.folder import write_atomically
from apex_mesh.common.process import Stop, Stopped, Timer, background
from apex_mesh.common.status import Counters, State, Status
from apex_mesh.common.weights import to_arrays, to_tensors
from apex_mesh.learner.checkpoints import Checkpoint, load_checkpoint, save_checkpoint
from apex_mesh.learner.evaluations import Evaluations
from apex_mesh.learner.job import Job
from apex_mesh.learner.lease import Lease, Values
from apex_mesh.learner.metrics import Metrics
from apex_mesh.learner.publisher import Publisher
from apex_mesh.learner.reporter import Reporter
from apex_mesh.replay.drain import Drain
from apex_mesh.replay.paced import PacedReplay

log = logging.getLogger(__name__)


class Learner:
    def __init__(self, job: Job, broker: Broker, stop: Stop) -> None:
        self._job, self._config, self._broker, self._stop = job, job.config, broker, stop
        self.agent = job.agent.to(job.device)
        self.agent.start_learning()
        self.counters = counters = Counters()
        if checkpoint := load_checkpoint(job.folder):
            self.agent.load_state_dict(to_tensors(checkpoint.agent))
            self.counters = counters = checkpoint.counters
            log.info(
                "Resuming after %d updates and %d steps.", counters.updates, counters.env_steps
            )
        self._resumed, self._earlier_seconds = checkpoint is not None, counters.train_seconds
        self.lease = lease = Lease(broker)
        self.publisher = Publisher(self.agent, lease)
        plan, seed = self.publisher.plan, job.config.run.seed + counters.updates
        self.replay = PacedReplay(plan.layout, job.config.replay, seed)
        self.drain = Drain(broker, plan, self.replay, counters)
        self._evaluations = Evaluations(job, broker, lease, self.publisher, counters.updates)
        self._metrics = Metrics(job, counters, self.replay, self.drain, self._evaluations)
        self._reporter = Reporter(job.folder, broker, lease, self._metrics)
        self._checkpoints = Timer(job.config.learner.checkpoint_seconds)

    def run(self) -> Status:
        """Train until a stop condition holds or the process is signalled."""
        self.open()
        state: State = "failed"
        try:
            renewals = background(self.lease.renew, self._stop, LEASE_SECONDS / 5)
            with renewals, background(self.drain.step, self._stop):
                while not (self._stop.requested or self.finished()):
                    self.step()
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
        values = self.publisher.opening(self.counters.updates)
        if not (self._resumed and self._broker.signals().plan == self.publisher.plan.id):
            values["experience"] = ""  # what waits there is some other run's
        self.lease.acquire(values, self._stop)
        write_atomically(self._job.folder.config, tomli_w.dumps(self._config.to_tables()).encode())

    def step(self) -> None:
        started = time.monotonic()
        ready = self.replay.wait_for_batch(0.01)
        self._metrics.waited += time.monotonic() - started
        if ready:
            self._update()
        scored = self._evaluations.step(self.counters.updates)
        if (start := self.drain.first_arrival) is not None:
            self.counters.train_seconds = self._earlier_seconds + time.monotonic() - start
        self._reporter.step(scored)
        if self._checkpoints.due():
            self.save()
            self._reporter.summarise("running")

    def _update(self) -> None:
        counters, device = self.counters, self._job.device
        sample = self.replay.sample(counters.updates)
        arrays = self.agent.assemble(sample.rows, sample.windows)
        batch = {name: torch.from_numpy(array).to(device) for name, array in arrays.items()}
        lesson = self.agent.learn(batch, torch.from_numpy(sample.weights).to(device))
        priorities = lesson.priorities.cpu().numpy()
        counters.rejected_priorities += self.replay.update_priorities(sample.keys, priorities)
        counters.updates += 1
        self._metrics.record(lesson.metrics)
        if counters.updates % self._config.learner.publish_every == 0:
            self._evaluations.average.add(self.publisher.publish(counters.updates))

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

    def save(self) -> None:
        checkpoint = Checkpoint(counters=self.counters, agent=to_arrays(self.agent.state_dict()))
        save_checkpoint(self._job.folder, checkpoint, self._config.learner.checkpoints_kept)
        self._evaluations.save_if_unscored(self.counters.updates)

    def _save_progress(self) -> None:
        """A run that never got going leaves its folder free for another try with other settings."""
        if self.counters.env_steps:
            self.save()

    def _close(self, state: State) -> Status:
        status = self._reporter.summarise(state)
        values: Values = {"status": status.model_dump_json(), "evaluation:version": ""}
        if state == "finished":
            values |= {"finished": self.lease.id, "experience": ""}
        with suppress(Stopped):  # Redis is away, and the lease will lapse by itself
            self.lease.release(values)
        return status
