"""The range of each input that training has seen, and the guard: when a policy declines to act."""

from functools import cached_property
from typing import Self

import numpy as np

from apex_mesh.common.protocol.wire import Array, Arrays
from apex_mesh.common.spaces.names import MOST_ENTRIES
from apex_mesh.common.spaces.task import TaskSpec

NOT_FINITE, OUT_OF_RANGE = 1, 2
MARGIN = 2
"""An input is far outside its range once it is this many times the range's width beyond it."""
NARROWEST = 1e-3
"""A width counts as at least this share of the input's size, since less may be rounding."""


class InputRange:
    """It never changes, so threads may share it."""

    def __init__(self, low: Array, high: Array) -> None:
        self.low, self.high = low, high

    @classmethod
    def empty(cls, task: TaskSpec) -> Self | None:
        """None for images and teams, whose single numbers say little."""
        size = task.flat_observation.size
        is_plain = task.kind == "vector" and not task.agents and task.actions.kind != "team"
        if not is_plain or size > MOST_ENTRIES:
            return None
        return cls(np.full(size, np.inf, np.float32), np.full(size, -np.inf, np.float32))

    @classmethod
    def from_data(cls, data: Arrays) -> Self | None:
        return cls(data["low"], data["high"]) if data else None

    def to_data(self) -> Arrays:
        """There is none before the first step."""
        return {"low": self.low, "high": self.high} if (self.low <= self.high).all() else {}

    def including(self, rows: Arrays) -> Self:
        """No policy acts on an episode's last observation."""
        acted_on = rows["obs"][~rows["last"]]
        if not len(acted_on):
            return self
        seen = acted_on.reshape(len(acted_on), -1)[:, : len(self.low)]
        return type(self)(np.minimum(self.low, seen.min(0)), np.maximum(self.high, seen.max(0)))

    @cached_property
    def limits(self) -> tuple[Array, Array]:
        """An input that never moved may go as far as twice its size, or by 2."""
        low, high = self.low.astype(float), self.high.astype(float)
        size, most = np.maximum(abs(low), abs(high)), np.finfo(np.float32).max
        width = np.where(high > low, np.maximum(high - low, NARROWEST * size), size.clip(min=1))
        lowest, highest = np.clip([low - MARGIN * width, high + MARGIN * width], -most, most)
        return lowest.astype(np.float32), highest.astype(np.float32)

    @property
    def middle(self) -> Array:
        """It stands in for an input that is not finite, which would spoil a policy's memory."""
        return self.low / 2 + self.high / 2

    def excludes(self, observation: Array) -> bool:
        """For a row's observation, which may go on with what the policy sees besides."""
        own, (lowest, highest) = observation.ravel()[: len(self.low)], self.limits
        return bool(((own < lowest) | (own > highest)).any())
