"""Cart-pole swing-up (Osband et al. 2019): pushes cost, and only a balanced pole pays."""

from math import cos, pi, sin
from typing import Any

import gymnasium as gym
import numpy as np

from apex_mesh.common.wire import Array

CART_MASS, POLE_MASS, HALF_LENGTH, GRAVITY = 1.0, 0.1, 0.5, 9.8
FORCE, PUSH_COST, TRACK = 10.0, 0.1, 3.0
STEP_SECONDS, STEPS = 0.01, 1000


class CartPoleSwingUp(gym.Env[Array, Any]):
    """The pole starts hanging. The actions push left, not at all, or right."""

    def __init__(self) -> None:
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (8,), np.float32)
        self.action_space = gym.spaces.Discrete(3)

    def reset(
        self, *, seed: int | None = None, options: Any = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = (np.array([0, 0, pi, 0]) + self.np_random.uniform(-0.05, 0.05, 4)).tolist()
        """Position, speed, angle from upright, and angular speed."""
        self._steps = 0
        return self._observe(), {}

    def step(self, action: int) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        (_, speed, angle, spin), push = self.state, int(action) - 1
        mass, moment = CART_MASS + POLE_MASS, POLE_MASS * HALF_LENGTH
        drive = (FORCE * push + moment * spin**2 * sin(angle)) / mass
        inertia = HALF_LENGTH * (4 / 3 - POLE_MASS * cos(angle) ** 2 / mass)
        spin_change = (GRAVITY * sin(angle) - cos(angle) * drive) / inertia
        changes = speed, drive - moment * spin_change * cos(angle) / mass, spin, spin_change
        self.state = [
            now + STEP_SECONDS * rate for now, rate in zip(self.state, changes, strict=True)
        ]
        self._steps += 1
        x, _, angle, spin = self.state
        balanced = cos(angle) > 0.5 and abs(spin) < 1 and abs(x) < 1
        # The time is observed, so its end is a real one.
        over = abs(x) > TRACK or self._steps == STEPS
        return self._observe(), balanced - PUSH_COST * abs(push), over, False, {}

    def _observe(self) -> Array:
        x, speed, angle, spin = self.state
        motion = x / TRACK, speed / TRACK, sin(angle), cos(angle), spin
        return np.array([*motion, self._steps / STEPS, abs(x) < 1, abs(spin) < 1], np.float32)
