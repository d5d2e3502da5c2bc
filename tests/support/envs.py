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

    def __init__(self, length=5, terminates=False, pay=1.0, sleep=0.0, succeeds=None):
        self.info = {} if succeeds is None else {"is_success": succeeds}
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
        return np.ones(1, np.float32), self.pay, *ending, self.info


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


class Grid(Constant):
    observation_space = spaces.Box(0, 1, (6, 6, 2), bool)

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.reset()[0], 0.0, False, False, {}


class Levelled(Constant):
    """Shows its level, or -1 for the full task. Action 0 succeeds, except in the level `never`."""

    observation_space = spaces.Box(-1, 3, (1,), np.float32)
    metadata = {"levels": {"a": ["b", "never"], "b": ["c"], "never": ["c"], "c": []}}  # noqa: RUF012

    def reset(self, *, seed=None, options=None):
        self.level = (options or {}).get("level")
        self.shown = np.float32([[None, *self.metadata["levels"]].index(self.level) - 1])
        return self.shown, {}

    def step(self, action):
        success = action == 0 and self.level != "never"
        return self.shown, float(action == 0), True, False, {"is_success": success}


class Dial(gym.ActionWrapper):
    """Continuous actions for a discrete env: from 12 to 18 its second one grows ever likelier."""

    def __init__(self, inner, **kwargs):
        super().__init__(globals()[inner](**kwargs))
        self.action_space, self.rng = spaces.Box(10, 20, (1,)), np.random.default_rng(0)

    def action(self, action):
        assert action in self.action_space
        return self.env.action_space.start + int(action[0] > self.rng.uniform(12, 18))

    def reset(self, *, seed=None, options=None):
        return self.env.reset(seed=seed)[0], {}


class Team(gym.Wrapper):
    """A team of two slots, whose first member plays the env and whose second is absent."""

    def __init__(self, inner, **kwargs):
        super().__init__(globals()[inner](**kwargs))
        own, actions = self.env.observation_space, self.env.action_space
        own = own if isinstance(own, spaces.Box) else spaces.Box(0, own.n, (1,))
        self.observation_space = spaces.Dict(
            views=gym.vector.utils.batch_space(own, 2),
            present=spaces.MultiBinary(2),
            neighbours=spaces.Box(0, 1, (2, 1), np.int16),
        )
        self.action_space = spaces.MultiDiscrete([actions.n] * 2, start=[actions.start] * 2)

    @staticmethod
    def observe(view):
        views = np.stack([np.atleast_1d(view)] * 2)
        return {"views": views, "present": [1, 0], "neighbours": [[0], [1]]}

    def reset(self, *, seed=None, options=None):
        view, info = self.env.reset(seed=seed)
        return self.observe(view), info

    def step(self, action):
        view, *rest = self.env.step(action[0])
        return self.observe(view), *rest


class Target(gym.Env):
    """One step, which pays the more the nearer the action is to the number that it shows."""

    observation_space = action_space = spaces.Box(0, 10, (1,), np.float32)

    def __init__(self, moves=True):
        self.moves = moves

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = np.float32([self.np_random.uniform(1, 9) if self.moves else 3])
        return self.shown, {}

    def step(self, action):
        return self.shown, -(((action - self.shown)[0] / 5) ** 2), True, False, {}


class Whisper(gym.Env):
    """One step. Each of two members is paid for naming the coin that only the other sees."""

    observation_space = spaces.Dict(
        views=spaces.Box(-1, 1, (2, 1)),
        present=spaces.MultiBinary(2),
        neighbours=spaces.Box(0, 1, (2, 1), np.int16),
    )
    action_space = spaces.MultiDiscrete([2, 2])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.coins = self.np_random.integers(2, size=2)
        views = 2.0 * self.coins[:, None] - 1
        self.shown = {"views": views, "present": [1, 1], "neighbours": [[1], [0]]}
        return self.shown, {}

    def step(self, action):
        rewards = action == self.coins[::-1]
        return self.shown, rewards.mean(), True, False, {"rewards": rewards}
