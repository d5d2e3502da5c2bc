"""CartPole as a user's own class, which no preset knows and which therefore lives in a worker."""

from typing import Any

import gymnasium as gym
from gymnasium.envs.classic_control import CartPoleEnv


class OwnPole(gym.wrappers.TimeLimit[Any, Any]):
    def __init__(self) -> None:
        super().__init__(CartPoleEnv(), 500)
