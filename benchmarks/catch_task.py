"""Catch, in a form for each kind of preset: a paddle has four steps to get under a falling ball."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

SIDE, CELL_PIXELS = 5, 8


class Catch(gym.Env[Any, Any]):
    """A catch pays 1 and a miss -1. Whoever does not look scores -0.6."""

    def __init__(self, shows: str = "vector", continuous: bool = False) -> None:
        self.shows = shows
        self.observation_space = {
            "vector": spaces.Box(0, SIDE, (3,), np.float32),
            "grid": spaces.Box(0, 1, (SIDE, SIDE, 2), np.bool_),
            "pixels": spaces.Box(0, 255, (SIDE * CELL_PIXELS,) * 2, np.uint8),
        }[shows]
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(3, start=-1)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.row, self.ball, self.paddle = 0, int(self.np_random.integers(SIDE)), SIDE // 2
        return self.observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.paddle = min(max(self.paddle + round(np.asarray(action).item()), 0), SIDE - 1)
        self.row += 1
        landed = self.row == SIDE - 1
        return (
            self.observe(),
            landed * (1.0 if self.paddle == self.ball else -1.0),
            landed,
            False,
            {},
        )

    def observe(self) -> Any:
        if self.shows == "vector":
            return np.array([self.row, self.ball, self.paddle], np.float32)
        grid = np.zeros((SIDE, SIDE, 2), bool)
        grid[self.row, self.ball, 0] = grid[-1, self.paddle, 1] = True
        if self.shows == "grid":
            return grid
        return (grid @ np.array([155, 100], np.uint8)).repeat(CELL_PIXELS, 0).repeat(CELL_PIXELS, 1)


class CatchAsTeam(gym.Wrapper[Any, Any, Any, Any]):
    """A team of one."""

    def __init__(self, shows: str = "vector") -> None:
        super().__init__(Catch(shows))
        self.observation_space = spaces.Dict(
            views=gym.vector.utils.batch_space(self.env.observation_space, 1),
            present=spaces.MultiBinary(1),
            neighbours=spaces.Box(0, 0, (1, 1), np.int16),
        )
        self.action_space = spaces.MultiDiscrete([3])

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        view, info = self.env.reset(seed=seed)
        return _alone(view), info

    def step(self, action: Any) -> Any:
        view, *rest = self.env.step(action[0] - 1)
        return _alone(view), *rest


def _alone(view: Any) -> dict[str, Any]:
    return {
        "views": view[None],
        "present": np.ones(1, np.int8),
        "neighbours": np.zeros((1, 1), np.int16),
    }
