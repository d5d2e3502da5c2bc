"""Heat a building for a day, at the lowest cost that keeps it comfortable, and beat a thermostat.

apex train --config building.toml --max-seconds 120 --run-dir runs/building
apex eval runs/building --controller building:Thermostat --episodes 100
apex plot runs/building
"""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

STEPS_PER_HOUR, HEATER_KW = 4, 12.0
LOSS_KW_PER_KELVIN, CAPACITY_KWH_PER_KELVIN = 0.25, 5.0
COMFORT, OCCUPIED, PEAK = (20.0, 24.0), (7, 22), (16, 21)
"""In degrees Celsius, and in hours of the day."""
PRICES, DISCOMFORT_PRICE = (0.12, 0.45), 3.0
"""Of a kWh outside and inside the peak, and of a kelvin-hour outside the comfort band."""


class Building(gym.Env):
    """An episode is one winter day of `year`, whose weather is made up from that number."""

    observation_space = spaces.Box(-np.inf, np.inf, (6,))
    action_space = spaces.Discrete(3)  # off, half power, full power

    def __init__(self, year: int = 2021) -> None:
        self._daily_means = np.random.default_rng(year).normal(2, 4, size=120)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._daily_mean = self.np_random.choice(self._daily_means)
        self._hour, self._inside = 0.0, self.np_random.uniform(17, 21)
        return self._observe(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        heat, hours = HEATER_KW * action / 2, 1 / STEPS_PER_HOUR
        loss = LOSS_KW_PER_KELVIN * (self._inside - self._outside())
        self._inside += (heat - loss) * hours / CAPACITY_KWH_PER_KELVIN
        cost = heat * hours * PRICES[self._during(PEAK)]
        miss = max(0, COMFORT[0] - self._inside, self._inside - COMFORT[1])
        discomfort = miss * hours * self._during(OCCUPIED)
        self._hour += hours
        reward = -cost - DISCOMFORT_PRICE * discomfort
        info = {"cost": cost, "discomfort": discomfort}
        return self._observe(), reward, self._hour >= 24, False, info

    def _during(self, hours: tuple[int, int]) -> bool:
        return hours[0] <= self._hour < hours[1]

    def _outside(self) -> float:
        return self._daily_mean + 4 * np.cos(2 * np.pi * (self._hour - 15) / 24)

    def _observe(self) -> np.ndarray:
        angle, peak = 2 * np.pi * self._hour / 24, self._during(PEAK)
        seen = self._inside, self._outside(), self._hour, np.sin(angle), np.cos(angle), peak
        return np.array(seen, np.float32)


class Thermostat:
    """Today's rule: 20.5 degrees from two hours before people arrive, and 16 at night."""

    def reset(self) -> None:
        self._heating = False

    def act(self, observation: np.ndarray, info: dict) -> int:
        inside, hour = observation[0], observation[2]
        set_point = 20.5 if OCCUPIED[0] - 2 <= hour < OCCUPIED[1] else 16
        self._heating = inside < set_point + (0.2 if self._heating else -0.2)
        return 2 * int(self._heating)
