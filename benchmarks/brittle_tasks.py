"""Known tasks of 20 ms a step, with and without a simulator's faults."""

import os
import random
import time
from typing import Any

import gymnasium as gym
from slow_tasks import Env, Race, behind_delay

STEP_SECONDS, COPIES, STEPS_PER_FAULT = 0.02, 8, 300


class Faults(gym.Wrapper[Any, Any, Any, Any]):
    def step(self, action: Any) -> Any:
        observation, *rest = self.env.step(action)
        match random.SystemRandom().randrange(4 * STEPS_PER_FAULT):
            case 0:
                raise ArithmeticError("the solver diverged")
            case 1:
                os.abort()
            case 2:
                time.sleep(3600)
            case 3:
                observation = observation * float("nan")
        return observation, *rest


def pole(delayed: bool = True) -> Env:
    return behind_delay("CartPole-v1", delayed, lambda: time.sleep(STEP_SECONDS))


def rod(delayed: bool = True) -> Env:
    return behind_delay("Pendulum-v1", delayed, lambda: time.sleep(STEP_SECONDS))


def brittle_pole(delayed: bool = True) -> Env:
    return Faults(pole()) if delayed else pole(False)


def brittle_rod(delayed: bool = True) -> Env:
    return Faults(rod()) if delayed else rod(False)


RACES = {
    make.__name__: Race(make, known, STEP_SECONDS, target, cap=120, our_seconds=40, copies=COPIES)
    for known, target, makers in [
        ("CartPole-v1", 475, (pole, brittle_pole)),
        ("Pendulum-v1", -200, (rod, brittle_rod)),
    ]
    for make in makers
}
