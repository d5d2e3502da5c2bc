"""Known tasks behind a delay, under names that no preset knows: `--env slow_tasks:pole`."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

Env = gym.Env[Any, Any]
STARTS_VARIABLE = "SLOW_TASKS_STARTS"
"""Names a file to which each copy adds the `time.time()` of its first step."""
PROBE_STEPS = 100
"""A copy that makes fewer steps than this was only being timed, and adds nothing to that file."""


class Delayed(gym.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: Env, wait: Callable[[], None], reset_seconds: float) -> None:
        super().__init__(env)
        self._wait, self._reset_seconds = wait, reset_seconds
        self._steps, self._first_step = 0, 0.0

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        time.sleep(self._reset_seconds)
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        self._first_step = self._first_step or time.time()
        self._steps += 1
        if self._steps == PROBE_STEPS and (starts := os.environ.get(STARTS_VARIABLE)):
            with Path(starts).open("a") as file:
                file.write(f"{self._first_step}\n")
        self._wait()
        return self.env.step(action)


def behind_delay(
    known: str, delayed: bool, wait: Callable[[], None], reset_seconds: float = 0.0
) -> Env:
    env = gym.make(known)
    return Delayed(env, wait, reset_seconds) if delayed else env


def _burn(seconds: float) -> None:
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass


def pole(delayed: bool = True) -> Env:
    """CartPole with steps of 50 ms."""
    return behind_delay("CartPole-v1", delayed, lambda: time.sleep(0.05))


def lander(delayed: bool = True) -> Env:
    """LunarLander with steps of 10 ms."""
    return behind_delay("LunarLander-v3", delayed, lambda: time.sleep(0.01))


def swing(delayed: bool = True) -> Env:
    """Acrobot with steps of 50 ms and resets of 1 s."""
    return behind_delay("Acrobot-v1", delayed, lambda: time.sleep(0.05), reset_seconds=1.0)


def busy_pole(delayed: bool = True) -> Env:
    """CartPole that burns 5 ms of CPU time in each step."""
    return behind_delay("CartPole-v1", delayed, lambda: _burn(0.005))


def stalling_pole(delayed: bool = True) -> Env:
    """CartPole with steps of 20 ms, of which 1 in 100, at random, stalls for 2 s."""
    chance = np.random.default_rng()
    return behind_delay(
        "CartPole-v1", delayed, lambda: time.sleep(2 if chance.random() < 0.01 else 0.02)
    )


class Race(NamedTuple):
    make: Callable[..., Env]
    known_as: str
    """The task whose published settings the peers get."""
    step_seconds: float
    target: float
    cap: float
    """The seconds after which a peer has missed."""
    our_seconds: float
    """How long we train, since our snapshots are scored only afterwards."""
    copies: int = 16
    hopeless: float | None = None
    """A snapshot with a lower mean over two episodes plays no more, as they are dear."""
    controller: str | None = None


RACES = {
    "pole": Race(pole, "CartPole-v1", 0.05, target=475, cap=75, our_seconds=45),
    "lander": Race(lander, "LunarLander-v3", 0.01, target=200, cap=150, our_seconds=120),
    "swing": Race(swing, "Acrobot-v1", 0.05, target=-100, cap=150, our_seconds=60),
    "busy_pole": Race(busy_pole, "CartPole-v1", 0.005, target=475, cap=60, our_seconds=45),
}
