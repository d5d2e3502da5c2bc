"""Steps envs in this process: in a loop, or in the way that their kind asks for."""

import logging
from dataclasses import replace
from functools import cache
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode

from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.base.settings import EnvSettings
from apex_mesh.common.envs.atari import AtariBatch, is_atari, shows_atari_frames
from apex_mesh.common.envs.controller import Controlled
from apex_mesh.common.envs.gym_api import Env, close_each, five_values
from apex_mesh.common.envs.interface import EnvBatch
from apex_mesh.common.envs.lookup import BUILT_IN, find_env
from apex_mesh.common.envs.make import as_single_env, make_own, open_parameters
from apex_mesh.common.envs.native import NativeBatch
from apex_mesh.common.envs.parallel import ParallelBatch
from apex_mesh.common.envs.task import TaskSpec
from apex_mesh.common.envs.vector import Vector, VectorBatch, autoreset_mode
from apex_mesh.common.protocol.wire import Array, Arrays

log = logging.getLogger(__name__)


class LoopBatch(EnvBatch):
    """Ordinary envs, stepped one after another."""

    def __init__(self, envs: list[Env], task: TaskSpec) -> None:
        super().__init__(len(envs))
        self._envs, self._task = envs, task
        self._ended = [False] * self.size

    def reset(self, seed: int) -> Arrays:
        step = self._task.blank_step(self.size)
        step["first"][:] = True
        for index in range(self.size):
            self._task.observe(step, index, *self._reset(index, seed=seed + index))
        self._ended = [False] * self.size
        return step

    def step(self, actions: Array, needed: Array | None = None) -> Arrays:
        step = self._task.blank_step(self.size)
        moves = self._task.actions.for_each_env(actions)
        indices = range(self.size) if needed is None else np.flatnonzero(needed).tolist()
        for index in indices:
            env = self._envs[index]
            if self._ended[index]:
                observation, info = self._reset(index)
                step["first"][index] = True
            else:
                answer = five_values(env.step(moves[index]))
                observation, step["reward"][index], terminal, timeout, info = answer
                self.note_step(step, index, terminal, timeout, info)
            self._task.observe(step, index, observation, info)
        self._ended = step["last"].tolist()
        return step

    def _reset(self, index: int, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        self.tallies[index] = {}
        if (level := self.levels[index]) is not None:
            arguments["options"] = {"level": level}
        return self._envs[index].reset(**arguments)

    def close(self) -> None:
        close_each(self._envs)


def local_batch(
    settings: EnvSettings,
    task: TaskSpec,
    size: int,
    controller: str | None = None,
    paired: bool = False,
) -> EnvBatch:
    """Envs in this very process. With a `controller`, that acts and their actions are ignored.

    `paired` envs play the episodes that a controller's would, which no vectorised form does. A
    vector env that cannot be told its size keeps its own.
    """
    spec, singly = find_env(settings.id), bool(controller or paired)
    if isinstance(spec, EnvSpec):
        if shows_atari_frames(spec, settings) and not (singly or settings.wrappers):
            return AtariBatch(spec, settings, size, task.actions.for_envs)
        if native := _native(spec, settings, task, size, singly):
            return _vector_batch(native, task, masks_fit=spec.id in BUILT_IN)
    together = task.vector_size and not (singly or settings.isolate)
    owns = [make_own(settings, size)] if together else [make_own(settings) for _ in range(size)]
    envs = [as_single_env(own, settings) for own in owns]
    _require_same_rows(envs[0], settings, task)
    if together:
        return _vector_batch(owns[0], task, masks_fit=False)
    if task.agents:
        return ParallelBatch(owns, task, controller)
    return LoopBatch([Controlled(env, controller) if controller else env for env in envs], task)


def _require_same_rows(env: Env, settings: EnvSettings, task: TaskSpec) -> None:
    own = env.observation_space, env.action_space
    facts: dict[str, Any] = {"agents": 0} | getattr(env, "task_facts", {})
    here = replace(task, observation_space=own[0], action_space=own[1], **facts)
    if (here.row_columns, here.agents) != (task.row_columns, task.agents):
        agents = f" and {here.agents} agents" * (here.agents != task.agents)
        raise ConfigError(
            f"{settings.id} has the spaces {own}{agents} here, but the run was made with "
            f"{task.observation_space, task.action_space}. Is it the same version of the env?"
        )


def _vector_batch(envs: Vector, task: TaskSpec, masks_fit: bool) -> EnvBatch:
    plain = isinstance(task.observation_space, gym.spaces.Box) and (masks_fit or not task.masked)
    as_they_come = plain and autoreset_mode(envs) == AutoresetMode.NEXT_STEP
    return NativeBatch(envs, task) if as_they_come else VectorBatch(envs, task)


def _native(
    spec: EnvSpec, settings: EnvSettings, task: TaskSpec, size: int, singly: bool
) -> Vector | None:
    """The registered vectorised form, if there is one that gives the rows of a plain loop."""
    if settings.isolate or not spec.vector_entry_point:
        return None
    foreign = spec.id not in BUILT_IN
    obstacles = {
        "wrappers are made for single envs": settings.wrappers or spec.additional_wrappers,
        "a controller's episodes need a seed each": singly,
        "it may not know env.kwargs": foreign and settings.kwargs,
        "it may not know masks or levels": foreign and (task.masked or task.levels),
        "each copy needs an env_index": "env_index" in open_parameters(spec),
        "it shows other observations": is_atari(spec),
    }
    if not (reason := next((text for text, holds in obstacles.items() if holds), None)):
        envs = gym.make_vec(spec.id, size, "vector_entry_point", **settings.kwargs)  # type: ignore[arg-type]
        if "autoreset_mode" not in envs.metadata:
            reason = "it declares no autoreset mode"
        elif envs.single_observation_space != task.observation_space:
            reason = "it shows other observations"
        else:
            return envs
        envs.close()
    _say_dropped(spec.id, reason)
    return None


@cache
def _say_dropped(env: str, reason: str) -> None:
    log.info("%s is stepped in a loop, and not as its native vector env: %s.", env, reason)
