"""Sends the run's status to its readers: Redis, the log and the run folder."""

import logging

from apex_mesh.common import fleet
from apex_mesh.common.broker import Broker
from apex_mesh.common.folder import RunFolder, write_atomically
from apex_mesh.common.messages import Heartbeat
from apex_mesh.common.process import Timer
from apex_mesh.common.status import State, Status
from apex_mesh.learner.lease import Lease
from apex_mesh.learner.metrics import Metrics

log = logging.getLogger("apex_mesh.progress")


class Reporter:
    def __init__(self, folder: RunFolder, broker: Broker, lease: Lease, metrics: Metrics) -> None:
        self._folder, self._broker, self._lease, self._metrics = folder, broker, lease, metrics
        self._reports, self._log_lines = Timer(0.5), Timer(5.0)
        self._next_row = 0.0
        self._heartbeats: list[Heartbeat] = []
        self._queue_length = 0

    def step(self, scored: bool) -> None:
        """Report if it is time, or if an evaluation has just been `scored`."""
        if not (self._reports.due() or scored):
            return
        self.look_at_fleet()
        status = self._status("running")
        self._lease.write({"status": status.model_dump_json()})
        if scored or status.train_seconds > self._next_row:
            self._add_row(status)
        if self._log_lines.due():
            log.info("  ".join(f"{name} {value}" for name, value in status.headline().items()))

    def look_at_fleet(self) -> None:
        self._heartbeats = fleet.live_actors(self._broker)
        self._queue_length = self._broker.queue_length()

    def summarise(self, state: State) -> Status:
        """Write summary.json. It needs no Redis."""
        status = self._status(state)
        write_atomically(self._folder.summary, (status.model_dump_json(indent=2) + "\n").encode())
        if state != "running":
            self._add_row(status)
        return status

    def _status(self, state: State) -> Status:
        return self._metrics.status(state, self._heartbeats, self._queue_length)

    def _add_row(self, status: Status) -> None:
        # Rows thin out as a run ages, so a week of training leaves megabytes.
        self._next_row = status.train_seconds + min(status.train_seconds / 100, 30.0)
        with self._folder.metrics.open("a", encoding="utf-8") as file:
            print(status.model_dump_json(exclude={"fleet"}), file=file)
