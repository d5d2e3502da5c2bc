"""The learning loop."""

import logging
import threading
from contextlib import ExitStack, closing, suppress
from functools import partial
from math import inf
from typing import Any

from apex_mesh.common.base.credentials import masked
from apex_mesh.common.base.errors import RunError
from apex_mesh.common.base.process import RunningClock, Stop, Stopped, background
from apex_mesh.common.protocol.broker import LEASE_SECONDS, Broker
from apex_mesh.common.protocol.status import State, Status
from apex_mesh.common.protocol.wire import joined
from apex_mesh.common.runs.records import read_summary
from apex_mesh.learner import cuda
from apex_mesh.learner.demonstrations import HeadStart
from apex_mesh.learner.evaluation.evaluator import Evaluator
from apex_mesh.learner.intake import Intake
from apex_mesh.learner.job import Job
from apex_mesh.learner.lease import Lease, Values
from apex_mesh.learner.limits import Limits
from apex_mesh.learner.publishing import Publisher
from apex_mesh.learner.reporting.reporter import Reporter
from apex_mesh.learner.reporting.status import Monitor
from apex_mesh.learner.saving.checkpoints import Checkpoint, restore
from apex_mesh.learner.saving.edits import after_edits
from apex_mesh.learner.saving.provenance import record_start
from apex_mesh.learner.saving.saver import Saver
from apex_mesh.learner.tracking.process import Tracking
from apex_mesh.learner.training.trainer import Trainer
from apex_mesh.replay.rate_limited import RateLimitedReplay

log = logging.getLogger(__name__)
SCORING = [
    ("run", "controller"),
    *(("evaluation", key) for key in ("episodes", "max_steps", "kwargs")),
]
"""The settings that a score depends on."""


