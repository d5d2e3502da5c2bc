"""A task in which any score but 0 is luck."""

import gymnasium as gym
import numpy as np


class Noise(gym.Env):
    """Ten steps of standard normal rewards. Every policy's true return is 0."""

    observation_space, action_space = gym.spaces.Box(0, 10, (1,)), gym.spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: object = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._step = np.zeros(1, np.float32)
        return self._step, {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        self._step = self._step + 1
        return self._step, self.np_random.normal(), bool(self._step[0] == 10), False, {}
