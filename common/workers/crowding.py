"""Finds out how many copies of an env work at once, each in a process of its own.

A licence or a rig may admit only a few. Copies that share a file or a server may all seem to work,
and change each other's episodes.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.base.machine import cores
from apex_mesh.common.base.process import Stop
from apex_mesh.common.base.settings import EnvSettings
from apex_mesh.common.envs.failures import EnvFailure
from apex_mesh.common.envs.make import make_copy
from apex_mesh.common.protocol.wire import Array
from apex_mesh.common.spaces.task import TaskSpec
from apex_mesh.common.workers.measuring import EnvProfile
from apex_mesh.common.workers.sharing import STEPS, is_disturbed, trace
from apex_mesh.common.workers.timeouts import FACTOR, LEAST_SECONDS
from apex_mesh.common.workers.worker import Worker, close_workers

TRIES, TRACE_SECONDS, FEWEST_STEPS = 3, 0.5, 3
"""A simulator may fail now and then. The others bound the steps that are compared."""


class Crowding(NamedTuple):
    """Why an env can have only so many copies."""

    most: int
    reason: str


class _Copy:
    """Lives in a worker."""

    def __init__(self, settings: EnvSettings, task: TaskSpec) -> None:
        env = make_copy(settings)
        self.trace, self.close = partial(trace, [env], task), env.close


class _Crowd:
    """Owns the workers that still answer."""

    def __init__(self, make: Callable[[], Worker], seconds: float, stop: Stop | None) -> None:
        self._make, self._seconds, self._stop = make, seconds, stop
        self.workers, self.hung = list[Worker](), False

    def grow_to(self, size: int) -> None:
        """A new copy may also push out an old one, so all play once more."""
        self.workers += [self._make() for _ in range(size - len(self.workers))]
        for _ in range(2):
            self.play(2, len(self.workers))

    def play(self, steps: int, copies: int) -> Array | None:
        """The first few at once, each from another seed. Returns the first one's rows."""
        playing, traces, deadline = self.workers[:copies], {}, time.monotonic() + self._seconds
        for seed, worker in enumerate(playing):
            worker.ask("trace", steps, seed)
        for worker in playing:
            try:
                traces[worker] = worker.answer_within(deadline - time.monotonic(), self._stop)
            except (EnvFailure, ConfigError) as error:
                self.hung |= getattr(error, "kind", "") == "hung"
        close_workers(failed := [worker for worker in playing if worker not in traces])
        self.workers = [worker for worker in self.workers if worker not in failed]
        return traces.get(playing[0]) if playing else None


def find_crowding(
    settings: EnvSettings,
    task: TaskSpec,
    profile: EnvProfile,
    start_seconds: float,
    wanted: int,
    stop: Stop | None,
) -> Crowding | None:
    """None if all that are `wanted` work. `start_seconds` is what one took to its first step."""
    steps = int(np.clip(TRACE_SECONDS / max(profile.step_seconds, 1e-9), FEWEST_STEPS, STEPS))
    usual = start_seconds * max(1, wanted / cores()) + steps * profile.seconds
    crowd = _Crowd(partial(Worker, _Copy, settings, task), 2 * LEAST_SECONDS + FACTOR * usual, stop)

    def play(copies: int) -> Any:
        if (rows := crowd.play(steps, copies)) is None:
            raise EnvFailure("It proves nothing.")
        return rows

    try:
        most = 0
        for _ in range(TRIES):
            if most < wanted and not (crowd.hung and most == len(crowd.workers)):
                crowd.grow_to(wanted)
                most = max(most, len(crowd.workers))
        with suppress(EnvFailure):
            if most > 1 and is_disturbed(partial(play, 1), partial(play, most)):
                cause = "as when they share a file or a server"
                return Crowding(1, f"Copies of the env change each other's episodes, {cause}.")
        reason = f"Of {wanted} copies of the env, only {most} worked at once."
        return Crowding(most, reason) if 0 < most < wanted else None
    finally:
        close_workers(crowd.workers)
