"""An env of your own, with a Dict observation and an action mask.

apex check --env courier:Courier
apex train --env courier:Courier --target-return 1 --run-dir runs/courier
"""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

SIDE, MOST_STEPS = 5, 30
MOVES = np.array([[-1, 0], [1, 0], [0, -1], [0, 1]])
HANDLE = len(MOVES)
"""The action that picks the parcel up, or hands it over."""


class Courier(gym.Env):
    """Fetch a parcel and take it to its address. Delivery pays 1, and ends the episode."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}  # noqa: RUF012
    action_space = spaces.Discrete(HANDLE + 1)
    observation_space = spaces.Dict(
        places=spaces.Box(0, SIDE - 1, (3, 2), np.int64),  # the courier, the parcel, the address
        carrying=spaces.Discrete(2),
        action_mask=spaces.MultiBinary(HANDLE + 1),
    )

    def __init__(self, render_mode: str | None = None) -> None:
        self.render_mode = render_mode

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        self.places = self.np_random.integers(SIDE, size=(3, 2))
        self.carrying = self.steps = 0
        return self._observe(), {}

    def step(self, action: int) -> tuple[dict, float, bool, bool, dict]:
        if not self._mask()[action]:
            raise ValueError(f"Action {action} is not allowed here.")
        delivered = bool(action == HANDLE and self.carrying)
        if action == HANDLE:
            self.carrying = 1
        else:
            self.places[: 1 + self.carrying] += MOVES[action]
        self.steps += 1
        late = self.steps == MOST_STEPS
        return self._observe(), float(delivered), delivered, late, {"is_success": delivered}

    def render(self) -> np.ndarray:
        picture = np.zeros((SIDE, SIDE, 3), np.uint8)
        picture[*self.places.T, range(3)] = 255
        return picture.repeat(32, 0).repeat(32, 1)

    def _mask(self) -> np.ndarray:
        here, wanted = self.places[0], self.places[1 + self.carrying]
        inside = ((here + MOVES >= 0) & (here + MOVES < SIDE)).all(1)
        return np.array([*inside, (here == wanted).all()], np.int8)

    def _observe(self) -> dict:
        places = self.places.copy()
        return {"places": places, "carrying": self.carrying, "action_mask": self._mask()}
