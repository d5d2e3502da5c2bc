"""Envs whose true scores and accounts are known, and controllers for them."""

import json
import secrets
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
from gymnasium import Env

from support.envs import Constant


class Lottery(Constant):
    """One step that pays a normal draw from the episode's seed, plus `gain` for action 1."""

    def __init__(self, gain=0.0):
        super().__init__(length=1, terminates=True)
        self.gain = gain

    def reset(self, *, seed=None, options=None):
        Env.reset(self, seed=seed)
        return super().reset()

    def step(self, action):
        self.pay = self.np_random.normal() + self.gain * action
        return super().step(action)


class Metered(Constant):
    """Reports random costs, and writes each step into a ledger of its own in `ledgers`."""

    def __init__(self, ledgers=None, length=7, pay=1.0, sleep=0.0):
        super().__init__(length=length, pay=pay)
        self.ledger, self.pause = ledgers and Path(ledgers, secrets.token_hex(4)), sleep
        self.chance = np.random.default_rng()

    def step(self, action):
        time.sleep(self.pause)
        cost = float(self.chance.random())
        *answer, _ = super().step(action)
        if self.ledger:
            with self.ledger.open("a") as file:
                print(json.dumps([self.steps, cost]), file=file)
        return *answer, {"cost": cost, "step": np.int8(self.steps), "name": "x", "map": np.ones(3)}


class OneCopyHangs(Constant):
    """The first to make its third step leaves the file `mark`, and never answers."""

    def __init__(self, mark):
        super().__init__()
        self.mark = Path(mark)

    def step(self, action):
        if self.steps == 2:
            with suppress(FileExistsError):
                self.mark.touch(exist_ok=False)
                time.sleep(600)
        return super().step(action)


def read_ledgers(folder):
    """The costs of each episode that any copy has begun."""
    episodes = []
    for ledger in Path(folder).iterdir():
        for step, cost in map(json.loads, ledger.read_text().splitlines()):
            episodes += [[]] * (step == 1)
            episodes[-1].append(cost)
    return episodes


def always_one(observation, info):
    return 1


def echoes(observation, info):
    return observation


def forgets_to_return(observation, info):
    pass


def divides_by_zero(observation, info):
    return 1 / 0


def half_torque(observation, info):
    return 1.0


class Alternates:
    """It needs its `reset`, and an instance for each copy."""

    def reset(self):
        self.turn = 0

    def act(self, observation, info):
        self.turn += 1
        return self.turn % 2


class LacksReset:
    act = Alternates.act
