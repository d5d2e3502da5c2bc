"""Steps Gymnasium envs in this process: in a loop, or through their own vectorised form."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode, VectorEnv

from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.base.settings import EnvSettings
from apex_mesh.common.envs.atari import AtariBatch, shows_atari_frames
from apex_mesh.common.envs.controller import Controlled
from apex_mesh.common.envs.interface import EnvBatch
from apex_mesh.common.envs.make import BUILT_IN, Env, find_env, five_values, make_env
from apex_mesh.common.envs.tally import SUCCESS, add_step
from apex_mesh.common.envs.task import MASK, TaskSpec
from apex_mesh.common.protocol.wire import Array, Arrays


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
                if info:
                    add_step(self.tallies[index], info)
                if terminal or timeout:
                    step["last"][index], step["terminal"][index] = True, terminal
                    self.successes[index] = bool(info[SUCCESS]) if SUCCESS in info else None
            self._task.observe(step, index, observation, info)
        self._ended = step["last"].tolist()
        return step

    def _reset(self, index: int, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        self.tallies[index] = {}
        if (level := self.levels[index]) is not None:
            arguments["options"] = {"level": level}
        return self._envs[index].reset(**arguments)

    def close(self) -> None:
        for env in self._envs:
            env.close()


class NativeBatch(EnvBatch):
    """An env's own vectorised form, which steps all copies in a few array operations."""

    def __init__(self, envs: VectorEnv[Any, Any, Any], task: TaskSpec) -> None:
        super().__init__(envs.num_envs)
        self._envs, self._task = envs, task
        self._ended, self._has_numbers = np.ones(self.size, bool), False
        self.levels = getattr(envs, "next_levels", self.levels)

    def reset(self, seed: int) -> Arrays:
        observations, info = self._envs.reset(seed=seed)
        self._ended, no = np.ones(self.size, bool), np.zeros(self.size, bool)
        return self._rows(observations, np.zeros(self.size), no, no, info)

    def step(self, actions: Array, needed: Array | None = None) -> Arrays:
        return self._rows(*self._envs.step(self._task.actions.for_envs(actions)))

    def _rows(
        self, observations: Array, rewards: Array, terminal: Array, timeout: Array, info: Arrays
    ) -> Arrays:
        first, self._ended = self._ended, np.logical_or(terminal, timeout)
        if SUCCESS in info:
            self.successes = info[SUCCESS].astype(bool).tolist()
        if (numbers := _numbers_in(info)) or self._has_numbers:
            self._tally(numbers, first)
        return {
            "obs": observations.astype(self._task.observation.dtype),
            "reward": rewards.astype(np.float32),
            "first": first,
            "last": self._ended,
            "terminal": terminal.astype(bool),
        } | ({MASK: info[MASK]} if self._task.masked else {})

    def _tally(self, numbers: Arrays, first: Array) -> None:
        self._has_numbers = True
        for index, starts in enumerate(first.tolist()):
            if starts:
                self.tallies[index] = {}
            else:
                add_step(self.tallies[index], {name: row[index] for name, row in numbers.items()})

    def close(self) -> None:
        self._envs.close()


def _numbers_in(info: dict[Any, Any]) -> Arrays:
    """From a vector env's info. They are NaN for an env that `info["_name"]` leaves out."""
    return {
        name: np.where(info.get(f"_{name}", True), values, np.nan)
        for name, values in info.items()
        if isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype.kind in "biuf"
        if name != SUCCESS and not str(name).startswith("_")
    }


def local_batch(
    settings: EnvSettings,
    task: TaskSpec,
    size: int,
    controller: str | None = None,
    paired: bool = False,
) -> EnvBatch:
    """Envs in this very process. With a `controller`, that acts and their actions are ignored.

    `paired` envs play the episodes that a controller's would, which no vectorised form does.
    """
    spec = None if controller or paired else find_env(settings.id)
    if isinstance(spec, EnvSpec) and shows_atari_frames(spec, settings):
        return AtariBatch(spec, settings, size, task.actions.for_envs)
    if isinstance(spec, EnvSpec) and (native := _native(spec, settings, task, size)):
        return NativeBatch(native, task)
    envs = [make_env(settings) for _ in range(size)]
    own = envs[0].observation_space, envs[0].action_space
    if TaskSpec(*own, task.masked, as_vector=task.as_vector).row_columns != task.row_columns:
        raise ConfigError(
            f"{settings.id} has the spaces {own} here, but the run was made with "
            f"{task.observation_space, task.action_space}. Is it the same version of the env?"
        )
    return LoopBatch([Controlled(env, controller) if controller else env for env in envs], task)


def _native(
    spec: EnvSpec, settings: EnvSettings, task: TaskSpec, size: int
) -> VectorEnv[Any, Any, Any] | None:
    """The vectorised form, if there is one that gives the rows of a plain loop.

    Unless it is built in, it need not know the single env's arguments, masks or levels.
    """
    plain = spec.id in BUILT_IN or not (settings.kwargs or task.masked or task.levels)
    boxed = isinstance(task.observation_space, gym.spaces.Box)
    if (
        settings.isolate
        or spec.additional_wrappers
        or not (plain and boxed and spec.vector_entry_point)
    ):
        return None
    envs = gym.make_vec(spec.id, size, "vector_entry_point", **settings.kwargs)  # type: ignore[arg-type]
    same_rows = envs.metadata.get("autoreset_mode") == AutoresetMode.NEXT_STEP
    if same_rows and envs.single_observation_space == task.observation_space:
        return envs
    envs.close()
    return None
