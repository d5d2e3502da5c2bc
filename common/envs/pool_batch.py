"""Envs for whole episodes, in workers or in this process, as the settings say."""

import numpy as np

from apex_mesh.common.base.settings import EnvSettings
from apex_mesh.common.envs.checked import CheckedBatch
from apex_mesh.common.envs.interface import EnvBatch
from apex_mesh.common.envs.pool import WorkerPool
from apex_mesh.common.envs.restarts import Restarts
from apex_mesh.common.envs.task import TaskSpec
from apex_mesh.common.protocol.wire import Array, Arrays

WAIT_SECONDS = 0.1


class PoolBatch(EnvBatch):
    """A pool that waits for all its copies in each step, for `apex eval`."""

    def __init__(self, pool: WorkerPool, task: TaskSpec) -> None:
        super().__init__(pool.size)
        self._pool, self._task = pool, task
        self.levels, self.successes, self.tallies = pool.levels, pool.successes, pool.tallies
        pool.curious = False  # all copies would wait with that one

    def reset(self, seed: int) -> Arrays:
        self.failed[:] = False
        for copy in range(self.size):
            self._pool.reset(copy, seed + copy)
        return self._all_answers()

    def step(self, actions: Array, needed: Array | None = None) -> Arrays:
        copies = np.flatnonzero(~self.failed if needed is None else needed & ~self.failed)
        self._pool.step(copies, actions[copies])
        return self._all_answers()

    def close(self) -> None:
        self._pool.close()

    def _all_answers(self) -> Arrays:
        step = self._task.blank_copies(self.size)
        while self._pool.asked:
            copies, rows, failed = self._pool.ready(WAIT_SECONDS)
            for copy, failure in failed.items():
                self._pool.restarts.give_up_on([copy], failure, patient=False)
                self.failed[copy] = True
            for name, column in rows.items():
                step[name][copies] = column
        step["last"] |= self.failed
        return step


def make_batch(
    settings: EnvSettings,
    task: TaskSpec,
    size: int,
    controller: str | None = None,
    paired: bool = False,
    hung_seconds: float | None = None,
) -> EnvBatch:
    if settings.isolate:
        pool = WorkerPool(settings, task, size, Restarts(), hung_seconds, controller)
        return PoolBatch(pool, task)
    return CheckedBatch(settings, task, size, controller, paired)