class Learner:
    """Owns the eight parts, their threads, the lease and the counter `train_seconds`.

    The thread that calls `run` is the training thread, and it alone writes `counters`.
    """

    def __init__(self, job: Job, broker: Broker, stop: Stop) -> None:
        self._job, self._broker, self._stop, self.lease = job, broker, stop, Lease(broker)
        cuda.set_up(job.device)
        self.agent = job.agent.to(job.device)
        self.agent.start_learning()
        saved = after_edits(job, restore(self.agent, job.folder))
        self._resumed = saved.counters.env_steps > 0
        self.counters = counters = saved.counters if self._resumed else job.spent.model_copy()
        if saved.reward_sizes:
            self.agent.reward_sizes.restore(saved.reward_sizes)
        else:  # formats 1 and 2
            self.agent.reward_sizes.presume(counters.nonzero_rewards, counters.reward_unit)
        self._clock = RunningClock()
        self._periodic, self._publishes_apart = threading.Lock(), False

        self.intake = Intake(job, broker, counters, saved.serials, saved.recent, saved.multipliers)
        self.trainer = Trainer(job, self.intake.store, counters)
        self.publisher = Publisher(job, broker, self.lease, counters)
        average = self.publisher.current().model_copy(update=_average_in(saved, job))
        returns = self.intake.recent_returns
        self.evaluator = Evaluator(job, broker, self.lease, counters, average, returns)
        self.saver = Saver(job, counters, self.intake, self.evaluator.average)
        self.limits = Limits(job, self.lease, counters)
        monitor = Monitor(job, counters, self.intake, self.trainer, self.evaluator)
        self.reporter = Reporter(job, broker, self.lease, monitor)
        self.tracking = Tracking(job.folder, job.config.learner.track)

    def run(self) -> Status:
        """Train until a stop condition holds or the process is signalled."""
        with closing(self.tracking), closing(self.trainer):
            return self._run()

    def _run(self) -> Status:
        if (summary := self._earlier_finish()) and not self._asks_for_new_scores():
            log.info("This run has finished already. To train on, give it a higher limit.")
            self.lease.acquire({"status": summary.model_dump_json()}, self._stop)
            self._release("finished", {})
            self.tracking.catch_up()
            return summary
        self.open(to_train=summary is None)
        state: State = "failed"
        has_finished = False
        try:
            with self._threads():
                while not (self._stop.requested or summary or self.finished()):
                    self.step()
                self.trainer.finish()
                with self._periodic:
                    self.reporter.look_at_fleet()
                    if has_finished := bool(summary) or self.finished():
                        self._score_the_result(whatever_it_takes=summary is not None)
            self._save_progress()
            state = "finished" if has_finished or self.finished() else "suspended"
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
            self.counters.train_seconds += self._clock.lap()
        self.publisher.offer()
        self.saver.offer()
        if not self._publishes_apart:
            self._periodic_tasks()

    def _periodic_tasks(self) -> None:
        """With prefetching or large weights they have a thread, so that no update waits."""
        with self._periodic:
            if newest := self.publisher.step():
                self.evaluator.average.add(newest)
            scored = self.evaluator.step(self.reporter.latest)
            if scored and (result := self.evaluator.selection.result):
                self.intake.multipliers.note_scores(result.scores["eval"])
            if status := self.reporter.step(scored):
                needs = self.evaluator.closing_needs() if self._can_be_scored(status) else (0, 0)
                self.limits.follow(status, *needs)
            if self.saver.step():
                self.evaluator.save()
                self.reporter.summarise("running")

    def open(self, to_train: bool = True) -> None:
        resumed = self._resumed
        if to_train:
            self._take_a_head_start()
        values, job = self.publisher.opening() | self.limits.allowance(), self._job
        if not (resumed and self._broker.signals().plan == job.spec.id):
            values["experience"] = ""  # what waits there is some other run's
        self.lease.acquire(values, self._stop)
        try:
            self.reporter.open(self.counters)
            before = job.folder.settings() if resumed else {}
            job.folder.write_settings(job.config.to_tables())
            record_start(job, before)
        except RunError:
            self.reporter.mark_as_failed()
            self._release("failed", {})
            raise
        self.tracking.start(resumed)
        self.intake.store.stats()  # builds the replay while the actors start, before any thread

    def _take_a_head_start(self) -> None:
        job, store = self._job, self.intake.store
        sources = HeadStart(self.agent, job.folder, self.counters).gather(job.dataset, self._stop)
        if sources and isinstance(store, RateLimitedReplay):
            store.add_demonstrations(joined(sources))

    def finished(self) -> bool:
        return self.evaluator.selection.reached_target or self.limits.reached()

    def _earlier_finish(self) -> Status | None:
        """The summary of a run that finished, unless this start asks for more training."""
        summary = read_summary(self._job.folder.summary)
        if not (summary and summary.state == "finished" and self.counters.env_steps):
            return None
        return summary if self.limits.were_met_by(summary) else None

    def _asks_for_new_scores(self) -> bool:
        before, now = masked([self._job.folder.settings(), self._job.config.to_tables()])
        changed = (
            (before[table].get(key) or None) != (now[table].get(key) or None)
            for table, key in SCORING
        )
        return bool(self._job.edited) or any(changed)

    def _can_be_scored(self, status: Status) -> bool:
        """A run too short for any evaluation spends no steps on one at its end either."""
        config = self._job.config
        due = status.updates >= config.evaluation.every or config.run.controller is not None
        due |= self.evaluator.selection.unbeaten
        return bool(status.fleet and status.env_steps) and (due or self.evaluator.owes_a_score)

    def _score_the_result(self, whatever_it_takes: bool) -> None:
        """A finished run is started again for its scores alone, so it waits for them."""

        def wait() -> bool:
            self._stop.sleep(0.005)
            self.intake.count()
            self.reporter.step(scored=False)
            return not self._stop.requested

        status = self.reporter.status("running")
        if whatever_it_takes or self._can_be_scored(status):
            seconds = inf if whatever_it_takes else self.limits.closing_seconds()
            self.evaluator.average.add(self.publisher.current())
            self.evaluator.conclude(status, seconds, self.limits.overtime(), wait)

    def save(self) -> None:
        """Save now. No other thread may be running the periodic tasks."""
        self.evaluator.average.add(self.publisher.current())
        self.saver.save()
        self.evaluator.save(at_the_end=True)

    def _threads(self) -> ExitStack:
        repeated = [(self.lease.renew, LEASE_SECONDS / 5), (self.intake.drain.step, 0.0)]
        repeated += [(self.trainer.loader.step, 0.0)] * self._job.prefetch
        self._publishes_apart = bool(self._job.prefetch) or self._job.has_large_weights
        repeated += [(self._periodic_tasks, 0.005)] * self._publishes_apart
        threads, bind = ExitStack(), partial(cuda.bind_thread, self._job.device)
        for step, pause in repeated:
            threads.enter_context(background(step, self._stop, pause, bind))
        return threads

    def _save_progress(self) -> None:
        """A run that never got going leaves its folder free for another try with other settings."""
        self.intake.count()
        if self.counters.env_steps > self._job.spent.env_steps:
            self.save()

    def _close(self, state: State) -> Status:
        status = self.reporter.status(state)
        try:
            self.reporter.close(status)
        except RunError:
            status, state = status.model_copy(update={"state": "failed"}), "failed"
            raise
        finally:
            self._release(state, self.reporter.values(status))
        return status

    def _release(self, state: State, values: Values) -> None:
        values = values | {"evaluation:version": "", "closing": ""}
        if state == "finished":
            values |= {"finished": self.lease.id, "experience": ""}
        with suppress(Stopped):  # Redis is away, and the lease will lapse by itself
            self.lease.release(values)


def _average_in(saved: Checkpoint, job: Job) -> dict[str, Any]:
    """Format 2 has it in the final policy alone."""
    final = job.folder.final.exists() and not saved.average and job.folder.policy("final")
    average = (
        final.state_dict if final and final.updates == saved.counters.updates else saved.average
    )
    return {"state_dict": average} if average else {}
