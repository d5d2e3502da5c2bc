"""Sends the run's status to its readers: Redis, the log and the run folder."""

import logging
from contextlib import suppress

from apex_mesh.common.base.errors import RunError
from apex_mesh.common.base.process import Timer
from apex_mesh.common.protocol import fleet
from apex_mesh.common.protocol.broker import Broker
from apex_mesh.common.protocol.messages import Heartbeat
from apex_mesh.common.protocol.status import Counters, State, Status
from apex_mesh.common.runs.folder import write_atomically
from apex_mesh.common.runs.records import read_summary
from apex_mesh.learner.job import Job
from apex_mesh.learner.lease import Lease, Values
from apex_mesh.learner.reporting.history import MetricsLog
from apex_mesh.learner.reporting.status import Monitor

log, progress = logging.getLogger(__name__), logging.getLogger("apex_mesh.progress")
REPORT_SECONDS = 0.5


class Reporter:
    """Owns the latest status, summary.json and the metrics log. `step` is a periodic task."""

    def __init__(self, job: Job, broker: Broker, lease: Lease, monitor: Monitor) -> None:
        self._folder, self._broker, self._lease, self._monitor = job.folder, broker, lease, monitor
        self._metrics_log = MetricsLog(job)
        self._reports, self._histories, self._log_lines = map(Timer, (REPORT_SECONDS, 1, 5))
        self._heartbeats: list[Heartbeat] = []
        self._queue_length, self._hung = 0, set[str]()
        self.latest: Status | None = None

    def open(self, counters: Counters) -> None:
        if earlier := read_summary(self._folder.summary):
            self._write_summary(earlier.model_copy(update={"state": "running"}))
        self._metrics_log.open(counters)

    def step(self, scored: bool) -> Status | None:
        """Report if it is time, or if an evaluation has just been `scored`."""
        if not (self._reports.due() or scored):
            return None
        self.look_at_fleet()
        self.latest = status = self.status("running")
        self._metrics_log.add(status, notable=scored)
        self._lease.write(self.values(status, with_history=(in_full := self._histories.due())))
        if in_full:
            write_atomically(
                self._folder.live_status, status.model_dump_json().encode(), sync=False
            )
        if self._log_lines.due():
            progress.info("  ".join(f"{name} {value}" for name, value in status.headline().items()))
        return status

    def look_at_fleet(self) -> None:
        self._heartbeats = fleet.live_actors(self._broker)
        self._reports.seconds = REPORT_SECONDS * fleet.slowdown(len(self._heartbeats))
        for beat in self._heartbeats:
            if beat.hung and beat.actor not in self._hung:
                self._hung.add(beat.actor)
                log.warning("An env of actor %r on %r hangs. See its log.", beat.actor, beat.host)
        self._queue_length = self._broker.queue_length()

    def status(self, state: State) -> Status:
        """It needs no Redis."""
        return self._monitor.status(state, self._heartbeats, self._queue_length)

    def summarise(self, state: State) -> None:
        self._write_summary(self.status(state))

    def close(self, status: Status) -> None:
        try:
            with suppress(OSError):  # on a full disk, this makes room for the summary
                self._folder.live_status.unlink()
            self._write_summary(status)
        except RunError:
            self.mark_as_failed()
            raise
        finally:
            self._metrics_log.add(status, notable=True)
            self._metrics_log.close()

    def values(self, status: Status, with_history: bool = True) -> Values:
        """What readers of Redis get."""
        values: Values = {"status": status.model_dump_json()}
        if with_history:
            values["history"] = self._metrics_log.history().encode()
        return values

    def _write_summary(self, status: Status) -> None:
        write_atomically(self._folder.summary, (status.model_dump_json(indent=2) + "\n").encode())

    def mark_as_failed(self) -> None:
        """In place and at the same length, which needs no room."""
        with suppress(OSError), self._folder.summary.open("r+b") as file:
            marked = file.read().replace(b'"state": "running"', b'"state":  "failed"')
            file.seek(0)
            file.write(marked)
