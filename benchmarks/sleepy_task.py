"""An env that stands for a slow simulator."""

import time
from typing import Any

import gymnasium as gym


class Sleepy(gym.Wrapper[Any, Any, Any, Any]):
    def __init__(self) -> None:
        super().__init__(gym.make("CartPole-v1"))

    def step(self, action: Any) -> Any:
        time.sleep(0.005)
        return self.env.step(action)
