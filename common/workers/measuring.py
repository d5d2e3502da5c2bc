"""Tries an env in a worker: its spaces, what its steps cost, and whether it can share a process."""

import time
from collections.abc import Collection
from contextlib import chdir
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import psutil

from apex_mesh.common.base.machine import family_bytes, family_sum
from apex_mesh.common.base.modules import is_fmu, modules_named
from apex_mesh.common.base.platforms import seconds_without_a_core
from apex_mesh.common.base.settings import ActionSettings, EnvSettings
from apex_mesh.common.base.sources import Digests, digests, file_digests, own_modules
from apex_mesh.common.envs.batches import at_random
from apex_mesh.common.envs.declared import task_of
from apex_mesh.common.envs.failures import require_finite_rows
from apex_mesh.common.envs.lookup import find_env, is_known
from apex_mesh.common.envs.make import as_single_env, make_copy, open_parameters
from apex_mesh.common.workers.sharing import STEPS, obstacle_to_sharing, trace

MEASURING_SECONDS, FEWEST_STEPS, GUESSED_STEPS = 0.3, 2, 200
FORK_SECONDS = 0.04
GLIMPSE_SECONDS = 0.1
"""Episodes are compared by the steps that fit in this, unless a reset takes ten times as long."""
SLOW_SECONDS = 1e-3
"""From this cost of a step on, a worker's round trip is worth paying for."""


class EnvProfile(NamedTuple):
    """What one copy of an env costs."""

    step_seconds: float
    reset_seconds: float
    cpu_share: float
    """Of its time, that in which the env or its child processes compute."""
    nbytes: int
    """With its child processes."""
    episode_steps: float
    """As seen, or else the env's time limit, or else a guess."""
    start_seconds: float = 1.0
    """The CPU time that a worker takes to its first step."""

    @property
    def seconds(self) -> float:
        """Of a step, with its part of the resets."""
        return self.step_seconds + self.reset_seconds / self.episode_steps

    @property
    def slow(self) -> bool:
        return self.seconds >= SLOW_SECONDS


class ExaminedEnv:
    """Lives in a worker. Its methods are called in their order here."""

    def __init__(self, settings: EnvSettings) -> None:
        self._settings, self._empty_bytes = settings, family_bytes()
        self._born, self._folder = time.monotonic(), Path.cwd()
        self._cpu_at_birth = _family_cpu_seconds()
        self._env = make_copy(settings)

    def close(self) -> None:
        self._env.close()

    def task(self, actions: ActionSettings | None = None) -> dict[str, Any]:
        """As data, since a user's own space may not be picklable. Even its steps keep the rules."""
        task = task_of(as_single_env(self._env, self._settings))
        self._task = task.under(actions) if actions and not task.agents else task
        self._rows = at_random([self._env], self._task)
        return self._task.to_data()

    def code(self, modules: Collection[str] = ()) -> Digests:
        named = modules_named({"env": self._settings.model_dump(mode="json")})
        with chdir(self._folder):
            own = self._settings
            files = [own.id, own.kwargs.get("inputs")] * is_fmu(own.id)
            return digests({*modules, *own_modules(named)}) | file_digests(files)

    later_code = code
    """Steps may import more."""

    def first_step(self) -> float:
        """It may compile or connect. Returns all the seconds so far."""
        self._reset, _ = self._timed(), self._timed()
        self._start_seconds = _family_cpu_seconds() - self._cpu_at_birth + FORK_SECONDS
        return time.monotonic() - self._born

    def profile(self, most_steps: int) -> EnvProfile:
        started, cpu_before = _clock(), _family_cpu_seconds()
        steps, resets = list[float](), list[float]()
        while len(steps) < FEWEST_STEPS or (
            len(steps) < most_steps and _clock() - started < MEASURING_SECONDS
        ):
            seconds, is_reset = self._timed()
            (resets if is_reset else steps).append(seconds)
        cpu_seconds = max(0.0, _family_cpu_seconds() - cpu_before) / len(steps)
        length = len(steps) / len(resets) if resets else self._task.time_limit or GUESSED_STEPS
        nbytes = max(0, family_bytes() - self._empty_bytes)
        profile = EnvProfile(fmean(steps), fmean(resets or self._reset[:1]), 1.0, nbytes, length)
        self._may_share = not (profile.slow or self._settings.isolate or self._task.vector_size)
        measured = profile.seconds if resets else profile.step_seconds
        share = cpu_seconds / max(cpu_seconds, measured, 1e-9)
        self._profile = profile._replace(cpu_share=share, start_seconds=self._start_seconds)
        return self._profile

    def needs_a_process(self) -> str | None:
        if not self._may_share or is_known(self._settings):
            return None
        if self._env.metadata.get("one_per_process"):
            return "The env allows one instance in a process."
        if Path.cwd() != self._folder:
            return "The env changes the working directory."
        return obstacle_to_sharing(self._env, self._settings, self._task)

    def repeats_itself(self) -> bool:
        """Whether it plays one episode for any seed, and a new instance another. Such a simulator
        draws its luck when it is made, so a run would learn and score just a few episodes.
        """
        settings, task, profile = self._settings, self._task, self._profile
        by_design = task.vector_size or "env_index" in open_parameters(find_env(settings.id))
        lone = self._env.metadata.get("one_per_process") or Path.cwd() != self._folder
        if by_design or lone or is_known(settings) or profile.reset_seconds > 10 * GLIMPSE_SECONDS:
            return False
        steps = int(np.clip(GLIMPSE_SECONDS / max(profile.step_seconds, 1e-9), 2, STEPS))

        def play(seed: int) -> bytes:
            return trace([self._env], task, steps, seed).tobytes()

        if (first := play(0)) != play(1):
            return False
        self._env.close()
        self._env = make_copy(settings)
        return first != play(0) == play(1)

    def _timed(self) -> tuple[float, bool]:
        """The seconds of the next row, and whether that was a reset."""
        started = _clock()
        rows = require_finite_rows(next(self._rows), self._task, self._settings.id)
        return max(0.0, _clock() - started), bool(rows["first"][0])


def _clock() -> float:
    """It stands still while this thread waits for a core, so a busy machine makes no env slow."""
    while True:  # a wait between the two readings would be taken off before it had been counted
        waited, now = seconds_without_a_core(), time.perf_counter()
        if waited == seconds_without_a_core():
            return now - waited


def _family_cpu_seconds() -> float:
    """psutil counts in ticks of 10 ms, so this process's own time is read more finely."""
    ticked = family_sum(lambda process: sum(process.cpu_times()[:4]))
    return ticked - sum(psutil.Process().cpu_times()[:2]) + time.process_time()
