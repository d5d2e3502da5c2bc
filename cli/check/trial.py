"""Plays an env at random, and notes what would spoil a run."""

import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.base.settings import Config, EnvSettings
from apex_mesh.common.envs.failures import EnvFailure, own_traceback
from apex_mesh.common.envs.gym_api import Env, five_values
from apex_mesh.common.envs.make import make_env
from apex_mesh.common.envs.masks import find_mask
from apex_mesh.common.envs.patience import Patience
from apex_mesh.common.envs.spaces import parts_of
from apex_mesh.common.envs.task import MASK, TaskSpec
from apex_mesh.common.envs.worker import Worker
from apex_mesh.common.protocol.wire import Array

REPORT_SECONDS = 0.1


@dataclass
class Trial:
    """What random play has shown so far."""

    steps: int = 0
    seconds: float = 0.0
    """Spent in the env."""
    episodes: int = 0
    ended_steps: int = 0
    """The steps of those episodes, without the one under way."""
    rewards: list[float] = field(default_factory=list)
    faults: dict[str, str] = field(default_factory=dict)
    """The first of each kind."""
    warnings: dict[str, str] = field(default_factory=dict)
    """The same for what training can live with."""

    def note(self, kind: str, text: str, harmless: bool = False) -> None:
        notes = self.warnings if harmless else self.faults
        notes.setdefault(kind, f"At step {self.steps}: {text}")


def play_at_random(config: Config[Any], task: TaskSpec, steps: int, seconds: float) -> Trial:
    """In a worker, since the env may crash or hang."""
    trial, patience, goes_on = Trial(), Patience(config.actor.hung_seconds), True
    with closing(Worker(_Tester, config.env, task, steps, seconds)) as worker:
        try:
            while goes_on:
                started = time.monotonic()
                worker.ask("play")
                limit = patience.limit("step" if trial.steps else "start", repeats=1)
                trial, goes_on = worker.answer_within(limit)
                patience.note("step", time.monotonic() - started)
        except EnvFailure as failure:
            trial.note("failure", failure.message)
    return trial


class _Tester:
    """Lives in a worker."""

    def __init__(self, settings: EnvSettings, task: TaskSpec, steps: int, seconds: float) -> None:
        env, self._trial = make_env(settings), Trial()
        self._steps = _play(env, task, self._trial, steps, time.monotonic() + seconds)
        self.close = env.close

    def play(self) -> tuple[Trial, bool]:
        """For a moment. Returns all so far, and whether there is more to play."""
        until, first = time.monotonic() + REPORT_SECONDS, not self._trial.steps
        try:
            for _ in self._steps:
                if first or time.monotonic() > until:
                    return self._trial, True
        except ConfigError as error:
            self._trial.note("contract", error.message)
        except Exception as error:
            self._trial.note("exception", f"The env failed.\n{own_traceback(error)}")
        return self._trial, False


def _play(env: Env, task: TaskSpec, trial: Trial, steps: int, deadline: float) -> Iterator[None]:
    rng = np.random.default_rng(0)
    mask = _look(task, trial, *env.reset(seed=0), over=False)
    while trial.steps < steps and time.monotonic() < deadline:
        action, started = task.actions.random(mask, rng), time.perf_counter()
        answer: Any = env.step(action)
        trial.seconds, trial.steps = trial.seconds + time.perf_counter() - started, trial.steps + 1
        observation, reward, terminal, timeout, info = five_values(answer)
        if reward is None or not np.isfinite(reward):
            trial.note("reward", f"The reward is {reward}, and not one finite number.")
        else:
            trial.rewards.append(float(reward))
        mask = _look(task, trial, observation, info, over=terminal)
        if terminal or timeout:
            started = time.perf_counter()
            observation, info = env.reset()
            trial.seconds += time.perf_counter() - started
            trial.episodes, trial.ended_steps = trial.episodes + 1, trial.steps
            mask = _look(task, trial, observation, info, over=False)
        yield


def _look(task: TaskSpec, trial: Trial, observation: Any, info: dict[str, Any], over: bool) -> Any:
    """Returns the env's action mask, if training would heed one."""
    if not isinstance(info, dict):
        raise ConfigError(f"The info is {info!r}, and not a dict.")
    for part in parts_of(task.observation_space, observation):
        if fault := _fault(*part):
            trial.note(fault.partition(":")[0], fault, harmless=_nearly_inside(*part[1:]))
    task.observe(step := task.blank_step(1), 0, observation, info)
    if task.masked and not over and not step[MASK].any():
        trial.note("no action", "The action mask allows nothing, but the episode goes on.")
    has_mask = (mask := find_mask(observation, info)) is not None
    if has_mask and not task.masked:
        trial.note("late mask", "There is an action mask. It is ignored, as reset gave none.")
    if task.masked and not has_mask and not over:
        trial.note("lost mask", "The action mask is missing, so every action counts as legal.")
    return mask if task.masked else None


def _fault(name: str, space: Space[Any], array: Array) -> str | None:
    """Unlike `space.contains`, it lets another dtype pass, as training does."""
    if not np.isfinite(array).all():
        return f"{name} holds NaN or infinity."
    if isinstance(space, spaces.Box) and space.dtype.kind == "f":
        array = array.astype(space.dtype)
    inside = (
        (space.low <= array).all() and (array <= space.high).all()
        if isinstance(space, spaces.Box)
        else array.astype(space.dtype) in space
    )
    if inside:
        return None
    return f"{name} lies outside its space: its values span {array.min()} to {array.max()}."


def _nearly_inside(space: Space[Any], array: Array) -> bool:
    """Floats within half their range of it. Further out, the space is likely for other units."""
    if not isinstance(space, spaces.Box) or space.dtype.kind != "f":
        return False
    low, high = space.low.astype(float), space.high.astype(float)
    ends = np.nan_to_num([low, high], posinf=0, neginf=0)
    slack = np.where(np.isfinite(high - low), high - low, abs(ends).max(0, initial=1)) / 2
    return bool((np.isfinite(array) & (low - slack <= array) & (array <= high + slack)).all())
