"""Wider exploration after an episode that paid nothing.

Values that have seen no reward are flat, so their greedy policy is arbitrary, and mostly stands
still or turns on the spot. It finds a sparse reward far more rarely than random play does.
"""

from typing import NamedTuple, Self

import numpy as np

from apex_mesh.common.protocol.wire import Array, Arrays


class Unpaid(NamedTuple):
    """What each env carries from step to step, as [envs]."""

    paid: Array
    """Whether its episode has had a reward other than 0."""
    epsilon: Array
    """The least for this episode."""

    @classmethod
    def initial(cls, envs: int) -> Self:
        return cls(np.ones(envs, bool), np.zeros(envs))

    def after(self, step: Arrays, rng: np.random.Generator) -> Self:
        """Epsilons are mostly high, and sometimes low enough to follow what has been learned."""
        first, epsilon = step["first"], self.epsilon
        if first.any():
            drawn = rng.random(len(first)) ** 0.5
            epsilon = np.where(first, drawn * ~self.paid, epsilon)
        return type(self)(~first & (self.paid | (step["reward"] != 0)), epsilon)
