"""Copies of an env that each have a worker, and so step apart from each other."""

import os
import resource
import selectors
import time
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import psutil

from apex_mesh.common.base.errors import RunError
from apex_mesh.common.base.settings import EnvSettings
from apex_mesh.common.envs.batch import local_batch
from apex_mesh.common.envs.interface import EnvBatch
from apex_mesh.common.envs.tally import Tally
from apex_mesh.common.envs.task import TaskSpec
from apex_mesh.common.envs.worker import CLOSE_SECONDS, Worker, close_workers
from apex_mesh.common.protocol.wire import Array, Arrays


def _row_record(task: TaskSpec) -> np.dtype[np.void]:
    """One row as it crosses the pipe. `success` is -1 where the env did not say."""
    fields = [(name, column.dtype, column.shape) for name, column in task.copy_columns.items()]
    return np.dtype([*fields, ("success", "int8")])


class Role(NamedTuple):
    """What a worker's copy is made for."""

    settings: EnvSettings
    controller: str | None = None


class _Copy:
    """Lives in a worker. It sends rows and tallies, so `info` may hold what cannot be pickled."""

    def __init__(
        self,
        settings: EnvSettings,
        controller: str | None,
        task: TaskSpec,
        delay: float,
        predecessor: int | None,
    ) -> None:
        os.nice(10)  # the actor serves every copy, so it goes first
        time.sleep(delay)
        if predecessor:  # it may hold a licence or a port
            with suppress(psutil.Error):
                psutil.Process(predecessor).wait(CLOSE_SECONDS)
        self._env = local_batch(settings, task, 1, controller)
        self._row = np.zeros(1, _row_record(task))
        self._action_type = task.actions.column.dtype
        self.close = self._env.close

    def reset(self, seed: int, level: str | None) -> tuple[bytes, Tally]:
        self._env.levels[0] = level
        return self._packed(self._env.reset(seed))

    def step(self, action: Any, level: str | None) -> tuple[bytes, Tally]:
        self._env.levels[0] = level
        return self._packed(self._env.step(np.array([action], self._action_type)))

    def _packed(self, step: Arrays) -> tuple[bytes, Tally]:
        for name, column in step.items():
            self._row[name] = column
        self._row["success"] = -1 if (success := self._env.successes[0]) is None else success
        return self._row.tobytes(), self._env.tallies[0]


class Arrivals(NamedTuple):
    """What some copies have answered."""

    copies: Array
    step: Arrays
    """Their rows [copies, ...]."""
    failed: dict[int, RunError]
    """The copies that raised or died instead. Each must be replaced before it is asked again."""


class WorkerPool:
    """Owns a worker for each copy. One thread calls it, and only `ready` ever waits.

    `levels`, `successes` and `tallies` are as in an `EnvBatch`, and here too the step after an
    episode's last row resets that copy.
    """

    def __init__(
        self, settings: EnvSettings, task: TaskSpec, size: int, controller: str | None = None
    ) -> None:
        self._usual, self._task, self._record = Role(settings, controller), task, _row_record(task)
        self._roles = [self._usual] * size
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)  # each worker takes three files
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(max(soft, 4 * size + 256), hard), hard))
        self._selector = selectors.DefaultSelector()
        self._workers = [self._start(copy) for copy in range(size)]
        self._retired: dict[int, Worker] = {}
        self.size = size
        self.levels: list[str | None] = [None] * size
        self.successes: list[bool | None] = [None] * size
        self.tallies: list[Tally] = [{} for _ in range(size)]
        self.asked_at: dict[int, float] = {}
        """Since when each copy that owes an answer has owed it, oldest first."""

    def reset(self, copy: int, seed: int, role: Role | None = None) -> None:
        """A copy that changes its role gets a new worker, as many envs can be made only once."""
        if (role := role or self._usual) != self._roles[copy]:
            self._renew(copy, role, predecessor=self.process_id(copy))
        self._ask(copy, "reset", seed, self.levels[copy])

    def step(self, copies: Array, actions: Array) -> None:
        for copy, action in zip(copies.tolist(), actions.tolist(), strict=True):
            self._ask(copy, "step", action, self.levels[copy])

    def ready(self, seconds: float | None) -> Arrivals:
        """Every answer that has come, after a wait of up to `seconds` for the first."""
        answers, failed = {}, {}
        for key, _ in self._selector.select(seconds):
            self.asked_at.pop(copy := key.data, None)
            try:
                answers[copy], self.tallies[copy] = self._workers[copy].answer()
            except RunError as error:
                failed[copy] = error
        rows = np.frombuffer(b"".join(answers.values()), self._record)
        for copy, success in zip(answers, rows["success"].tolist(), strict=True):
            self.successes[copy] = None if success < 0 else bool(success)
        step = {name: rows[name].copy() for name in self._task.copy_columns}
        return Arrivals(np.array(list(answers), np.int64), step, failed)

    def replace(self, copy: int, delay: float) -> None:
        """The old worker ends in its own time, and the new one waits out the delay."""
        self._renew(copy, self._usual, delay)

    def process_id(self, copy: int) -> int | None:
        return self._workers[copy].process.pid

    def close(self) -> None:
        self._selector.close()
        close_workers([*self._workers, *self._retired.values()])

    def _renew(
        self, copy: int, role: Role, delay: float = 0.0, predecessor: int | None = None
    ) -> None:
        self._selector.unregister((old := self._workers[copy]).pipe)
        old.pipe.close()
        if earlier := self._retired.get(copy):
            earlier.process.kill()
        self._retired[copy], self._roles[copy] = old, role
        self._workers[copy] = self._start(copy, delay, predecessor)

    def _start(self, copy: int, delay: float = 0.0, predecessor: int | None = None) -> Worker:
        worker = Worker(_Copy, *self._roles[copy], self._task, delay, predecessor)
        self._selector.register(worker.pipe, selectors.EVENT_READ, copy)
        return worker

    def _ask(self, copy: int, method: str, *arguments: Any) -> None:
        self._workers[copy].ask(method, *arguments)
        self.asked_at[copy] = time.monotonic()


class PoolBatch(EnvBatch):
    """A pool that waits for all its copies in each step, for `apex eval`."""

    def __init__(self, pool: WorkerPool, task: TaskSpec) -> None:
        super().__init__(pool.size)
        self._pool, self._task = pool, task
        self.levels, self.successes, self.tallies = pool.levels, pool.successes, pool.tallies

    def reset(self, seed: int) -> Arrays:
        for copy in range(self.size):
            self._pool.reset(copy, seed + copy)
        return self._all_answers()

    def step(self, actions: Array, needed: Array | None = None) -> Arrays:
        copies = np.arange(self.size) if needed is None else np.flatnonzero(needed)
        self._pool.step(copies, actions[copies])
        return self._all_answers()

    def close(self) -> None:
        self._pool.close()

    def _all_answers(self) -> Arrays:
        step = self._task.blank_copies(self.size)
        while self._pool.asked_at:
            copies, rows, failed = self._pool.ready(None)
            for error in failed.values():
                raise error
            for name, column in rows.items():
                step[name][copies] = column
        return step


def make_batch(
    settings: EnvSettings,
    task: TaskSpec,
    size: int,
    controller: str | None = None,
    paired: bool = False,
) -> EnvBatch:
    if settings.isolate:
        return PoolBatch(WorkerPool(settings, task, size, controller), task)
    return local_batch(settings, task, size, controller, paired)
