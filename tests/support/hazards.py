"""Envs with outliers, running statistics, shared resources, leaks and secrets."""

import fcntl
import os
import time
from contextlib import suppress
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces, wrappers

from support.misleading import Coins, Insured


def by_dial(env):
    """The same task with a continuous action, whose range has a part for each choice."""
    count, dial = env.action_space.n, spaces.Box(-1, 1, (1,), np.float32)
    return wrappers.TransformAction(
        env, lambda a: min(count - 1, int((a[0] + 1) / 2 * count)), dial
    )


def make(name, continuous=False, **kwargs):
    env = {"Insured": Insured, **globals()}[name](**kwargs)
    return by_dial(env) if continuous else env


class Fined(Coins):
    def __init__(self, fine):
        super().__init__()
        self.fine = fine

    def pay(self, action):
        return -self.fine if action == 2 else super().pay(action)


class Glitch(Coins):
    """Each copy's 150th step pays `size`."""

    def __init__(self, size):
        super().__init__()
        self.size, self.lived = size, 0

    def pay(self, action):
        self.lived += 1
        return self.size if self.lived == 150 else super().pay(action)


class Dropouts(Coins):
    def toss(self):
        seen = super().toss()
        return seen if self.np_random.random() > 0.01 else np.float32([-9999, 0])


def normalised(clipped=True):
    """Far from 0, and behind the four wrappers that many training scripts have."""
    far = spaces.Box(90, 110, (2,), np.float32)
    env = wrappers.TransformObservation(Coins(), lambda seen: 100 + 10 * seen, far)
    env = wrappers.NormalizeReward(wrappers.NormalizeObservation(env))
    if clipped:
        env = wrappers.TransformObservation(env, lambda x: x.clip(-10, 10), env.observation_space)
        env = wrappers.ClipReward(env, -0.9, 0.9)
    return env


class Handover(Coins):
    """Its result passes through a file, of its own or of all copies."""

    def __init__(self, folder=".", shared=True):
        super().__init__()
        self.path = Path(folder, "result" if shared else f"result-{os.getpid()}")
        self.path.touch()

    def toss(self):
        with self.path.open("r+b", buffering=0) as file:
            file.write(super().toss().tobytes())
            time.sleep(0.005)
            file.seek(0)
            return np.frombuffer(file.read(8), np.float32)


class Seats(Handover):
    """A licence with so many seats. Without a free one it raises, or waits."""

    def __init__(self, folder, seats, waits=False):
        super().__init__(folder, shared=False)
        for number in range(seats):
            self.seat = Path(folder, f"seat-{number}").open("w")  # noqa: SIM115
            try:
                fcntl.flock(self.seat, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return
            except BlockingIOError:
                self.seat.close()
        time.sleep(3600 * waits)
        raise OSError("no licence is free")


class LastClient(Handover):
    """A server that drops its client when another connects."""

    def __init__(self, folder):
        super().__init__(folder, shared=False)
        self.client = Path(folder, "client")
        self.client.write_text(str(os.getpid()))

    def toss(self):
        if self.client.read_text() != str(os.getpid()):
            raise ConnectionResetError
        return super().toss()


class Leaky(Coins):
    def __init__(self, megabytes):
        super().__init__(length=5)
        self.megabytes, self.kept = megabytes, []

    def reset(self, **arguments):
        self.kept.append(np.ones(self.megabytes * 10**6, np.uint8))
        return super().reset(**arguments)


class Client(Coins):
    """It needs a token that starts with "valid"."""

    def __init__(self, token, url=""):
        super().__init__()
        if not token.startswith("valid"):
            raise PermissionError(f"{token} is refused")


class Stalls(gym.Env):
    """One copy stalls in its fifth step, until `folder` has the file `go`."""

    observation_space, action_space = spaces.Box(0, 1, (1,), np.float32), spaces.Discrete(2)

    def __init__(self, folder):
        self.folder, self.steps = Path(folder), 0

    def reset(self, *, seed=None, options=None):
        return np.float32([0]), {}

    def step(self, action):
        self.steps += 1
        with suppress(FileExistsError):
            if self.steps == 5:
                (self.folder / "stalled").touch(exist_ok=False)
                while not (self.folder / "go").exists():
                    time.sleep(0.01)
        return np.float32([0]), 1.0, False, False, {}
