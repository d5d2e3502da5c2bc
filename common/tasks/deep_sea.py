"""Deep Sea (Osband et al. 2019): a reward that dithering needs about 2^size episodes to find."""

from typing import Any

import gymnasium as gym
import numpy as np

from apex_mesh.common.protocol.wire import Array

TOTAL_COST = 0.01


class DeepSea(gym.Env[Array, Any]):
    """Start at the top left of a grid and sink one row per step, moving left or right.

    Right costs a little, and pays 1 in the last column, so the best return is 0.99. Which action
    means right differs from cell to cell, by `mapping_seed` and not by the episode's seed.
    """

    def __init__(self, size: int = 10, mapping_seed: int = 0) -> None:
        if not isinstance(size, int) or not 1 <= size <= 200:
            raise ValueError("size must be a whole number from 1 to 200")
        self._size, self._right = (
            size,
            np.random.default_rng(mapping_seed).integers(2, size=(size,) * 2),
        )
        self.observation_space = gym.spaces.Box(0, 1, (size, size), np.bool_)
        self.action_space = gym.spaces.Discrete(2)

    def reset(
        self, *, seed: int | None = None, options: Any = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self._row = self._column = 0
        return self._observe(), {}

    def step(self, action: int) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        edge, reward = self._size - 1, 0.0
        if action == self._right[self._row, self._column]:
            reward = (self._column == edge) - TOTAL_COST / self._size
            self._column = min(edge, self._column + 1)
        else:
            self._column = max(0, self._column - 1)
        self._row += 1
        return self._observe(), reward, self._row == self._size, False, {}

    def _observe(self) -> Array:
        """The diver's cell, and nothing once it has left the grid."""
        grid = np.zeros((self._size, self._size), bool)
        grid[self._row : self._row + 1, self._column] = True
        return grid
