"""Crops Pong's memory, as one would crop its picture."""

from typing import Any

import gymnasium as gym
import numpy as np

PLACES = [49, 54, 50, 51]
"""The bytes with the ball's x and y, and each paddle's y."""


class BallAndPaddles(gym.ObservationWrapper[Any, Any, Any]):
    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)
        self.observation_space = gym.spaces.Box(0, 255, (len(PLACES),), np.uint8)

    def observation(self, observation: Any) -> Any:
        return observation[PLACES]
