"""Whole episodes in the env's own terms, and how they become rows."""

from dataclasses import dataclass, field
from typing import Any

from apex_mesh.common.protocol.wire import Arrays
from apex_mesh.common.spaces.masks import MASK
from apex_mesh.common.spaces.task import TaskSpec


@dataclass
class Trajectory:
    """It has one more observation and mask than steps."""

    observations: list[Any] = field(default_factory=list)
    masks: list[Any] = field(default_factory=list)
    """Those of `info`, or None."""
    actions: list[Any] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    terminations: list[bool] = field(default_factory=list)
    infos: list[dict[str, float]] = field(default_factory=list)
    """The numbers in each step's, where the episode was played here."""

    def add(self, recorded: Any, reward: float, terminal: bool, first: bool) -> None:
        action, observation, mask, numbers = recorded
        self.observations.append(observation)
        self.masks.append(mask)
        if not first:
            self.actions.append(action)
            self.infos.append(numbers)
            self.rewards.append(float(reward))
            self.terminations.append(bool(terminal))

    def rows(self, task: TaskSpec) -> Arrays:
        """[rows, ...]. One that did not terminate ends as a time-out."""
        rows = {name: c.zeros(len(self.observations)) for name, c in task.row_columns.items()}
        rows["first"][0] = rows["last"][-1] = True
        rows["terminal"][-1], rows["reward"][1:] = self.terminations[-1], self.rewards
        rows["action"][:-1] = list(map(task.actions.from_env, self.actions))
        for index, seen in enumerate(zip(self.observations, self.masks, strict=True)):
            task.observe(rows, index, seen[0], {MASK: seen[1]})
        return rows
