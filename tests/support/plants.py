"""Small envs with the habits of real plants, and rules for them."""

from collections import deque

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from support.misleading import Coins


class Tank(gym.Env):
    """Hold a level against an outflow of 2, with an inflow whose bound is far too wide."""

    observation_space = spaces.Box(-5, 5, (1,), np.float32)

    def __init__(self, bound=2000.0, delay=0, length=20, chatty=False):
        self.action_space = spaces.Box(0, bound, (1,), np.float32)
        self.delay, self.length, self.chatty, self.outflow = delay, length, chatty, 2.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.steps = self.np_random.uniform(-1, 1), 0
        self.pipe = deque([self.outflow] * self.delay)
        return np.float32([self.level]), {}

    def step(self, action):
        assert action in self.action_space
        if self.chatty:
            print("solver: converged")
        self.pipe.append(float(action[0]))
        inflow, self.steps = self.pipe.popleft(), self.steps + 1
        self.level = np.clip(self.level + 0.2 * (inflow - self.outflow), -5, 5)
        reward = -(self.level**2) - 0.01 * min(inflow, 100) ** 2
        return np.float32([self.level]), reward, False, self.steps == self.length, {}


def tenth_of_level(row):
    return row["Level"] / 10


def match_outflow(observation, info):
    return 2.0


def ask_the_tank(observation, info, env):
    return env.unwrapped.outflow - observation[0]


class BareRule:
    def __init__(self, bare_env):
        self.tank = bare_env

    def reset(self):
        pass

    def act(self, observation, info):
        return self.tank.outflow - observation[0]


class Schedule:
    """It has an entry for each step of an episode, and no more."""

    def reset(self):
        self.plan = iter([2.0] * 20)

    def act(self, observation, info):
        return next(self.plan)


def three_valves(env):
    choose = gym.wrappers.TransformAction(env, lambda n: np.float32([2 * n]), spaces.Discrete(3))
    return gym.wrappers.TimeLimit(gym.wrappers.TransformObservation(choose, np.negative, None), 7)


def set_point():
    degrees = spaces.Box(20, 30, (1,), np.float32)
    return gym.wrappers.TransformAction(Tank(), lambda action: 2 + (action - 20.2) / 50, degrees)


def near_the_floor(observation, info):
    return 20.2


class Tripping(Tank):
    """It trips, for less than a poor episode costs, unless the inflow is near the outflow."""

    def __init__(self):
        super().__init__(bound=8.0, length=200)

    def step(self, action):
        observation, _, _, timeout, info = super().step(action)
        trips = abs(action[0] - self.outflow) > 0.3
        return observation, -10.0 if trips else -0.1, bool(trips), timeout, info


class Dose(gym.Env):
    """A level creeps up unless the dose is near 0.04, and a high dose soon ends the episode."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (1,)), spaces.Box(0, 30, (1,))

    delay = 0

    def reset(self, *, seed=None, options=None):
        self.level, self.steps = 0.0, 0
        return np.float32([0]), {}

    def step(self, action):
        self.level, self.steps = self.level + (0.04 - action[0]) / 3, self.steps + 1
        reward, over = 1.0 if abs(self.level) < 1 else 0.1, self.steps == 480
        ends = bool(self.level < -3) and self.steps > self.delay
        return np.float32([self.level]), reward, ends, over, {}


class LateDose(Dose):
    """Every dose pays for 40 steps, before its harm shows."""

    delay = 40

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, 1.0 if self.steps <= self.delay else reward, *rest


class HighStart(LateDose):
    """Doing nothing earns the least at first."""

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward if action[0] else 0.4, *rest


class OneDay(Tank):
    """It draws its outflow when it is made, and ignores the seed."""

    def __init__(self):
        super().__init__(bound=4.0)
        self.outflow = np.random.default_rng().uniform(1, 3)

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=0)


class Meter(Schedule):
    """It reads the outflow once."""

    def __init__(self, env):
        self.outflow = env.unwrapped.outflow

    def act(self, observation, info):
        return self.outflow


class SameDay(OneDay):
    def __init__(self):
        super().__init__()
        self.outflow = 2.0


class Dial(Tank):
    """Of its twelve readings, one shows the action of two steps ago and the rest the weather."""

    observation_space = spaces.Box(-np.inf, np.inf, (12,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.pipe = deque([2.0, 2.0])
        return self.read(2), {}

    def step(self, action):
        self.pipe.append(action[0])
        self.steps += 1
        return self.read(self.pipe.popleft()), -1.0, False, self.steps == 50, {}

    def read(self, dial):
        return np.float32([dial, *self.np_random.normal(size=11)])


class Echo(Coins):
    """It pays for calling the coin of `lag` steps ago."""

    action_space = spaces.Discrete(2)

    def __init__(self, lag):
        super().__init__(length=50)
        self.coins = deque([0] * (lag + 1), lag + 1)

    def toss(self):
        self.coins.append(int(self.np_random.integers(2)))
        return np.float32([self.coins[-1], 0])

    def pay(self, action):
        return float(action == self.coins[0])


class Timetable(Coins):
    """Nothing that it shows says when its episodes are half over, and the other call is right."""

    def step(self, action):
        observation, reward, _, over, info = super().step(action)
        return observation, reward, over, False, info

    def toss(self):
        return super().toss() * np.float32([1, 0])

    def pay(self, action):
        return float(action == ((self.coin > 0) != (self.steps >= self.length / 2)))


def half_right(observation, info):
    """For `Coins`. It is wrong where the coin is between 0 and 0.5."""
    return int(observation[0] > 0.5)


def first_legal(observation, info, env):
    """For any `Control`."""
    from apex_mesh.common.spaces.task import TaskSpec

    actions = TaskSpec(env.observation_space, env.action_space).actions
    return actions.random(info.get("action_mask"), np.random.default_rng(observation))


class Flooded(gym.ObservationWrapper):
    def observation(self, observation):
        return observation + 1000


class Slab(gym.Env):
    """A heated floor: the heat passes two slow layers, and the sensor is noisy."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float32)
    action_space = spaces.Box(0, 10, (1,), np.float32)

    def __init__(self, lag=30):
        self.lag = lag

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.layers, self.weather = np.full(3, 2.0), self.np_random.uniform(0, 2 * np.pi)
        return self.read(), {}

    def step(self, action):
        self.layers += (np.array([action[0], *self.layers[:2]]) - self.layers) / self.lag
        self.weather += 0.03
        return (seen := self.read()), -abs(float(seen[0]) - 3), False, False, {}

    def read(self):
        return np.float32([self.layers[2] + np.sin(self.weather) + self.np_random.normal(0, 0.03)])


def slab(lag=30):
    return gym.wrappers.TimeLimit(Slab(lag), 500)
