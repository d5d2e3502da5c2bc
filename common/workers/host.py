"""The far end of a pool: a batch of copies, and the plain form in which it answers."""

import logging
import os
import time
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import psutil
from rich.filesize import decimal

from apex_mesh.common.base.machine import family_bytes, free_bytes
from apex_mesh.common.base.process import Timer
from apex_mesh.common.base.settings import EnvSettings
from apex_mesh.common.envs.batch import EnvBatch, Notes, Start
from apex_mesh.common.envs.batches import make_batch
from apex_mesh.common.envs.failures import (
    LEAK,
    EnvFailure,
    as_failure,
    failures_of,
    require_finite_rows,
)
from apex_mesh.common.spaces.task import TaskSpec
from apex_mesh.common.workers.worker import ENDING_SECONDS

log = logging.getLogger(__name__)
LOOK_SECONDS, LEAST_LEAK = 0.25, 50 * 10**6


class Answer(NamedTuple):
    """`info` itself stays behind, so it may hold what cannot be pickled."""

    copies: list[int]
    rows: list[bytes]
    """In the order of the task's copy columns. Bytes cross a pipe faster than arrays do."""
    notes: dict[int, Notes]
    seconds: float


class Growth:
    """Owns what a worker's processes held after their first episode."""

    def __init__(self, workers: int) -> None:
        self._workers, self._first, self._looks = workers, 0, Timer(LOOK_SECONDS, due_now=True)
        self.excess = 0
        """The bytes gained, once as many in each worker would take half of the free memory."""

    def look(self) -> None:
        if self._looks.due():
            now = family_bytes()
            self._first = self._first or now
            if now - self._first > max(LEAST_LEAK, free_bytes() / 2 / self._workers):
                self.excess = now - self._first


class Host:
    """Owns a batch. After a failure, it is only good for closing."""

    def __init__(
        self, env_id: str, task: TaskSpec, batch: EnvBatch, growth: Growth | None = None
    ) -> None:
        self._id, self._task, self._batch, self._growth = env_id, task, batch, growth
        self._actions = task.blank_actions(batch.size)

    def ready(self) -> None:
        """Its answer says that the copies are made."""

    def step(
        self, copies: list[int], actions: bytes, starts: dict[int, Start], levels: list[str | None]
    ) -> Answer:
        batch, task, started = self._batch, self._task, time.monotonic()
        if (growth := self._growth) and growth.excess:
            raise EnvFailure(
                f"{self._id} leaks memory: it has gained {decimal(growth.excess)}.", LEAK
            )
        batch.levels[:] = levels
        given = np.frombuffer(actions, self._actions.dtype).reshape(self._actions.shape)
        moved, rows = batch.step(np.array(copies), given, starts)
        require_finite_rows(rows, task, self._id)
        if growth and rows["last"].any():
            growth.look()
        columns = [np.asarray(rows[n], c.dtype).tobytes() for n, c in task.copy_columns.items()]
        return Answer(moved.tolist(), columns, dict(batch.notes), time.monotonic() - started)

    def close(self) -> None:
        try:
            self._batch.close()
        except Exception as error:
            log.warning("In close(), %s", as_failure(error, self._id).message)


def host_in_worker(
    env: EnvSettings,
    task: TaskSpec,
    size: int,
    workers: int,
    singly: bool,
    delay: float,
    predecessor: int | None,
) -> Host:
    os.nice(10 * (size == 1))  # the actor serves every copy, so it goes first
    time.sleep(delay)
    if predecessor:  # it may hold a licence or a port
        with suppress(psutil.Error):
            psutil.Process(predecessor).wait(ENDING_SECONDS)
    return Host(env.id, task, make_batch(env, task, size, singly), Growth(workers))


class InProcess:
    """Stands in for a `Worker`, with a host that is always ready to answer."""

    def __init__(self, env_id: str, task: TaskSpec, batch: EnvBatch) -> None:
        self._id, self._host = env_id, Host(env_id, task, batch)
        self.close = self._host.close

    def ask(self, method: str, *arguments: Any) -> None:
        self._call = getattr(self._host, method), arguments

    def answer(self) -> Any:
        with failures_of(self._id):
            return self._call[0](*self._call[1])
