"""Copies of an env behind one interface, wherever they live: `send` actions, `receive` rows."""

import selectors
import time
from collections.abc import Collection, KeysView
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise, starmap
from typing import NamedTuple

import numpy as np
import psutil

from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.base.machine import cores, family_bytes, free_bytes
from apex_mesh.common.base.platforms import IS_UNIX, allow_open_files
from apex_mesh.common.base.process import RunningClock, Timer
from apex_mesh.common.base.settings import EnvSettings
from apex_mesh.common.envs.batch import EnvBatch, Notes, Start
from apex_mesh.common.envs.batches import make_batch
from apex_mesh.common.envs.failures import LEAK, ControllerFault, EnvFailure
from apex_mesh.common.protocol.wire import Array, Arrays
from apex_mesh.common.spaces.task import TaskSpec
from apex_mesh.common.workers.host import Answer, InProcess, host_in_worker
from apex_mesh.common.workers.restarts import Restarts
from apex_mesh.common.workers.timeouts import Call, Timeouts
from apex_mesh.common.workers.worker import Worker, close_workers

FILES_PER_WORKER = 8
"""Four of its own, and as many for one that it replaces."""
SPLIT_SHARE = 1 / 8
"""Of the free memory, for the workers that replace a shared one. Four actors have eight pools."""


class Arrivals(NamedTuple):
    """What some copies have answered."""

    copies: Array
    """In rising order."""
    rows: Arrays
    notes: dict[int, Notes]
    """Of those that have any."""
    failed: dict[int, bool]
    """Those that lost their episodes and need a `start`, and whether each failed by itself."""


@dataclass(eq=False)
class _Group:
    """The copies that share a process."""

    copies: range
    host: Worker | InProcess
    owes: Call | None = None
    since: float = 0.0
    start: Start = Start()  # noqa: RUF009
    new: set[int] = field(default_factory=set)
    """The copies that have yet to make a step."""


