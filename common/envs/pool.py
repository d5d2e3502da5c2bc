"""Copies of an env that each have a worker, and so step apart from each other."""

import os
import resource
import selectors
import time
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import psutil

from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.base.process import Timer
from apex_mesh.common.base.settings import EnvSettings
from apex_mesh.common.envs.checked import CheckedBatch
from apex_mesh.common.envs.failures import EnvFailure
from apex_mesh.common.envs.patience import Call, Patience
from apex_mesh.common.envs.restarts import Restarts
from apex_mesh.common.envs.tally import Tally
from apex_mesh.common.envs.task import TaskSpec
from apex_mesh.common.envs.worker import ENDING_SECONDS, Worker, close_workers
from apex_mesh.common.protocol.wire import Array, Arrays

FILES_PER_WORKER = 8
"""Four of its own, and as many for one that it replaces."""


def _row_record(task: TaskSpec) -> np.dtype[np.void]:
    """One row as it crosses the pipe. `success` is -1 where the env did not say."""
    fields = [(name, column.dtype, column.shape) for name, column in task.copy_columns.items()]
    return np.dtype([*fields, ("success", "int8"), ("seconds", "float32")])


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
                psutil.Process(predecessor).wait(ENDING_SECONDS)
        self._env = CheckedBatch(settings, task, 1, controller)
        self._row = np.zeros(1, _row_record(task))
        self._action_type = task.actions.column.dtype
        self.close = self._env.close

    def reset(self, seed: int, level: str | None) -> tuple[bytes, Tally]:
        self._env.levels[0] = level
        return self._packed(time.monotonic(), self._env.reset(seed))

    def step(self, action: Any, level: str | None) -> tuple[bytes, Tally]:
        self._env.levels[0] = level
        return self._packed(time.monotonic(), self._env.step(np.array([action], self._action_type)))

    def _packed(self, started: float, step: Arrays) -> tuple[bytes, Tally]:
        self._row["seconds"] = time.monotonic() - started
        for name, column in step.items():
            self._row[name] = column
        self._row["success"] = -1 if (success := self._env.successes[0]) is None else success
        return self._row.tobytes(), self._env.tallies[0]


class Arrivals(NamedTuple):
    """What some copies have answered."""

    copies: Array
    step: Arrays
    """Their rows [copies, ...]."""
    failed: dict[int, EnvFailure]
    """The copies that failed instead. Each has a new worker, which needs a `reset`."""


