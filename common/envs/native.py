"""The fast way to step a vector env, where its arrays are the rows as they come."""

from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

from apex_mesh.common.envs.batch import EnvBatch, Start
from apex_mesh.common.envs.gym_api import own_info
from apex_mesh.common.envs.info_totals import SUCCESS
from apex_mesh.common.protocol.wire import Array, Arrays, rows_where
from apex_mesh.common.spaces.masks import MASK
from apex_mesh.common.spaces.task import TaskSpec


class NativeBatch(EnvBatch):
    """An env's own vectorised form, which steps all copies in a few array operations."""

    def __init__(self, envs: VectorEnv[Any, Any, Any], task: TaskSpec) -> None:
        super().__init__(envs.num_envs)
        self._envs, self._task = envs, task
        self.levels = getattr(envs, "next_levels", self.levels)

    def step(self, copies: Array, actions: Array, starts: dict[int, Start]) -> tuple[Array, Arrays]:
        if starts:
            observations, info = self._envs.reset(seed=starts[min(starts)].seed)
            self._ended, no = np.ones(self.size, bool), np.zeros(self.size, bool)
            rows = self._rows(observations, np.zeros(self.size), no, no, info)
        else:
            rows = self._rows(*self._envs.step(self._task.actions.for_envs(actions)))
        return copies, rows if len(copies) == self.size else rows_where(rows, copies)

    def _rows(
        self, observations: Array, rewards: Array, terminal: Array, timeout: Array, info: Arrays
    ) -> Arrays:
        first, self._ended = self._ended, np.logical_or(terminal, timeout)
        for copy in np.flatnonzero(first).tolist() if self.notes else ():
            self.notes.pop(copy, None)
        if told := {name: values for name, values in info.items() if name != MASK}:
            # Success counts only in a last row, and copy by copy this is slow.
            heard = self._ended if told.keys() == {SUCCESS} else ~first
            for copy in np.flatnonzero(heard).tolist():
                self.note_info(copy, own_info(told, copy), self._ended[copy])
        return {
            "obs": observations.astype(self._task.observation.dtype),
            "reward": rewards.astype(np.float32).reshape(self.size),
            "first": first,
            "last": self._ended,
            "terminal": terminal.astype(bool),
        } | ({MASK: info[MASK]} if self._task.masked else {})

    def close(self) -> None:
        self._envs.close()
