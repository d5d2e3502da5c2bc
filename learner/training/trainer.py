"""Makes the updates."""

import math
from collections import deque
from statistics import fmean

from apex_mesh.common.base.errors import diverged
from apex_mesh.common.protocol.status import Counters
from apex_mesh.learner.job import Job
from apex_mesh.learner.training.batches import BatchLoader
from apex_mesh.learner.training.updater import Updater
from apex_mesh.replay.store import Store

MAX_SKIPS_IN_A_ROW = 100


class Trainer:
    """Owns the batch loader, the updater, and the counters `updates` and `skipped_updates`.

    Only the training thread calls `step` and `finish`. Any one thread may call `agent_metrics`.
    """

    def __init__(self, job: Job, store: Store, counters: Counters) -> None:
        self._counters = counters
        self._ahead = 2 if job.prefetch else 0  # updates that the device may have before it
        self.loader = BatchLoader(job.agent, store, counters, job.prefetch, held=self._ahead + 1)
        self._updater = Updater(job.agent)
        self._recorded: deque[dict[str, float]] = deque()
        self._means: dict[str, float] = {}
        self._skips_in_a_row = 0

    def step(self) -> bool:
        """Start an update, unless no batch comes soon. Returns whether it did."""
        if buffer := self.loader.take():
            self._updater.start(buffer, self._counters.updates)
            self._counters.updates += 1
        self.finish(leave=self._ahead if buffer else 0)
        return buffer is not None

    def finish(self, leave: int = 0) -> None:
        """Wait for the updates under way, all but the newest `leave`."""
        for buffer, metrics, priorities in self._updater.outcomes(leave):
            self.loader.give_back(buffer, priorities)
            self._record(metrics)

    def close(self) -> None:
        self._updater.close()

    def agent_metrics(self) -> dict[str, float]:
        """The mean of each over the updates since the last call."""
        recorded = [self._recorded.popleft() for _ in range(len(self._recorded))]
        for name in dict.fromkeys(name for metrics in recorded for name in metrics):
            self._means[name] = fmean(metrics[name] for metrics in recorded if name in metrics)
        return self._means

    def _record(self, metrics: dict[str, float]) -> None:
        if all(map(math.isfinite, metrics.values())):
            self._recorded.append(metrics)
            self._skips_in_a_row = 0
            return
        self._counters.skipped_updates += 1
        self._skips_in_a_row += 1
        if self._skips_in_a_row >= MAX_SKIPS_IN_A_ROW:
            raise diverged(f"{MAX_SKIPS_IN_A_ROW} gradients in a row were not finite")
