"""Five tasks with steps of 30 ms. Copies that sleep stand in for other machines."""

import time

import continuous_tasks
import field_tasks
import slow_tasks
from gymnasium.wrappers import FlattenObservation
from slow_tasks import Delayed, Env, Race, behind_delay

STEP_SECONDS, CAP_SECONDS = 0.03, 900


def _wait() -> None:
    time.sleep(STEP_SECONDS)


def lander(delayed: bool = True) -> Env:
    return behind_delay("LunarLander-v3", delayed, _wait)


def stock(delayed: bool = True) -> Env:
    return Delayed(field_tasks.stock(), _wait, 0) if delayed else field_tasks.stock()


def motor(delayed: bool = True) -> Env:
    """Its observation is flattened, since SB3 takes no Tuple."""
    env = FlattenObservation(field_tasks.motor())
    return Delayed(env, _wait, 0) if delayed else env


RACES = {
    make.__name__: Race(make, known, STEP_SECONDS, target, CAP_SECONDS, CAP_SECONDS, 1, hopeless)
    for make, known, target, hopeless in [
        (lander, "LunarLander-v3", 200, 50),
        (continuous_tasks.thrusters, "LunarLanderContinuous-v3", 200, 50),
        (continuous_tasks.legs, "BipedalWalker-v3", 280, 100),
        (stock, "", 760, None),
        (motor, "", -1.3, -2),
    ]
}


def peers_race(task: str, copies: int | None, cap: float) -> Race:
    """Without `copies`, the task is one of slow.py's."""
    return RACES[task]._replace(copies=copies, cap=cap) if copies else slow_tasks.RACES[task]