class Pool:
    """Owns the copies and their workers. One thread calls it, and only `receive` ever waits.

    The step after an episode's last row resets that copy. A worker that fails is replaced, and
    one that held several copies by a worker for each, as far as memory allows.
    """

    def __init__(
        self, env: EnvSettings, task: TaskSpec, size: int, timeouts: Timeouts, scoring: bool = False
    ) -> None:
        """It is empty until it is filled or lent copies. Those for `scoring` are single envs."""
        self.env, self.task, self.size, self.timeouts = env, task, size, timeouts
        self._scoring, self._singly = scoring, scoring or bool(env.isolate)
        allow_open_files(FILES_PER_WORKER * size + 256)
        self._selector, self._retired = selectors.DefaultSelector(), list[Worker]()
        self._groups: dict[int, _Group] = {}
        self._starts: dict[int, Start] = {}
        self._actions, self._due = task.blank_actions(size), np.zeros(size, bool)
        self._over, self._inspections = np.zeros(size, bool), Timer(0.1)
        self._clock, self._inspected = RunningClock(), time.monotonic()
        self._room = size
        """For how many workers like the shared one there is memory."""
        self._curious = not scoring
        """Whether one overdue copy is waited for at length. That ends once one has hung even so."""
        self.restarts = Restarts()
        self.levels: list[str | None] = [None] * size
        self.episode_steps = np.zeros(size, int)
        self.overdue: frozenset[int] = frozenset()

    @property
    def copies(self) -> KeysView[int]:
        """Those that it holds now."""
        return self._groups.keys()

    @property
    def together(self) -> bool:
        """Whether they share one process."""
        return 0 in self._groups and len(self._groups[0].copies) == self.size

    def rests(self, copy: int) -> bool:
        """Whether nothing is asked of it."""
        return not self._due[copy]

    def fill(self, batch: EnvBatch | None = None, start_seconds: float = 0) -> "Pool":
        """With a batch in this process, or with workers, which each take that CPU time to start.

        As many start at once as there are cores, so the first need not wait for the last.
        """
        copies = range(self.size)
        if batch:
            self._adopt(_Group(copies, InProcess(self.env.id, self.task, batch)))
        elif start_seconds and self.env.isolate:
            for wave, first in enumerate(range(0, self.size, count := cores())):
                self._open(_singles(copies[first : first + count]), wave * start_seconds)
        else:
            self._open(_singles(copies) if self.env.isolate else [copies])
        return self

    def start(self, copy: int, start: Start) -> None:
        """From the next `send` on. Whatever the copy still owes is dropped."""
        self._starts[copy], self._due[copy], self.episode_steps[copy] = start, True, 0

    def send(self, copies: Array, actions: Array) -> None:
        self._actions[copies], self._due[copies] = actions, True
        for group in {self._groups[copy] for copy in np.flatnonzero(self._due).tolist()}:
            if not group.owes:
                self._ask(group)

    def receive(self, seconds: float) -> Arrivals:
        """Every answer that has come, after a wait of up to `seconds` for the first."""
        answers: list[tuple[int, Answer]] = []
        failures: dict[_Group, EnvFailure] = {}
        for group in self._answering(seconds):
            try:
                answer = group.host.answer()
                if len(group.new) == self.size > 1:
                    self._weigh(group)
                if answer:
                    answers.append((first := group.copies.start, answer))
                    if group.new and group.owes != "reset":
                        group.new.difference_update(first + copy for copy in answer.copies)
                call = group.owes or "start"
                self.timeouts.note(
                    call, answer.seconds if answer else time.monotonic() - group.since
                )
                group.owes = None
            except ControllerFault:
                raise
            except EnvFailure as error:
                failures[group] = error
            except ConfigError as error:  # only a repeat tells a wrong argument from a busy licence
                failures[group] = EnvFailure(error.message, "refusal", error)
        if self._inspections.due():
            failures = self._end_hangs(failures.keys()) | failures
        failed = {c: own for item in failures.items() for c, own in self._recover(*item).items()}
        return self._arrivals(answers, failed)

    def fileno(self) -> int:
        """It can be read when a worker has answered."""
        return self._selector.fileno()

    def hand_over(self, copy: int, other: "Pool") -> None:
        """A copy that has a worker to itself. It is made anew if the other's env differs."""
        self._starts.pop(copy, None)
        other._adopt(group := self._drop(self._groups[copy]))
        if other.env != self.env:
            other._replace(group, [group.copies])

    def close(self) -> None:
        self._selector.close()
        workers = self._retired
        for group in set(self._groups.values()):
            if isinstance(group.host, InProcess):
                group.host.close()
                continue
            if group.owes and group.copies.start in self.overdue:
                group.host.give_up(0)
            workers.append(group.host)
        close_workers(workers)

    def _answering(self, seconds: float) -> list[_Group]:
        if (first := self._groups.get(0)) and isinstance(first.host, InProcess) and first.owes:
            return [first]
        groups = [key.data for key, _ in self._selector.select(seconds)]
        return sorted(groups, key=lambda group: group.copies.start)

    def _ask(self, group: _Group) -> None:
        own = slice(first := group.copies.start, group.copies.stop)
        starts = {c - first: self._starts.pop(c) for c in [*self._starts] if c in group.copies}
        group.start = next(iter(starts.values()), group.start)
        resets = starts or (self._over[own] & self._due[own]).any()
        group.owes = "reset" if resets else "controlled step" if group.start.rule else "step"
        copies, group.since = np.flatnonzero(self._due[own]).tolist(), time.monotonic()
        group.host.ask("step", copies, self._actions[own].tobytes(), starts, self.levels[own])

    def _arrivals(self, answers: list[tuple[int, Answer]], failed: dict[int, bool]) -> Arrivals:
        copies = np.array([first + c for first, answer in answers for c in answer.copies], int)
        rows = {
            name: np.frombuffer(
                bytearray().join(answer.rows[place] for _, answer in answers), column.dtype
            ).reshape(len(copies), *column.shape)
            for place, (name, column) in enumerate(self.task.copy_columns.items())
        }
        if self._starts:
            wanted = np.array([copy not in self._starts for copy in copies.tolist()], bool)
            copies, rows = copies[wanted], {name: row[wanted] for name, row in rows.items()}
        self._due[copies], self._over[copies] = False, rows["last"]
        self.episode_steps[copies] = (self.episode_steps[copies] + 1) * ~rows["first"]
        # A policy may be what keeps its episodes from their ends, and that is no broken env.
        for copy in copies[rows["first" if self._scoring else "last"]].tolist():
            self.restarts.note_success(copy)
        notes = {first + c: own for first, answer in answers for c, own in answer.notes.items()}
        return Arrivals(copies, rows, notes, failed)

    def _end_hangs(self, failed: Collection[_Group]) -> dict[_Group, EnvFailure]:
        now, overdue, hung = time.monotonic(), set[int](), {}
        frozen, self._inspected = now - self._inspected - self._clock.lap(), now
        for group in sorted(set(self._groups.values()).difference(failed), key=lambda g: g.since):
            if not group.owes or isinstance(group.host, InProcess):
                continue
            group.since = min(max(now, group.since), group.since + frozen)  # its worker was too
            curious = self._curious and not overdue and self._parts(group) == [group.copies]
            repeats = self.restarts.repeats(group.copies.start)
            is_new = group.owes == "start" or any(self._due[copy] for copy in group.new)
            waits_on = curious or group.start.repeated
            late, limit = self.timeouts.limits(group.owes, repeats, waits_on, is_new)
            if now - group.since > limit and not group.host.pipe.poll():
                self._curious &= not curious or len(group.copies) > 1
                hung[group] = group.host.give_up(limit)
            elif now - group.since > late:
                overdue.update(group.copies)
        self.overdue = frozenset(overdue)
        return hung

    def _weigh(self, group: _Group) -> None:
        """Up to its first step, in which it may load or compile a model."""
        assert isinstance(group.host, Worker)
        with suppress(psutil.Error):  # its next answer says what became of it
            nbytes = family_bytes(group.host.supervisor.pid)
            self._room = int(np.clip(SPLIT_SHARE * free_bytes() / max(1, nbytes), 1, self.size))

    def _parts(self, group: _Group) -> list[range]:
        """The copies of each worker that would replace it. A vector env is replaced whole."""
        if len(group.copies) < self.size or (self.task.vector_size and not self._singly):
            return [group.copies]
        if self._scoring:  # it must know whose episode failed, so it rather has fewer copies
            return _singles(range(self._room))
        edges = (self.size * part // self._room for part in range(self._room + 1))
        return list(starmap(range, pairwise(edges)))

    def _recover(self, group: _Group, failure: EnvFailure) -> dict[int, bool]:
        copies, stepping = group.copies, group.owes not in ("start", "reset")
        life = int(self.episode_steps[copies.start]) * stepping
        delay = self.restarts.note(copies, failure, life)
        self.restarts.give_up_on(self.copies)
        self._replace(group, [copies] if failure.kind == LEAK else self._parts(group), delay)
        self._starts = {copy: start for copy, start in self._starts.items() if copy in self.copies}
        lost = [copy for copy in copies if copy not in self._starts]
        self._due[list(self._starts)] = True
        return dict.fromkeys(lost, len(copies) == 1 and bool(group.owes) and failure.kind != LEAK)

    def _replace(self, group: _Group, parts: list[range], delay: float = 0.0) -> None:
        """The old worker ends in its own time. The new ones wait for that, and for the delay."""
        predecessor, old = None, self._drop(group).host
        if isinstance(old, Worker):
            old.release()
            self._retired = [old, *(w for w in self._retired if w.supervisor.is_alive())]
            predecessor = old.supervisor.pid
        else:
            old.close()
        self._open(parts, delay, predecessor)

    def _open(self, parts: list[range], delay: float = 0, after: int | None = None) -> None:
        if not IS_UNIX:  # there a pool is one copy, for scoring
            self.fill(make_batch(self.env, self.task, self.size, singly=True))
            return
        for own in parts:
            sizes, singly = (len(own), self.size // len(own)), self._singly or len(own) < self.size
            worker = Worker(host_in_worker, self.env, self.task, *sizes, singly, delay, after)
            worker.ask("ready")
            self._adopt(_Group(own, worker, "start", time.monotonic() + delay, new=set(own)))

    def _adopt(self, group: _Group) -> None:
        self._groups |= dict.fromkeys(group.copies, group)
        if isinstance(group.host, Worker):
            self._selector.register(group.host.pipe, selectors.EVENT_READ, group)

    def _drop(self, group: _Group) -> _Group:
        for copy in group.copies:
            del self._groups[copy]
            self._due[copy] = False
        if isinstance(group.host, Worker):
            self._selector.unregister(group.host.pipe)
        return group


def _singles(copies: range) -> list[range]:
    return [range(copy, copy + 1) for copy in copies]
