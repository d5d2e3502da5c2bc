"""Spreads copies along an episode that is very long, such as a year.

Copies that start together and share a limited number of steps would all sit in January. So while
no episode has ended, one runs ahead, two follow at a distance, and the rest wait. Those join one
by one afterwards.
"""

import numpy as np

from apex_mesh.common.episodes.statistics import ENDLESS_STEPS
from apex_mesh.common.protocol.wire import Array

LONG_STEPS, MOVING, SPACING = 2000, 3, 0.3
"""An episode is long from here on. The last is the most of it between two copies that join."""


class Pacing:
    """Owns the leading copy's count of steps. The acting thread calls it."""

    def __init__(self, size: int, wanted: bool = True) -> None:
        # Evaluations borrow the lower half.
        self._order = np.argsort(np.roll(np.arange(size), -(size // 2)))
        self._leader, self._clock, self._length = size // 2, 0, 0
        self._moving, self.over = min(MOVING, size), size == 1 or not wanted
        self._steps_are_scarce = False

    def follow(self, steps_are_scarce: bool, actors: int) -> None:
        """Steps are scarce if they are limited, or if the learner cannot take any more."""
        self._steps_are_scarce, self._moving = steps_are_scarce, max(1, MOVING // actors)

    def note(self, copies: Array, last: Array, episode_steps: Array) -> None:
        if not self._length:
            self._clock = int(episode_steps[self._leader])
            self._length = int(episode_steps[copies[last]].max(initial=0))
        else:
            self._clock += self._leader in copies
        lasted = self._length or self._clock
        self.over |= lasted > ENDLESS_STEPS or 0 < self._length <= LONG_STEPS
        self.over |= 0 < 3 * self._length < self._clock

    def holds(self, copies: Array, episode_steps: Array) -> Array:
        """Which of these copies are to wait."""
        order, size = self._order[copies], len(self._order)
        if self.over or not self._steps_are_scarce or self._clock <= LONG_STEPS:
            return np.zeros(len(copies), bool)
        if self._length:
            joins = 1 + (order - self._moving + 1) * min(SPACING, 2 / size)
            return np.asarray((order >= self._moving) & (self._clock < joins * self._length))
        pace = 1 - order / self._moving
        return np.asarray((order > 0) & (episode_steps[copies] >= pace * self._clock))
