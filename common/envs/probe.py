"""Meets an env in a worker: reads its spaces, and measures what its steps cost."""

import logging
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import psutil

from apex_mesh.common.base.errors import RunError
from apex_mesh.common.base.modules import module_of
from apex_mesh.common.base.process import Stop, Stopped
from apex_mesh.common.base.settings import EnvSettings
from apex_mesh.common.envs.make import make_env
from apex_mesh.common.envs.masks import find_mask
from apex_mesh.common.envs.task import TaskSpec
from apex_mesh.common.envs.worker import Worker

log = logging.getLogger(__name__)
MEASURING_SECONDS, FEWEST_STEPS, MOST_STEPS = 0.3, 2, 400
GUESSED_STEPS, TRIES = 200, 3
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

    @property
    def seconds(self) -> float:
        """Of a step, with its part of the resets."""
        return self.step_seconds + self.reset_seconds / self.episode_steps

    @property
    def slow(self) -> bool:
        return self.seconds >= SLOW_SECONDS


class Findings(NamedTuple):
    """What the learner knows of an env before it trains."""

    task: TaskSpec
    profile: EnvProfile | None = None
    """None if it was not measured, or made no step."""
    needs_a_process: bool = False
    """Whether a second instance in the same process fails, or a step killed the process."""


def probe_task(settings: EnvSettings) -> TaskSpec:
    if settings.isolate:
        return probe(settings, measure=False).task
    with closing(make_env(settings)) as env:
        return TaskSpec.of(env)


def probe(
    settings: EnvSettings,
    measure: bool,
    stop: Stop | None = None,
    meanwhile: Callable[[], object] | None = None,
) -> Findings:
    """A fault in the steps is left for the actors to report, with their restarts.

    `meanwhile` is for a process that has just started, and loads torch while the worker is busy.
    """
    with closing(Worker(_Probe, settings, fork=meanwhile is not None)) as worker:
        for method in ("task", "profile", "fault_of_a_twin") if measure else ("task",):
            worker.ask(method)
        if meanwhile:
            meanwhile()

        def answer() -> Any:
            while not worker.pipe.poll(0.05):
                if stop and stop.requested:
                    raise Stopped
            return worker.answer()

        task, profile = TaskSpec.from_data(answer()), None
        if not measure:
            return Findings(task)
        try:
            profile = answer()
            fault = answer()
        except RunError as error:
            fault = error.message
        if fault:
            log.info("%s So each gets a process of its own.", fault)
        return Findings(task, profile, needs_a_process=bool(fault))


class _Probe:
    """Lives in a worker."""

    def __init__(self, settings: EnvSettings) -> None:
        self._settings, self._empty_bytes = settings, _family_bytes()
        self._env = make_env(settings)
        self._slow, self.close = False, self._env.close

    def task(self) -> dict[str, Any]:
        """As data, since a user's own space may not be picklable."""
        started, cpu_before = _clock(), _family_cpu_seconds()
        self._task, self._mask = TaskSpec.with_first_mask(self._env)
        self._first_reset_seconds = _clock() - started
        self._first_reset_cpu = max(0.0, _family_cpu_seconds() - cpu_before)
        return self._task.to_data()

    def profile(self) -> EnvProfile | None:
        """A simulator may fail now and then, so it gets a few tries."""
        for attempt in range(TRIES):
            with suppress(Exception):
                if attempt:
                    self._reset()
                self._slow = (profile := self._measure()).slow
                return profile
        return None

    def _measure(self) -> EnvProfile:
        rng = np.random.default_rng(0)
        self._step(rng)  # the first may compile or connect
        started, cpu_before = _clock(), _family_cpu_seconds()
        timings = [self._step(rng) for _ in range(FEWEST_STEPS)]
        while len(timings) < MOST_STEPS and _clock() - started < MEASURING_SECONDS:
            timings.append(self._step(rng))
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
        return profile._replace(cpu_share=cpu_seconds / max(cpu_seconds, profile.seconds, 1e-9))

    def fault_of_a_twin(self) -> str | None:
        """Only a user's own env that might share a process is tried."""
        if self._slow or self._settings.isolate is not None or not module_of(self._settings.id):
            return None
        try:
            with closing(make_env(self._settings)) as twin:
                twin.reset(seed=1)
        except Exception as error:
            return f"A second env failed with {error!r}."
        return None

    def _step(self, rng: np.random.Generator) -> tuple[float, float | None]:
        """The seconds of one step, and of the reset after it if the episode ended."""
        action, started = self._task.actions.random(self._mask, rng), _clock()
        observation, _, terminated, truncated, info = self._env.step(action)
        seconds, self._mask = _clock() - started, find_mask(observation, info)
        return seconds, self._reset() if terminated or truncated else None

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