class WorkerPool:
    """Owns a worker for each copy. One thread calls it, and only `ready` ever waits.

    `levels`, `successes` and `tallies` are as in an `EnvBatch`, and here too the step after an
    episode's last row resets that copy.
    """

    def __init__(
        self,
        settings: EnvSettings,
        task: TaskSpec,
        size: int,
        restarts: Restarts,
        hung_seconds: float | None,
        controller: str | None = None,
    ) -> None:
        self._usual, self._task, self._record = Role(settings, controller), task, _row_record(task)
        self._roles = [self._usual] * size
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        files = min(max(soft, FILES_PER_WORKER * size + 256), hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (files, hard))
        self._selector, self._retired = selectors.DefaultSelector(), list[Worker]()
        self._next_call: list[Call] = ["start"] * size
        self._workers = [self._start(copy) for copy in range(size)]
        self._patience, self._inspections = Patience(hung_seconds), Timer(0.1)
        self.size, self.restarts = size, restarts
        self.levels: list[str | None] = [None] * size
        self.successes: list[bool | None] = [None] * size
        self.tallies: list[Tally] = [{} for _ in range(size)]
        self.episode_steps = np.zeros(size, int)
        self.asked: dict[int, float] = {}
        """Since when each copy that owes an answer has owed it, oldest first."""
        self.overdue: frozenset[int] = frozenset()
        self.curious = True
        """Whether one overdue copy is waited for at length. That ends once one has hung even so."""

    def reset(self, copy: int, seed: int, role: Role | None = None) -> None:
        """A copy that changes its role gets a new worker, as many envs can be made only once."""
        if (role := role or self._usual) != self._roles[copy]:
            self._renew(copy, role)
        if self._next_call[copy] == "step":
            self._next_call[copy] = "reset"
        self.episode_steps[copy] = 0
        self._ask(copy, "reset", seed, self.levels[copy])

    def step(self, copies: Array, actions: Array) -> None:
        for copy, action in zip(copies.tolist(), actions.tolist(), strict=True):
            self._ask(copy, "step", action, self.levels[copy])

    def ready(self, seconds: float) -> Arrivals:
        """Every answer that has come, after a wait of up to `seconds` for the first."""
        answers, failed = {}, {}
        for key, _ in self._selector.select(seconds):
            self.asked.pop(copy := key.data, None)
            try:
                answers[copy], self.tallies[copy] = self._workers[copy].answer()
            except EnvFailure as error:
                failed[copy] = error
            except ConfigError as error:  # only a repeat tells a wrong argument from a busy licence
                if self._roles[copy].controller:
                    raise
                failed[copy] = EnvFailure(error.message, "refusal")
                failed[copy].refusal = error
        if self._inspections.due():
            failed |= self._end_hangs()
        for copy, failure in failed.items():
            life = int(self.episode_steps[copy]) * (self._next_call[copy] == "step")
            self._renew(copy, self._usual, self.restarts.note(copy, failure, life))
        rows = np.frombuffer(b"".join(answers.values()), self._record)
        told = rows[["success", "seconds", "first", "last"]].tolist()
        for copy, figures in zip(answers, told, strict=True):
            self._note_answer(copy, *figures)
        step = {name: rows[name].copy() for name in self._task.copy_columns}
        return Arrivals(np.array(list(answers), np.int64), step, failed)

    def close(self) -> None:
        self._selector.close()
        for copy in self.overdue & self.asked.keys():
            self._workers[copy].give_up(0)
        close_workers([*self._workers, *self._retired])

    def _note_answer(
        self, copy: int, success: int, seconds: float, first: bool, last: bool
    ) -> None:
        self.successes[copy] = None if success < 0 else bool(success)
        self._patience.note("reset" if first else "step", seconds)
        self._next_call[copy] = "reset" if last else "step"
        self.episode_steps[copy] = 0 if first else self.episode_steps[copy] + 1
        if last:
            self.restarts.note_success(copy)

    def _end_hangs(self) -> dict[int, EnvFailure]:
        now, overdue, hung = time.monotonic(), set[int](), {}
        for copy, since in list(self.asked.items()):
            call, curious = self._next_call[copy], self.curious and not overdue
            late, limit = self._patience.limits(call, self.restarts.repeats(copy), curious)
            if now - since > limit and not self._workers[copy].pipe.poll():
                self.curious &= not curious
                hung[copy] = self._workers[copy].give_up(limit)
                del self.asked[copy]
            elif now - since > late:
                overdue.add(copy)
        self.overdue = frozenset(overdue)
        return hung

    def _renew(self, copy: int, role: Role, delay: float = 0.0) -> None:
        """The old worker ends in its own time. The new one waits for that, and for the delay."""
        self._selector.unregister((old := self._workers[copy]).pipe)
        old.release()
        self._retired = [old, *(other for other in self._retired if other.keeper.is_alive())]
        self._roles[copy], self._next_call[copy] = role, "start"
        self._workers[copy] = self._start(copy, delay, old.keeper.pid)

    def _start(self, copy: int, delay: float = 0.0, predecessor: int | None = None) -> Worker:
        worker = Worker(_Copy, *self._roles[copy], self._task, delay, predecessor)
        self._selector.register(worker.pipe, selectors.EVENT_READ, copy)
        return worker

    def _ask(self, copy: int, method: str, *arguments: Any) -> None:
        self._workers[copy].ask(method, *arguments)
        self.asked[copy] = time.monotonic()
