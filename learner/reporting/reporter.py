"""Sends the run's status to its readers: Redis, the log and the run folder."""

import logging

from apex_mesh.common.base.process import Timer
from apex_mesh.common.protocol import fleet
from apex_mesh.common.protocol.broker import Broker
from apex_mesh.common.protocol.messages import Heartbeat
from apex_mesh.common.protocol.status import Counters, State, Status
from apex_mesh.common.runs.folder import write_atomically
from apex_mesh.learner.job import Job
from apex_mesh.learner.lease import Lease, Values
from apex_mesh.learner.reporting.history import MetricsLog
from apex_mesh.learner.reporting.status import Monitor

log, progress = logging.getLogger(__name__), logging.getLogger("apex_mesh.progress")


class Reporter:
    """Owns the latest status, summary.json and the metrics log. `step` is a periodic task."""

    def __init__(self, job: Job, broker: Broker, lease: Lease, monitor: Monitor) -> None:
        self._folder, self._broker, self._lease, self._monitor = job.folder, broker, lease, monitor
        self._metrics_log = MetricsLog(job)
        self._reports, self._histories, self._log_lines = Timer(0.5), Timer(1.0), Timer(5.0)
        self._heartbeats: list[Heartbeat] = []
        self._queue_length = 0
        self.latest: Status | None = None

    def open(self, counters: Counters) -> None:
        self._metrics_log.open(counters)

    def step(self, scored: bool) -> None:
        """Report if it is time, or if an evaluation has just been `scored`."""
        if not (self._reports.due() or scored):
            return
        self.look_at_fleet()
        self.latest = status = self._status("running")
        self._metrics_log.add(status, notable=scored)
        self._lease.write(self._values(status, with_history=self._histories.due()))
        if self._log_lines.due():
            progress.info("  ".join(f"{name} {value}" for name, value in status.headline().items()))

    def look_at_fleet(self) -> None:
        known = {beat.actor for beat in self._heartbeats if beat.hung}
        self._heartbeats = fleet.live_actors(self._broker)
        for beat in self._heartbeats:
            if beat.hung and beat.actor not in known:
                log.warning("An env of actor %r on %r hangs. See its log.", beat.actor, beat.host)
        self._queue_length = self._broker.queue_length()

    def summarise(self, state: State) -> Status:
        """Write summary.json. It needs no Redis."""
        status = self._status(state)
        write_atomically(self._folder.summary, (status.model_dump_json(indent=2) + "\n").encode())
        return status

    def close(self, state: State) -> tuple[Status, Values]:
        """The last status, and what to leave in Redis for readers that come later."""
        status = self.summarise(state)
        self._metrics_log.add(status, notable=True)
        self._metrics_log.close()
        return status, self._values(status, with_history=True)

    def _status(self, state: State) -> Status:
        return self._monitor.status(state, self._heartbeats, self._queue_length)

    def _values(self, status: Status, with_history: bool) -> Values:
        values: Values = {"status": status.model_dump_json()}
        if with_history:
            values["history"] = self._metrics_log.history().encode()
        return values
