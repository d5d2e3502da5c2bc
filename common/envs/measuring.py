"""Tries an env in a worker: its spaces, what its steps cost, and whether it can share a process."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import psutil

from apex_mesh.common.base.modules import module_of
from apex_mesh.common.base.settings import EnvSettings
from apex_mesh.common.envs.checked import require_finite_rows
from apex_mesh.common.envs.gym_api import Env, close_each, five_values
from apex_mesh.common.envs.make import make_env
from apex_mesh.common.envs.masks import find_mask
from apex_mesh.common.envs.task import TaskSpec
from apex_mesh.common.envs.twins import share_state

MEASURING_SECONDS, FEWEST_STEPS, GUESSED_STEPS = 0.3, 2, 200
SLOW_SECONDS = 1e-3
"""From this cost of a step on, a worker's round trip is worth paying for."""
SLOW_CLOSE_SECONDS = 0.25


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

    @property
    def seconds(self) -> float:
        """Of a step, with its part of the resets."""
        return self.step_seconds + self.reset_seconds / self.episode_steps

    @property
    def slow(self) -> bool:
        return self.seconds >= SLOW_SECONDS


class Specimen:
    """Lives in a worker. Its methods are called in their order here.

    Those after `profile` return why each copy needs a process, if they find a reason.
    """

    def __init__(self, settings: EnvSettings) -> None:
        self._settings, self._empty_bytes = settings, _family_bytes()
        self._born, self._folder = time.monotonic(), Path.cwd()
        self._env, self._rng = make_env(settings), np.random.default_rng(0)
        self._twin: Env | None = None

    def task(self) -> dict[str, Any]:
        """As data, since a user's own space may not be picklable."""
        started, cpu_before = _clock(), _family_cpu_seconds()
        self._task, self._mask = TaskSpec.with_first_mask(self._env)
        self._first_reset_seconds = _clock() - started
        self._first_reset_cpu = max(0.0, _family_cpu_seconds() - cpu_before)
        return self._task.to_data()

    def first_step(self) -> float:
        """It may compile or connect. Returns all the seconds so far."""
        self._step()
        return time.monotonic() - self._born

    def profile(self, most_steps: int) -> EnvProfile:
        started, cpu_before = _clock(), _family_cpu_seconds()
        timings = [self._step() for _ in range(FEWEST_STEPS)]
        while len(timings) < most_steps and _clock() - started < MEASURING_SECONDS:
            timings.append(self._step())
        cpu_seconds = max(0.0, _family_cpu_seconds() - cpu_before) / len(timings)
        step_seconds = fmean(seconds for seconds, _ in timings)
        resets = [seconds for _, seconds in timings if seconds is not None]
        limit = self._env.spec and self._env.spec.max_episode_steps
        episode_steps = len(timings) / len(resets) if resets else limit or GUESSED_STEPS
        if not resets:  # the first may have been slow only once, which matters if steps are fast
            resets = [self._reset() if step_seconds < SLOW_SECONDS else self._first_reset_seconds]
            cpu_seconds += min(self._first_reset_cpu, resets[0]) / episode_steps
        nbytes = max(0, _family_bytes() - self._empty_bytes)
        profile = EnvProfile(step_seconds, fmean(resets), 1.0, nbytes, episode_steps)
        may_share = not (profile.slow or self._settings.isolate or self._task.vector_size)
        self._in_doubt = may_share and module_of(self._settings.id) is not None
        return profile._replace(cpu_share=cpu_seconds / max(cpu_seconds, profile.seconds, 1e-9))

    def make_twin(self) -> str | None:
        """Only a user's own env that might share a process gets one."""
        if not self._in_doubt:
            return None
        if Path.cwd() != self._folder:
            return "The env changes the working directory."
        if psutil.Process().children():
            return "The env starts processes."
        try:
            self._twin = make_env(self._settings)
            self._twin.reset(seed=1)
        except Exception as error:
            return f"A second env failed with {error!r}."
        return None

    def play_beside_twin(self) -> str | None:
        """The further steps give a rare failure its chance to show."""
        if self._twin is None:
            return None
        if share_state(self._env, self._twin, self._task):
            return "Copies of the env in one process change each other's episodes."
        self._reset()
        deadline = time.monotonic() + MEASURING_SECONDS
        while time.monotonic() < deadline:
            self._step()
        return None

    def close_twin(self) -> str | None:
        started, twin, self._twin = _clock(), self._twin, None
        if twin:
            twin.close()
        return "The env closes slowly." if _clock() - started > SLOW_CLOSE_SECONDS else None

    def close(self) -> None:
        close_each(filter(None, [self._env, self._twin]))

    def _step(self) -> tuple[float, float | None]:
        """The seconds of one step, and of the reset after it if the episode ended."""
        action, started = self._task.actions.random(self._mask, self._rng), _clock()
        observation, reward, terminal, timeout, info = five_values(self._env.step(action))
        seconds, self._mask = _clock() - started, find_mask(observation, info)
        row = self._task.blank_step(1)
        row["reward"][0], row["last"][0], row["terminal"][0] = reward, terminal, terminal
        self._task.observe(row, 0, observation, info)
        require_finite_rows(row, self._task, self._settings.id)
        return seconds, self._reset() if terminal or timeout else None

    def _reset(self) -> float:
        started = _clock()
        self._mask = find_mask(*self._env.reset())
        return _clock() - started


def _clock() -> float:
    """It stands still while this thread waits for a core, so a busy machine makes no env slow."""
    waited = 0
    with suppress(OSError):  # only Linux says
        waited = int(Path("/proc/thread-self/schedstat").read_text().split()[1])
    return time.perf_counter() - waited / 1e9


def _family_sum(figure: Callable[[psutil.Process], float]) -> float:
    """Over this process and its descendants."""
    total, own = 0.0, psutil.Process()
    for process in [own, *own.children(recursive=True)]:
        with suppress(psutil.Error):  # it has just ended
            total += figure(process)
    return total


def _family_cpu_seconds() -> float:
    """psutil counts in ticks of 10 ms, so this process's own time is read more finely."""
    ticked = _family_sum(lambda process: sum(process.cpu_times()[:4]))
    return ticked - sum(psutil.Process().cpu_times()[:2]) + time.process_time()


def _family_bytes() -> int:
    return int(_family_sum(lambda process: process.memory_info().rss))
