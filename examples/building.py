"""Run a heat pump for less than its thermostat does, within limits on comfort and on starts.

apex train --config building.toml --max-steps 80000 --run-dir runs/building
apex eval runs/building
apex report runs/building
"""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

STEPS_PER_HOUR, HEAT_KW, START_KWH = 4, 10.0, 0.1
LOSS_KW_PER_KELVIN, CAPACITY_KWH_PER_KELVIN = 0.25, 8.0
COMFORT, OCCUPIED, PEAK = (20.0, 24.0), (7, 22), (16, 21)
"""In degrees Celsius, and in hours of the day."""
PRICES = 0.12, 0.45
"""Of a kWh outside and inside the peak."""
SIGNALS = ["inside, °C", "outside, °C", "peak price", "running", "hour"]


class Building(gym.Env):
    """An episode is one winter day of `year`, whose weather is made up from that number."""

    observation_space = spaces.Box(-np.inf, np.inf, (len(SIGNALS),))
    action_space = spaces.Discrete(2)

    def __init__(self, year: int = 2021) -> None:
        self.metadata = {"observation_names": SIGNALS, "action_names": ["compressor"]}
        self._daily_means = np.random.default_rng(year).normal(2, 3, size=120)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._daily_mean = self.np_random.choice(self._daily_means)
        self._hour, self._inside, self._running = 0.0, self.np_random.uniform(19, 21), False
        return self._observe(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        starts, self._running = bool(action) and not self._running, bool(action)
        heat, hours, outside = HEAT_KW * self._running, 1 / STEPS_PER_HOUR, self._outside()
        loss = LOSS_KW_PER_KELVIN * (self._inside - outside)
        self._inside += (heat - loss) * hours / CAPACITY_KWH_PER_KELVIN
        electricity = heat * hours / (3 + 0.08 * outside) + START_KWH * starts
        cost = electricity * PRICES[self._during(PEAK)]
        violated = self._during(OCCUPIED) and not COMFORT[0] <= self._inside <= COMFORT[1]
        self._hour += hours
        info = {"cost": cost, "violated": violated, "starts": starts}
        return self._observe(), -cost, self._hour >= 24, False, info

    def _during(self, hours: tuple[int, int]) -> bool:
        return hours[0] <= self._hour < hours[1]

    def _outside(self) -> float:
        return self._daily_mean + 4 * np.cos(2 * np.pi * (self._hour - 15) / 24)

    def _observe(self) -> np.ndarray:
        seen = self._inside, self._outside(), self._during(PEAK), self._running, self._hour
        return np.array(seen, np.float32)


class Thermostat:
    """Today's rule: 21 degrees from four hours before people arrive, and 18 at night."""

    def reset(self) -> None:
        self._heating = False

    def act(self, observation: np.ndarray, info: dict) -> int:
        inside, hour = observation[0], observation[-1]
        set_point = 21 if OCCUPIED[0] - 4 <= hour < OCCUPIED[1] else 18
        self._heating = inside < set_point + (0.5 if self._heating else -0.5)
        return int(self._heating)
