"""Cart-pole swing-up (Osband et al. 2019): pushes cost, and only a balanced pole pays."""

from dataclasses import dataclass
from math import cos, pi, sin
from typing import Any

import gymnasium as gym
import numpy as np

from apex_mesh.common.protocol.wire import Array


@dataclass(eq=False)
class CartPoleSwingUp(gym.Env[Array, Any]):
    """The pole starts hanging. The actions push left, not at all, or right."""

    cart_mass: float = 1.0
    pole_mass: float = 0.1
    half_length: float = 0.5
    gravity: float = 9.8
    force: float = 10.0
    push_cost: float = 0.1
    track: float = 3.0
    step_seconds: float = 0.01
    steps: int = 1000

    def __post_init__(self) -> None:
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (8,), np.float32)
        self.action_space = gym.spaces.Discrete(3)

    def reset(
        self, *, seed: int | None = None, options: Any = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = (np.array([0, 0, pi, 0]) + self.np_random.uniform(-0.05, 0.05, 4)).tolist()
        """Position, speed, angle from upright, and angular speed."""
        self._elapsed = 0
        return self._observe(), {}

    def step(self, action: int) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        (_, speed, angle, spin), push = self.state, int(action) - 1
        mass, moment = self.cart_mass + self.pole_mass, self.pole_mass * self.half_length
        drive = (self.force * push + moment * spin**2 * sin(angle)) / mass
        inertia = self.half_length * (4 / 3 - self.pole_mass * cos(angle) ** 2 / mass)
        spin_change = (self.gravity * sin(angle) - cos(angle) * drive) / inertia
        changes = speed, drive - moment * spin_change * cos(angle) / mass, spin, spin_change
        self.state = [
            now + self.step_seconds * rate for now, rate in zip(self.state, changes, strict=True)
        ]
        self._elapsed += 1
        x, _, angle, spin = self.state
        balanced = cos(angle) > 0.5 and abs(spin) < 1 and abs(x) < 1
        # The time is observed, so its end is a real one.
        over = abs(x) > self.track or self._elapsed == self.steps
        return self._observe(), balanced - self.push_cost * abs(push), over, False, {}

    def _observe(self) -> Array:
        x, speed, angle, spin = self.state
        motion = x / self.track, speed / self.track, sin(angle), cos(angle), spin
        return np.array(
            [*motion, self._elapsed / self.steps, abs(x) < 1, abs(spin) < 1], np.float32
        )
