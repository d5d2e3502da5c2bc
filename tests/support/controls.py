"""Envs for `sac`. Most have one step, an action of several parts, and a known best action."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from apex_mesh.common.spaces.structure import parts_of


class Control(gym.Env):
    """Shows one of two situations. `best` is the action that pays the most under the mask."""

    observation_space = spaces.Discrete(2)

    def __init__(self, masked=False):
        self.masked = masked

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.situation = int(self.np_random.integers(2))
        self.mask = self.draw_mask() if self.masked else None
        self.info = {"action_mask": self.mask} if self.masked else {}
        return self.situation, self.info

    def step(self, action):
        assert action in self.action_space, action
        return self.situation, float(self.pay(action)), True, False, self.info


class Thermostat(Control):
    """Each situation has a best mode and a second best, and a set-point of its own."""

    action_space = spaces.Dict(mode=spaces.Discrete(3, start=1), set_point=spaces.Box(10, 30, (1,)))
    WORTH, SET_POINTS = np.array([[1, 0.5, 0], [0, 1, 0.5]]), (16, 25)

    def draw_mask(self):
        return {"mode": np.int8(np.arange(3) != self.np_random.integers(3)), "set_point": None}

    @property
    def legal(self):
        return self.mask["mode"] if self.masked else np.ones(3)

    @property
    def best(self):
        mode = np.where(self.legal, self.WORTH[self.situation], -1).argmax() + 1
        return {"mode": mode, "set_point": [self.SET_POINTS[self.situation]]}

    def pay(self, action):
        assert self.legal[action["mode"] - 1]
        miss = (action["set_point"][0] - self.SET_POINTS[self.situation]) / 10
        return self.WORTH[self.situation, action["mode"] - 1] - miss**2


class Channels(Control):
    """20 parts of 5 choices. A mask forbids one choice in each."""

    action_space = spaces.MultiDiscrete([5] * 20)
    WORTH = np.random.default_rng(0).permuted(np.tile([2, 1, 0, 0, 0], (2, 20, 1)), axis=2)

    def draw_mask(self):
        return tuple(np.int8(np.arange(5) != self.np_random.integers(5, size=(20, 1))))

    @property
    def worth(self):
        return np.where(self.mask if self.masked else 1, self.WORTH[self.situation], -np.inf)

    @property
    def best(self):
        return self.worth.argmax(1)

    def pay(self, action):
        total = self.worth[np.arange(20), action].sum()
        assert np.isfinite(total), "an illegal action"
        return total


class Switches(Control):
    """Each situation has a pattern to be matched. A mask forces some switches."""

    action_space = spaces.MultiBinary([2, 4])
    PATTERNS = np.random.default_rng(0).integers(2, size=(2, 2, 4))

    def draw_mask(self):
        return self.np_random.choice(np.int8([0, 1, 2, 2]), (2, 4))

    @property
    def best(self):
        pattern = self.PATTERNS[self.situation]
        return np.where(self.mask == 2, pattern, self.mask) if self.masked else pattern

    def pay(self, action):
        assert not self.masked or ((action == self.mask) | (self.mask == 2)).all()
        return (action == self.PATTERNS[self.situation]).sum()


class Valves(Control):
    """An integer Box."""

    action_space = spaces.Box(-3, 5, (2,), np.int16)

    @property
    def best(self):
        return [[-3, 1], [4, -1]][self.situation]

    def pay(self, action):
        return -np.square(action - self.best).sum()


class Plant(Control):
    """Every kind of part, nested. It pays nothing."""

    action_space = spaces.Dict(
        pumps=spaces.Tuple(
            [Valves.action_space, spaces.MultiDiscrete([2, 4], np.int32, start=[1, -2])]
        ),
        room=Thermostat.action_space,
        switches=Switches.action_space,
    )

    def draw_mask(self):
        return {"switches": Switches.draw_mask(self), "room": Thermostat.draw_mask(self)}

    def pay(self, action):
        return 0


class Idle(gym.Env):
    """Never ends, and pays the same whatever is done."""

    observation_space = action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, pay=0):
        self.pay = pay

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return action, self.pay, False, False, {}


def assert_plays_best(policy):
    env = policy.make_env()
    for seed in range(20):
        action = policy.act(*env.reset(seed=seed))
        pairs = zip(*(parts_of(env.action_space, a) for a in (action, env.best)), strict=True)
        for (_, space, got), (_, _, best) in pairs:
            np.testing.assert_allclose(got, best, atol=0.9 * isinstance(space, spaces.Box))
