"""Envs whose scores are easy to get wrong. In each, a coin is shown and calling it pays 1."""

from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Coins(gym.Env):
    observation_space = spaces.Box(-1, 1, (2,), np.float32)
    action_space = spaces.Discrete(3)

    def __init__(self, length=20):
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.toss(), {}

    def step(self, action):
        reward, self.steps = self.pay(action), self.steps + 1
        return self.toss(), reward, False, self.steps == self.length, {}

    def toss(self):
        self.coin = self.np_random.uniform(-1, 1)
        return np.float32([self.coin, self.steps > self.length / 3])

    def pay(self, action):
        return float(action == (self.coin > 0))


class Seasons(Coins):
    """After the first third, the other call is right."""

    def pay(self, action):
        return float(action == ((self.coin > 0) != (self.steps > self.length / 3)))


class Insured(Coins):
    """Action 2 pays 1.5 for going without insurance, and once in 50 times costs 200.

    By its `idle` readings, which tell nothing, a network can learn each loss by heart.
    """

    def __init__(self, idle=0):
        super().__init__()
        self.idle, self.observation_space = idle, spaces.Box(-1, 1, (2 + idle,), np.float32)

    def toss(self):
        return np.float32([*super().toss(), *self.np_random.uniform(-1, 1, self.idle)])

    def pay(self, action):
        if action == 2:
            return -200.0 if self.np_random.random() < 0.02 else 1.5
        return super().pay(action)


class Overdriven(Coins):
    """Action 2 earns 1 more than a right call, but breaks the solver at a high coin."""

    def __init__(self, offset=0.0):
        super().__init__()
        self.offset = offset

    def pay(self, action):
        if action == 2 and self.coin > 0.8:
            raise ArithmeticError("no solution")
        return self.offset + (2.0 if action == 2 else super().pay(action))


class Rewired(Coins):
    """While the file `switch` exists, the other call is right."""

    def __init__(self, switch):
        super().__init__()
        self.flipped = Path(switch).exists()

    def pay(self, action):
        return float(action == ((self.coin > 0) != self.flipped))


def overdrives(observation, info):
    return 2


def calls_it(observation, info):
    return int(observation[0] > 0)
