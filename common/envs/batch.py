"""Several envs stepped as one. The step after an episode's last row resets that env."""

from typing import Any, Protocol

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode, VectorEnv

from apex_mesh.common.config import EnvSettings
from apex_mesh.common.envs.atari import AtariBatch, is_atari
from apex_mesh.common.envs.make import Env, find_env, make_env
from apex_mesh.common.envs.task import Task
from apex_mesh.common.errors import ConfigError
from apex_mesh.common.wire import Array, Arrays


class EnvBatch(Protocol):
    """Each call returns new arrays [envs, ...], one for each of the task's step columns."""

    size: int

    def reset(self, seed: int) -> Arrays: ...

    def step(self, actions: Array, needed: Array | None = None) -> Arrays:
        """Envs that are not `needed` may be skipped; their rows mean nothing until `reset`."""

    def close(self) -> None: ...


class LoopBatch:
    """Ordinary envs, stepped one after another."""

    def __init__(self, envs: list[Env], task: Task) -> None:
        self.size, self._envs, self._task = len(envs), envs, task
        self._ended = [False] * self.size

    def reset(self, seed: int) -> Arrays:
        step = self._task.blank_step(self.size)
        step["first"][:] = True
        for index, env in enumerate(self._envs):
            self._task.observe(step, index, *env.reset(seed=seed + index))
        self._ended = [False] * self.size
        return step

    def step(self, actions: Array, needed: Array | None = None) -> Arrays:
        step = self._task.blank_step(self.size)
        moves = self._task.env_actions(actions).tolist()
        for index in range(self.size) if needed is None else np.flatnonzero(needed).tolist():
            env = self._envs[index]
            if self._ended[index]:
                observation, info = env.reset()
                step["first"][index] = True
            else:
                observation, step["reward"][index], terminal, timeout, info = env.step(moves[index])
                if terminal or timeout:
                    step["last"][index], step["terminal"][index] = True, terminal
            self._task.observe(step, index, observation, info)
        self._ended = step["last"].tolist()
        return step

    def close(self) -> None:
        for env in self._envs:
            env.close()


class NativeBatch:
    """An env's own vectorised form, which steps all copies in a few array operations."""

    def __init__(self, envs: VectorEnv[Any, Any, Any], task: Task) -> None:
        self.size, self._envs, self._task = envs.num_envs, envs, task
        self._ended = np.ones(self.size, bool)

    def reset(self, seed: int) -> Arrays:
        observations, _ = self._envs.reset(seed=seed)
        self._ended, no = np.ones(self.size, bool), np.zeros(self.size, bool)
        return self._rows(observations, np.zeros(self.size), no, no)

    def step(self, actions: Array, needed: Array | None = None) -> Arrays:
        return self._rows(*self._envs.step(self._task.env_actions(actions))[:4])

    def _rows(self, observations: Array, rewards: Array, terminal: Array, timeout: Array) -> Arrays:
        first, self._ended = self._ended, np.logical_or(terminal, timeout)
        return {
            "obs": observations.astype(self._task.observation.dtype),
            "reward": rewards.astype(np.float32),
            "first": first,
            "last": self._ended,
            "terminal": terminal.astype(bool),
        }

    def close(self) -> None:
        self._envs.close()


def make_batch(settings: EnvSettings, task: Task, size: int) -> EnvBatch:
    spec = find_env(settings.id)
    if isinstance(spec, EnvSpec) and is_atari(spec):
        return AtariBatch(spec, settings, size)
    if isinstance(spec, EnvSpec) and not settings.kwargs and (native := _native(spec, task, size)):
        return NativeBatch(native, task)
    envs = [make_env(settings) for _ in range(size)]
    own = envs[0].observation_space, envs[0].action_space
    if Task(*own, task.masked).row_columns != task.row_columns:  # type: ignore[arg-type]
        raise ConfigError(
            f"{settings.id} has the spaces {own} here, but the run was made with "
            f"{task.observation_space, task.action_space}. Is it the same version of the env?"
        )
    return LoopBatch(envs, task)


def _native(spec: EnvSpec, task: Task, size: int) -> VectorEnv[Any, Any, Any] | None:
    """The vectorised form, if there is one that gives the rows of a plain loop.

    It need not take the single env's arguments or wrappers, so it is not used with either.
    """
    plain = isinstance(task.observation_space, gym.spaces.Box) and not task.masked
    if spec.additional_wrappers or not (plain and spec.vector_entry_point):
        return None
    envs = gym.make_vec(spec.id, size, vectorization_mode="vector_entry_point")
    same_rows = envs.metadata.get("autoreset_mode") == AutoresetMode.NEXT_STEP
    if same_rows and envs.single_observation_space == task.observation_space:
        return envs
    envs.close()
    return None
