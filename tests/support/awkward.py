"""Envs as users bring them, the faulty ones included."""

import os

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from support.envs import Constant, Picture


class Lonely(Constant):
    """Allows one instance to a process. Its info holds that process's id."""

    taken = False

    def __init__(self, fails=False):
        if Lonely.taken:
            raise RuntimeError("the engine is running already")
        super().__init__()
        Lonely.taken, self.fails = True, fails

    def step(self, action):
        if self.fails:
            raise ZeroDivisionError("the simulator broke")
        return *super().step(action)[:4], {"pid": os.getpid()}

    def close(self):
        Lonely.taken = False


class Parts(gym.Env):
    """One step. It pays for repeating the first number shown, and the second is forbidden."""

    observation_space = action_space = spaces.MultiDiscrete([3, 2], start=[5, -1])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = self.np_random.integers([5, -1], [8, 1])
        self.info = {"action_mask": (np.ones(3, np.int8), np.int8(self.shown[1] != [-1, 0]))}
        return self.shown, self.info

    def step(self, action):
        assert action in self.action_space
        assert action[1] != self.shown[1], "an illegal action"
        return self.shown, float(action[0] == self.shown[0]), True, False, self.info


def depth_map():
    """`Picture` in floats that are large and far from 0."""
    space = spaces.Box(-np.inf, np.inf, (36, 36), np.float64)
    return gym.wrappers.TransformObservation(Picture((36, 36)), lambda x: 9e5 + 100.0 * x, space)


class Faulty(Constant):
    """Goes wrong in the third step of an episode."""

    observation_space = spaces.Dict(speed=spaces.Box(0, 1, (1,)), gear=spaces.Discrete(3))

    def __init__(self, fault=""):
        super().__init__()
        self.fault = fault

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return {"speed": np.zeros(1), "gear": 0}, {"action_mask": [1, 1]}

    def step(self, action):
        _, reward, *ending, _ = super().step(action)
        fault = self.fault if self.steps == 3 else ""
        speeds = {"unknown": [np.nan], "outside": [7.0], "a little outside": [1.1], "shape": [0, 0]}
        speed = speeds.get(fault, [0.5])
        seen = {"speed": np.array(speed), "gear": 3 if fault == "gear" else 1}
        info = {"action_mask": [0, 0] if fault == "stuck" else [1, 1]}
        info = {"no mask": {}, "no info": None}.get(fault, info)
        if fault == "no key":
            del seen["gear"]
        if fault == "raises":
            raise ZeroDivisionError("the simulator broke")
        if fault == "old":
            return seen, reward, False, info
        return seen, {"reward": np.inf, "no reward": None}.get(fault, reward), *ending, info


class OldReset(Constant):
    def reset(self):
        return np.ones(1)


class NoInfo(Constant):
    def reset(self, *, seed=None, options=None):
        return np.ones(1)


class NotGymnasium:
    def step(self, action):
        return 0, 0, False, {}


class Wordy(Constant):
    observation_space = spaces.Dict(note=spaces.Text(9))


class Film(Constant):
    """Draws an odd-sized picture that grows brighter with each step."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 5}  # noqa: RUF012

    def __init__(self, render_mode=None, channels=(3,), dtype="uint8"):
        super().__init__()
        self.render_mode, self.shape, self.dtype = render_mode, (31, 45, *channels), dtype

    def render(self):
        return np.full(self.shape, 40 * self.steps, self.dtype)


class SpacesOnly(Constant):
    step = gym.Env.step


class Sized(Constant):
    def __init__(self, size):
        super().__init__()
