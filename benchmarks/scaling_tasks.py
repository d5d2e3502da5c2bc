"""Five tasks with steps of 30 ms. Copies that sleep stand in for other machines."""

import time
from typing import Any

import continuous_tasks
import field_tasks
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


class CurrentPi(field_tasks.CurrentPi):
    def act(self, observation: Any, info: dict[str, Any]) -> float:
        return super().act((observation[:-1], observation[-1:]), info)


RACES = {
    make.__name__: Race(
        make, known, STEP_SECONDS, target, CAP_SECONDS, CAP_SECONDS, 1, hopeless, rule
    )
    for make, known, target, hopeless, rule in [
        (lander, "LunarLander-v3", 200, 50, None),
        (continuous_tasks.thrusters, "LunarLanderContinuous-v3", 200, 50, None),
        (continuous_tasks.legs, "BipedalWalker-v3", 280, 100, None),
        (stock, "", 820, None, "field_tasks:mean_demand"),
        (motor, "", -0.6, -1, "scaling_tasks:CurrentPi"),
    ]
}
