"""Envs with a simulator's everyday faults. All are one task: name the cue, ten times."""

import argparse
import os
import signal
import subprocess
import tempfile
import time
from pathlib import Path
from typing import ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces

HOWS = "raise", "abort", "hang", "nan"


class Quiz(gym.Env):
    observation_space = spaces.Box(0, 1, (3,), np.float32)
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.asked = 0
        return self.ask(), {}

    def step(self, action):
        reward = float(action == self.cue)
        return self.ask(), reward, self.asked > 10, False, {}

    def ask(self):
        self.asked, self.cue = self.asked + 1, int(self.np_random.integers(3))
        return np.float32(np.arange(3) == self.cue)


def fail(how, answer):
    if how == "raise":
        raise ArithmeticError("the solver diverged")
    if how == "exit":
        raise SystemExit(3)
    if how == "abort":
        os.abort()
    if how == "hang":
        time.sleep(3600)
    if how == "deaf":
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        time.sleep(3600)
    if how == "starved":  # as on a busy machine, it is slow to get to a signal
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2, signal.SIGTERM])
        while not signal.sigpending():
            time.sleep(0.01)
        time.sleep(0.1)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        time.sleep(3600)
    if how == "nan reward":
        return answer[0], np.nan, *answer[2:]
    return answer[0] * np.nan, answer[1], how == "nan at the end", *answer[3:]


class Brittle(Quiz):
    """Fails in one of `hows` at random, once in `every` steps."""

    def __init__(self, hows=HOWS, every=300):
        self.hows, self.every, self.luck = hows, every, np.random.default_rng()

    def step(self, action):
        answer = super().step(action)
        if answer[2] or self.luck.integers(self.every):
            return answer
        return fail(self.luck.choice(self.hows), answer)


class OnCue(Quiz):
    """The first copy to find the file `folder`/order removes it, and fails as it says.

    With `helpers` it starts a child and a daemon, and keeps a file in `folder` with their ids.
    """

    def __init__(self, folder, helpers=False, close_seconds=0):
        self.folder, self.close_seconds = Path(folder), close_seconds
        self.mark = Path(tempfile.mkstemp(".open", dir=folder)[1])
        if helpers:
            trap = "trap '' TERM; " * (helpers == "deaf")
            daemon = "sh", "-c", f"{trap}sleep 600 >/dev/null 2>&1 & echo $!"
            started = subprocess.check_output(daemon, text=True, start_new_session=True)
            child = subprocess.Popen(["sleep", "600"])
            self.mark.with_suffix(".ids").write_text(f"{os.getpid()} {child.pid} {started}")

    def step(self, action):
        answer = super().step(action)
        if answer[2] or not (order := self.folder / "order").exists():
            return answer
        try:
            how = order.rename(self.mark.with_suffix(".taken")).read_text()
        except FileNotFoundError:
            return answer
        return fail(how, answer)

    def close(self):
        time.sleep(self.close_seconds)
        self.mark.unlink()


def order(folder, how):
    (folder / "draft").write_text(how)
    (folder / "draft").rename(folder / "order")


def vector_on_cue(folder, num_envs):
    return gym.vector.SyncVectorEnv([lambda: OnCue(folder)] * num_envs)


class FailsBySeed(Quiz):
    def reset(self, *, seed=None, options=None):
        if seed == 2:
            fail("raise", None)
        return super().reset(seed=seed)


class SlowLastStep(Quiz):
    def __init__(self, seconds):
        self.seconds = seconds

    def step(self, action):
        time.sleep(self.seconds * (self.asked == 10))
        return super().step(action)


class Compiles(Quiz):
    """Each instance's first step takes long."""

    seconds = 0.5

    def step(self, action):
        time.sleep(self.seconds)
        self.seconds = 0
        return super().step(action)


class Shared(Quiz):
    """All instances have one simulation."""

    simulation: ClassVar = {}

    def __init__(self):
        self.__dict__ = self.simulation


class Unseeded(Quiz):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=int.from_bytes(os.urandom(4)))


class SharedAndUnseeded(Shared, Unseeded):
    pass


class OnGlobalGenerator(Quiz):
    def ask(self):
        super().ask()
        return np.float32(np.random.random(3))


class SeedsGlobalGenerator(OnGlobalGenerator):
    """Its episodes follow from their seeds only while it has the process to itself."""

    def reset(self, *, seed=None, options=None):
        np.random.seed(seed)
        return super().reset(seed=seed)


class Wanders(Quiz):
    def __init__(self):
        os.chdir(tempfile.mkdtemp(dir="."))


class Awkward(Quiz):
    """It parses the command line, and has arrays for its reward and flags."""

    def __init__(self):
        argparse.ArgumentParser().parse_args()

    def step(self, action):
        observation, *numbers, info = super().step(action)
        return observation, *(np.array([number]) for number in numbers), info


class Narrow(Quiz):
    observation_space = spaces.MultiDiscrete([3], np.int8)
    action_space = spaces.MultiDiscrete([3], np.int16)

    def ask(self):
        super().ask()
        return np.int8([self.cue])

    def step(self, action):
        assert action.dtype == np.int16
        return super().step(action[0])


class NarrowScalars(Quiz):
    def __init__(self):
        self.observation_space = self.action_space = spaces.Discrete(3, dtype=np.uint8)

    def ask(self):
        super().ask()
        return np.uint8(self.cue)

    def step(self, action):
        assert action in self.action_space
        return super().step(action)
