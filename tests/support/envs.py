"""Tiny envs whose right answers are known."""

import itertools
import time

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Scripted(gym.Env):
    """Shows (env, episode, step), from which every reward and ending can be worked out.

    It reuses its observation array, as careless envs do.
    """

    observation_space = spaces.Box(0, np.inf, (3,), np.float32)
    action_space = spaces.Discrete(3)
    numbers = itertools.count()

    def __init__(self):
        self.shown = np.array([next(self.numbers), -1, 0], np.float32)

    @staticmethod
    def length(env, episode):
        return (1, 2, 7, 3, 12)[(env + episode) % 5]

    @staticmethod
    def terminates(env, episode):
        return (env + episode) % 3 != 0

    @staticmethod
    def reward(env, episode, step):
        """Paid on arriving at `step`."""
        return float(1 + (env + 3 * episode + 7 * step) % 11)

    def reset(self, *, seed=None, options=None):
        self.shown[1:] = self.shown[1] + 1, 0
        return self.shown, {}

    def step(self, action):
        self.shown[2] += 1
        env, episode, step = map(int, self.shown)
        over, terminal = step == self.length(env, episode), self.terminates(env, episode)
        return (
            self.shown,
            self.reward(env, episode, step),
            over and terminal,
            over and not terminal,
            {},
        )


class Constant(gym.Env):
    """Always looks the same and pays `pay`, for `length` steps."""

    observation_space = spaces.Box(0, 1, (1,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self, length=5, terminates=False, pay=1.0, sleep=0.0):
        self.length, self.terminates, self.pay, self.sleep = length, terminates, pay, sleep

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.ones(1, np.float32), {}

    def step(self, action):
        if self.sleep:
            time.sleep(self.sleep)
        self.steps += 1
        over = self.steps == self.length
        ending = over and self.terminates, over and not self.terminates
        return np.ones(1, np.float32), self.pay, *ending, {}


class ShortOrLong(Constant):
    """An even seed gives 10 steps and an odd one 1,000."""

    def reset(self, *, seed=None, options=None):
        self.length = 1000 if seed and seed % 2 else 10
        return super().reset()


class Broken(Constant):
    def step(self, action):
        raise ZeroDivisionError("the simulator broke")


class Stuck(Constant):
    def reset(self, *, seed=None, options=None):
        print("connecting", flush=True)
        time.sleep(600)


class Masked(gym.Env):
    """Actions count from -1. The last one is never legal, and the first pays."""

    observation_space = spaces.Discrete(2)
    action_space = spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        return 0, {"action_mask": np.array([1, 1, 0], np.int8)}

    def step(self, action):
        assert action in (-1, 0), "an illegal action"
        return 1, float(action == -1), False, True, self.reset()[1]


class Picture(gym.Env):
    """Pays for naming the half of a noisy image that is lit."""

    action_space = spaces.Discrete(2)

    def __init__(self, shape=(36, 36, 3)):
        self.observation_space = spaces.Box(0, 255, tuple(shape), np.uint8)

    def _draw(self):
        self.side = int(self.np_random.integers(2))
        image = self.np_random.integers(0, 30, self.observation_space.shape, np.uint8)
        image[:, 18 * self.side : 18 * self.side + 18] += 200
        return image

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self._draw(), {}

    def step(self, action):
        self.steps += 1
        reward = float(action == self.side)
        return self._draw(), reward, self.steps == 6, False, {}
