"""Two tasks that cannot be solved from the present observation alone."""

from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

Observation = NDArray[np.float32]


class Cue(gym.Env[Observation, Any]):
    """Shows a side at the start, and pays 1 for naming it when asked, `delay` steps later."""

    def __init__(self, delay: int = 20) -> None:
        self.observation_space = gym.spaces.Box(-1, 1, (2,), np.float32)
        self.action_space = gym.spaces.Discrete(2)
        self._delay = delay

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Observation, Any]:
        super().reset(seed=seed)
        self._side, self._steps = int(self.np_random.integers(2)), 0
        return np.array([2 * self._side - 1, 0], np.float32), {}

    def step(self, action: int) -> tuple[Observation, float, bool, bool, Any]:
        chooses, self._steps = self._steps == self._delay, self._steps + 1
        shown = np.array([0, self._steps == self._delay], np.float32)
        return shown, float(chooses and action == self._side), chooses, False, {}


def blind_cartpole() -> gym.Env[Any, Any]:
    """CartPole-v1 with the cart's position and the pole's angle, but neither velocity."""
    space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float32)
    return gym.wrappers.TransformObservation(gym.make("CartPole-v1"), lambda x: x[::2], space)
