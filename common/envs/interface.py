"""Several envs stepped as one. The step after an episode's last row resets that env."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from apex_mesh.common.envs.tally import SUCCESS, Tally, add_step
from apex_mesh.common.protocol.wire import Array, Arrays


class EnvBatch(ABC):
    """Each call returns new arrays [envs, ...], one for each of the task's copy columns."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.levels: list[str | None] = [None] * size
        """Read at each env's reset. None is the full task."""
        self.successes: list[bool | None] = [None] * size
        """In a last row, what the env said in `info["is_success"]`."""
        self.tallies: list[Tally] = [{} for _ in range(size)]
        """Of each env's episode up to its newest row. A reset starts a new one."""
        self.answering: Array | None = None
        """Which envs have a row in the latest step, if not all. The others keep their actions."""
        self.failed = np.zeros(size, bool)
        """Which envs have failed since `reset`, and only give last rows. Others raise instead."""

    @abstractmethod
    def reset(self, seed: int) -> Arrays: ...

    @abstractmethod
    def step(self, actions: Array, needed: Array | None = None) -> Arrays:
        """Envs that are not `needed` may be skipped; their rows mean nothing until `reset`."""

    @abstractmethod
    def close(self) -> None: ...

    def note_step(
        self, step: Arrays, index: int, terminal: bool, timeout: bool, info: dict[str, Any]
    ) -> None:
        if info:
            add_step(self.tallies[index], info)
        if terminal or timeout:
            step["last"][index], step["terminal"][index] = True, terminal
            self.successes[index] = bool(info[SUCCESS]) if SUCCESS in info else None
