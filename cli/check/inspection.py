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
from apex_mesh.common.envs.make import as_single_env, make_copy
from apex_mesh.common.protocol.wire import Array
from apex_mesh.common.spaces.masks import MASK, find_mask
from apex_mesh.common.spaces.structure import parts_of
from apex_mesh.common.spaces.task import TaskSpec
from apex_mesh.common.workers.timeouts import Timeouts
from apex_mesh.common.workers.worker import Worker

REPORT_SECONDS = 0.1


@dataclass
class Inspection:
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


def play_at_random(config: Config[Any], task: TaskSpec, steps: int, seconds: float) -> Inspection:
    """In a worker, since the env may crash or hang."""
    found, timeouts, goes_on = Inspection(), Timeouts(config.actor.hung_seconds), True
    with closing(Worker(_Inspector, config.env, task, steps, seconds)) as worker:
        try:
            while goes_on:
                started = time.monotonic()
                worker.ask("play")
                limit = timeouts.limit("step" if found.steps else "start", repeats=1)
                found, goes_on = worker.answer_within(limit)
                timeouts.note("step", time.monotonic() - started)
        except EnvFailure as failure:
            found.note("failure", failure.message)
    return found


class _Inspector:
    """Lives in a worker."""

    def __init__(self, settings: EnvSettings, task: TaskSpec, steps: int, seconds: float) -> None:
        env, self._found = as_single_env(make_copy(settings), settings), Inspection()
        self._steps = _play(env, task, self._found, steps, time.monotonic() + seconds)
        self.close = env.close

    def play(self) -> tuple[Inspection, bool]:
        """For a moment. Returns all so far, and whether there is more to play."""
        until, first = time.monotonic() + REPORT_SECONDS, not self._found.steps
        try:
            for _ in self._steps:
                if first or time.monotonic() > until:
                    return self._found, True
        except ConfigError as error:
            self._found.note("contract", error.message)
        except Exception as error:
            self._found.note("exception", f"The env failed.\n{own_traceback(error)}")
        return self._found, False


def _play(
    env: Env, task: TaskSpec, found: Inspection, steps: int, deadline: float
) -> Iterator[None]:
    rng = np.random.default_rng(0)
    mask = _look(task, found, *env.reset(seed=0), over=False)
    while found.steps < steps and time.monotonic() < deadline:
        action, started = task.actions.random(mask, rng), time.perf_counter()
        answer: Any = env.step(action)
        found.seconds, found.steps = found.seconds + time.perf_counter() - started, found.steps + 1
        observation, reward, terminal, timeout, info = five_values(answer)
        if reward is None or not np.isfinite(reward):
            found.note("reward", f"The reward is {reward}, and not one finite number.")
        else:
            found.rewards.append(float(reward))
        mask = _look(task, found, observation, info, over=terminal)
        if terminal or timeout:
            started = time.perf_counter()
            observation, info = env.reset()
            found.seconds += time.perf_counter() - started
            found.episodes, found.ended_steps = found.episodes + 1, found.steps
            mask = _look(task, found, observation, info, over=False)
        yield


def _look(
    task: TaskSpec, found: Inspection, observation: Any, info: dict[str, Any], over: bool
) -> Any:
    """Returns the env's action mask, if training would heed one."""
    if not isinstance(info, dict):
        raise ConfigError(f"The info is {info!r}, and not a dict.")
    for part in parts_of(task.observation_space, observation):
        if fault := _fault(*part):
            found.note(fault.partition(":")[0], fault, harmless=_nearly_inside(*part[1:]))
    task.observe(step := task.blank_step(1), 0, observation, info)
    if task.masked and not over and not step[MASK].any():
        found.note("no action", "The action mask allows nothing, but the episode goes on.")
    has_mask = (mask := find_mask(observation, info)) is not None
    if has_mask and not task.masked:
        found.note("late mask", "There is an action mask. It is ignored, as reset gave none.")
    if task.masked and not has_mask and not over:
        found.note("lost mask", "The action mask is missing, so every action counts as legal.")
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
