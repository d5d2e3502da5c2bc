"""The fast way to step a vector env, where its arrays are the rows as they come."""

from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

from apex_mesh.common.envs.interface import EnvBatch
from apex_mesh.common.envs.tally import SUCCESS, add_step
from apex_mesh.common.envs.task import MASK, TaskSpec
from apex_mesh.common.protocol.wire import Array, Arrays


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
            said = info.get(f"_{SUCCESS}", np.ones(self.size, bool))
            said_so = np.where(said, info[SUCCESS].astype(bool), None)  # type: ignore[call-overload]
            self.successes = said_so.tolist()
        else:
            self.successes = [None] * self.size
        if (numbers := _numbers_in(info)) or self._has_numbers:
            self._tally(numbers, first)
        return {
            "obs": observations.astype(self._task.observation.dtype),
            "reward": rewards.astype(np.float32).reshape(self.size),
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
