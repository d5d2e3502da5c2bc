"""Tasks with continuous actions, under names that no preset knows."""

import time

import gymnasium as gym
import numpy as np
from slow_tasks import Env, Race, behind_delay

STEP_SECONDS, COPIES, MUJOCO_STEPS = 0.03, 4, 100_000


def runner() -> Env:
    return gym.make("HalfCheetah-v5")


def jumper() -> Env:
    return gym.make("Hopper-v5")


def strider() -> Env:
    return gym.make("Walker2d-v5")


def crawler() -> Env:
    return gym.make("Ant-v5")


def poles() -> Env:
    return gym.make("InvertedDoublePendulum-v5")


def _slow(known: str, delayed: bool) -> Env:
    return behind_delay(known, delayed, lambda: time.sleep(STEP_SECONDS))


def rod(delayed: bool = True) -> Env:
    return _slow("Pendulum-v1", delayed)


def valley(delayed: bool = True) -> Env:
    return _slow("MountainCarContinuous-v0", delayed)


def thrusters(delayed: bool = True) -> Env:
    return _slow("LunarLanderContinuous-v3", delayed)


def legs(delayed: bool = True) -> Env:
    return _slow("BipedalWalker-v3", delayed)


def pilot(observation: np.ndarray, info: object) -> np.ndarray:
    """A mediocre rule for `thrusters`. It hardly steers, and crashes half the time."""
    x, y, x_speed, y_speed, angle, spin, *legs_down = observation
    if any(legs_down):
        return np.zeros(2, np.float32)
    lean = np.clip(0.1 * x + 0.3 * x_speed, -0.2, 0.2)
    brake, turn = -8 * (y_speed + 0.2 + 0.3 * y), 8 * (angle - lean + spin)
    return np.clip([brake, turn], -1, 1).astype(np.float32)


MUJOCO = {make.__name__: make for make in (runner, jumper, strider, crawler, poles)}
RACES = {
    make.__name__: Race(make, known, STEP_SECONDS, target, cap, our_seconds=cap, copies=COPIES)
    for make, known, target, cap in [
        (rod, "Pendulum-v1", -200, 150),
        (valley, "MountainCarContinuous-v0", 90, 120),
        (thrusters, "LunarLanderContinuous-v3", 200, 480),
        (legs, "BipedalWalker-v3", 280, 600),
    ]
}
RACES["legs"] = RACES["legs"]._replace(hopeless=0)
RACES["piloted"] = RACES["thrusters"]._replace(controller="continuous_tasks:pilot")
