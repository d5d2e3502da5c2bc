"""Envs with numbers to bound, whose best policies within those bounds are known."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Throttle(gym.Env):
    """It sells at a price in [0, 1], and wears by the square of its throttle.

    Without a bound it runs flat out. With a mean wear of at most 0.3, a switch is on above
    a price of 0.7, and a dial is set in proportion to the price.
    """

    observation_space = spaces.Box(0, 1, (1,), np.float32)
    metadata = {"observation_names": ["price"], "action_names": ["throttle"]}  # noqa: RUF012

    def __init__(self, dial=False, scale=1.0, length=50, key="wear"):
        self.action_space = spaces.Box(0, 1, (1,), np.float32) if dial else spaces.Discrete(2)
        self.scale, self.length, self.key = scale, length, key
        self.optimum = length * (0.9**0.5 / 3 if dial else (1 - 0.7**2) / 2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.price = 0, self.np_random.random()
        return np.float32([self.price]), {}

    def step(self, action):
        throttle, self.steps = float(np.ravel(action)[0]), self.steps + 1
        sales, self.price = self.price * throttle, self.np_random.random()
        info = {self.key: self.scale * throttle**2, "sales": sales}
        return np.float32([self.price]), sales, False, self.steps == self.length, info


def flat_out(observation, info):
    return 1


def idle(observation, info):
    return 0


def at_the_peak(observation, info):
    return int(observation[0] > 0.9)


def restless(observation, info, env):
    return env.action_space.sample()


class Inspected(gym.Env):
    """It raises unless its actions keep the rules that it is told."""

    observation_space = spaces.Box(-1, 1, (2,), np.float32)
    action_space = spaces.Dict(
        flow=spaces.Box(np.float32([0, 900]), np.float32([1, 1000])),
        gear=spaces.Box(0, 9, (), np.int64),
        mode=spaces.MultiDiscrete([3, 2]),
    )

    def __init__(self, rules, part=None):
        self.rules, self.part = rules, part
        self.action_space = self.action_space[part] if part else self.action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.taken = []
        return self.look(), {}

    def step(self, action):
        self.taken.append({self.part: action} if self.part else action)
        require_kept(self.taken, **self.rules)
        return self.look(), self.np_random.random(), False, len(self.taken) == 20, {}

    def look(self):
        return np.float32(self.np_random.uniform(-1, 1, 2))


def require_kept(actions, hold=1, max_change=np.inf, min_dwell=1):
    """Of one episode."""
    for part in actions[0]:
        for entry in np.array([np.ravel(action[part]) for action in actions], float).T:
            changes = np.flatnonzero(np.diff(entry)) + 1
            assert not (changes % hold).any()
            if part == "mode":
                assert np.diff(changes, prepend=0).min(initial=min_dwell) >= min_dwell
            else:
                assert abs(np.diff(entry)).max(initial=0) <= max_change
