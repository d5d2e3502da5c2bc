"""Envs in the shapes that simulators come in: vectors, teams, cameras, ports and mask methods."""

import socket
from typing import ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from pettingzoo import ParallelEnv

from support.envs import Constant


class Walk(gym.Env):
    """What it shows, pays, allows and how it ends all follow from its seed and the actions."""

    action_space = spaces.Discrete(3, start=1)

    def __init__(self, nested=False):
        box = spaces.Box(0, 100, (2,))
        self.observation_space = spaces.Dict(at=box, turn=spaces.Discrete(9)) if nested else box
        self.nested = nested

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.turn = self.np_random.random(), 0
        return self._shown(), {}

    def step(self, action):
        assert self.turn < 5
        self.place, self.turn = self.place + action, self.turn + 1
        return self._shown(), self.place, self.place > 8, self.turn == 5, {"cost": float(action)}

    def _shown(self):
        at = np.array([self.place, self.turn], np.float32)
        return {"at": at, "turn": self.turn} if self.nested else at


class MaskedWalk(Walk):
    """The sb3-contrib convention. The forbidden action would pay best."""

    def action_masks(self):
        return [True, True, self.turn % 2 == 1]

    def step(self, action):
        assert self.action_masks()[action - 1], "an illegal action"
        return super().step(action)


def walks(num_envs=3, mode="NextStep", nested=False, masked=False, in_processes=False):
    makers = [lambda: (MaskedWalk if masked else Walk)(nested)] * num_envs
    if in_processes:
        return AsyncVectorEnv(makers, autoreset_mode=mode)
    return SyncVectorEnv(makers, autoreset_mode=mode, copy=False)


def three_walks():
    return walks(3, "SameStep")


def walks_without_a_mode():
    envs = walks()
    envs.metadata = {}
    return envs


class Shifts(ParallelEnv):
    """Agent k works in the steps `HOURS[k]`, shows (k, step), and is paid for the action k.

    `a` is cut off by time, `b` ends and comes back, and `c` leaves without a last observation.
    """

    metadata: ClassVar = {"render_modes": ["rgb_array"]}
    possible_agents = ("a", "b", "c")
    HOURS = ({0, 1, 2, 3, 4, 5}, {0, 1, 4}, {2, 3})

    def __init__(self, render_mode=None, odd_one=False):
        self.render_mode, self.odd_one = render_mode, odd_one

    def observation_space(self, agent):
        return spaces.Box(0, 9, (2 + (self.odd_one and agent == "c"),))

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.time, self.agents = 0, ["a", "b"]
        return self._shown(self.agents), {agent: {} for agent in self.agents}

    def step(self, actions):
        assert list(actions) == self.agents
        self.time += 1
        names = self.possible_agents
        self.agents = [
            name for name, hours in zip(names, self.HOURS, strict=True) if self.time in hours
        ]
        gone = set(actions) - set(self.agents)
        rewards = {name: float(action == names.index(name)) for name, action in actions.items()}
        shown = self._shown({*self.agents, *gone - {"c"}})
        infos = {name: {"cost": 1} for name in shown}
        return shown, rewards, {"b": "b" in gone}, {"a": "a" in gone}, infos

    def render(self):
        return np.zeros((16, 16, 3), np.uint8)

    def _shown(self, names):
        return {n: np.array([self.possible_agents.index(n), self.time], "f") for n in names}


def own_number(observation, info):
    return observation[0]


class CameraAndSwitch(gym.Env):
    """A square lies left or right, on the bottom edge. With the switch on, the other side pays."""

    observation_space = spaces.Dict(
        camera=spaces.Box(0, 255, (64, 64, 3), np.uint8),
        gauge=spaces.Box(-np.inf, np.inf, (1,), np.float64),
        switch=spaces.Discrete(2),
    )
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        side, switch = self.np_random.integers(2, size=2)
        camera, left = np.zeros((64, 64, 3), np.uint8), 32 * side + self.np_random.integers(24)
        camera[60:, left : left + 8] = 255
        self.answer, gauge = side ^ switch, self.np_random.normal(1000, 100, 1)
        self.shown = {"camera": camera, "gauge": gauge, "switch": switch}
        return self.shown, {}

    def step(self, action):
        return self.shown, float(action == self.answer), True, False, {}


class Talkative(Constant):
    observation_space = spaces.Dict(at=Constant.observation_space, mission=spaces.Text(9))

    def reset(self, **arguments):
        return {"at": super().reset(**arguments)[0], "mission": "go"}, {}

    def step(self, action):
        at, *rest = super().step(action)
        return {"at": at, "mission": "go"}, *rest


class Server(Constant):
    """Binds the port `base + env_index`, and notes in the file `clashes` when that is taken."""

    def __init__(self, env_index, base, clashes, **arguments):
        super().__init__(**arguments)
        self.index, self.socket = env_index, socket.socket()
        try:
            self.socket.bind(("127.0.0.1", base + env_index))
        except OSError:
            with open(clashes, "a") as file:  # noqa: PTH123
                print(env_index, file=file)
            raise

    def close(self):
        self.socket.close()


class Lock(gym.Env):
    """Pays only for twelve right digits in a row, which random play finds once in 16 million."""

    observation_space, action_space = spaces.Discrete(13), spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        self.place = 0
        return 0, {}

    def step(self, action):
        right = action == locksmith(self.place, {})
        self.place += int(right)
        return self.place, float(self.place == 12), not right or self.place == 12, False, {}


def locksmith(observation, info):
    return (3, 1, 0, 2, 2, 3, 0, 1, 3, 3, 0, 2, 0)[observation]


def fails_to_start():
    raise OSError("no licence")


class LuckyOnce(Constant):
    lucky = True

    def step(self, action):
        *answer, _ = super().step(action)
        if self.steps < 5 or not self.lucky:
            return *answer, {}
        self.lucky = False
        return *answer, {"is_success": True}


def lucky_once():
    return SyncVectorEnv([LuckyOnce])
