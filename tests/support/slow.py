"""Envs that take their time, and those that misbehave in a worker."""

import multiprocessing
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
from gymnasium import spaces

from support.envs import Constant, Scripted


class Numbered(Scripted):
    """`Scripted` for workers: its first seed is its number, and some of its steps lag."""

    def reset(self, *, seed=None, options=None):
        if self.shown[1] < 0:
            self.shown[0], self.lags = seed % 10**6, np.random.default_rng(seed)
        return super().reset()

    def step(self, action):
        time.sleep(self.lags.choice([0, 0.002]))
        return super().step(action)


class Busy(Constant):
    def step(self, action):
        end = time.process_time() + 0.005
        while time.process_time() < end:
            pass
        return super().step(action)


class SlowReset(Constant):
    def reset(self, **arguments):
        time.sleep(0.05)
        return super().reset()


class SlowStart(Constant):
    """Only its first reset and its first step are slow, as with a compiler."""

    def __init__(self):
        super().__init__(length=-1)
        self.cold = {"reset", "step"}

    def warm_up(self, method):
        time.sleep(0.4 * (method in self.cold))
        self.cold.discard(method)

    def reset(self, **arguments):
        self.warm_up("reset")
        return super().reset()

    def step(self, action):
        self.warm_up("step")
        return super().step(action)


class Remote(Constant):
    """The first copy to see the file `folder`/order removes it and does what it says."""

    def __init__(self, folder, **arguments):
        super().__init__(**arguments)
        self.folder = Path(folder)

    def step(self, action):
        with suppress(FileNotFoundError):
            order = (self.folder / "order").rename(self.folder / "taken").read_text()
            if order == "raise":
                raise ZeroDivisionError("the simulator broke")
            if order == "die":
                os.kill(os.getpid(), signal.SIGKILL)
            while (self.folder / "taken").exists():
                time.sleep(0.01)
        return super().step(action)


class Inspector(Constant):
    """Shows whether torch is loaded, and a draw from NumPy's global generator."""

    observation_space = spaces.Box(0, 1, (2,), np.float32)

    def reset(self, **arguments):
        print("connected")
        return np.float32(["torch" in sys.modules, np.random.random()]), {"lock": threading.Lock()}


class Unpicklable(Constant):
    def __init__(self):
        super().__init__()
        self.action_space = spaces.Discrete(2)
        self.action_space.sample = lambda: 0
        (helper := multiprocessing.Process(target=lambda: None)).start()
        helper.join()


class FailsAtTheEnd(Constant):
    def __init__(self):
        super().__init__(length=31)

    def step(self, action):
        if self.steps == 30:
            raise ZeroDivisionError("the simulator broke")
        return super().step(action)
