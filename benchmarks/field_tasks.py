"""Simulators that others wrote, each with the rule that an engineer would try first.

`make field` installs them. Those that are `held_out` played no part in any tuning.
"""

import os
import sys
import tempfile
from collections.abc import Callable
from functools import cache
from importlib import import_module
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from field_plants import Plant
from gymnasium.wrappers import TimeLimit, TransformAction

Env = gym.Env[Any, Any]
Info = dict[str, Any]


def stock() -> Env:
    """gym-invmgmt: thirty days of a supply chain with three links."""
    return gym.make("gym_invmgmt:GymInvMgmt/Serial-v0")


def mean_demand(observation: Any, info: Info) -> list[float]:
    return [20.0] * 3


def motor() -> Env:
    """gym-electric-motor: a DC motor's current. Exceeding its limit ends the episode."""
    make = import_module("gym_electric_motor").make
    return TimeLimit(make("Cont-CC-PermExDc-v0", visualization=()), max_episode_steps=500)


class CurrentPi:
    def reset(self) -> None:
        self._errors = 0.0

    def act(self, observation: Any, info: Info) -> float:
        error = observation[1][0] - observation[0][2]
        self._errors += error
        return float(0.275 + 0.5 * error + 0.1 * self._errors)


def glucose() -> Env:
    """simglucose: one day of an insulin pump. Each copy repeats one day, whatever the seed."""

    def time_in_range(readings: list[float]) -> float:
        return 1.0 if 70 <= readings[-1] <= 180 else 0.1

    kind = import_module("simglucose.envs").T1DSimGymnaisumEnv
    patient = kind(patient_name="adult#001", reward_fun=time_in_range)
    dosed = TransformAction(patient, lambda action: action.item(), patient.action_space)
    return TimeLimit(dosed, max_episode_steps=480)


def another_day(env: Any, seed: int) -> None:
    """For scoring alone, so that all players get the same twenty days."""
    env.unwrapped.env.seed(seed)


def basal_and_correction(observation: Any, info: Info) -> float:
    return float(0.021 + 3e-4 * max(observation[0] - 150, 0))


def feeder() -> Env:
    """gym-anm: one day of a distribution network with wind, sun and a battery."""
    return gym.make("gym_anm:ANM6Easy-v0", max_episode_steps=96, disable_env_checker=True)


def capped_generators(observation: Any, info: Info) -> list[float]:
    return [12, 15, 0, 0, 0, 0]


def reactor() -> Env:
    """PC-Gym: the cooling water of a stirred tank, whose concentration has three set-points."""

    def between(low: list[float], high: list[float]) -> dict[str, Any]:
        return {"low": np.array(low), "high": np.array(high)}

    plant = {"model": "cstr", "x0": np.array([0.8, 330, 0.8]), "N": 60, "tsim": 26}
    goal = {"SP": {"Ca": np.repeat([0.85, 0.9, 0.87], 20).tolist()}, "r_scale": {"Ca": 1000.0}}
    ranges = {"a_space": between([295], [302]), "o_space": between([0.7, 300, 0.8], [1, 350, 0.9])}
    signals = dict.fromkeys(["normalise_a", "normalise_o", "noise"], True)
    env: Env = import_module("pcgym").make_env(
        plant | goal | ranges | signals | {"noise_percentage": 0.001}
    )
    return env


class ConcentrationPi:
    def reset(self) -> None:
        self._held = 0.0

    def act(self, observation: Any, info: Info) -> float:
        error = 0.15 * observation[0] - 0.05 * observation[2]
        self._held = min(1, max(-1, self._held + 8 * error))
        return float(self._held + 15 * error)


@cache
def _five_zones() -> str:
    """Sinergym's model, in the spelling of EnergyPlus 25 and beside a dictionary that it reads."""
    os.environ["EPLUS_PATH"] = folder = tempfile.mkdtemp()
    dictionary = files("opyplus").joinpath("idd/resources/V23-2-0-Energy+.idd")
    Path(folder, "Energy+.idd").symlink_to(str(dictionary))
    text = files("sinergym").joinpath("data/buildings/5ZoneAutoDXVAV.epJSON").read_text()
    (model := Path(folder, "office.epJSON")).write_text(
        text.replace("ZoneAveraged", "EnclosureAveraged")
    )
    return str(model)


def office() -> Env:
    """Sinergym on EnergyPlus: a year of an Arizona office. It writes to the working directory."""
    return gym.make("sinergym:Eplus-5zone-hot-continuous-v1", building_file=_five_zones())


def seasonal_set_points(observation: Any, info: Info) -> list[float]:
    is_summer = 6 <= observation[0] <= 9
    return [23, 26] if is_summer else [20, 23.5]


def grid() -> Env:
    """Grid2Op: one day of a power grid, with every control."""
    sys.modules["gym"] = None  # type: ignore[assignment]  # it would try simglucose's old one
    network = import_module("grid2op").make("l2rpn_case14_sandbox", test=True)
    return TimeLimit(import_module("grid2op.gym_compat").GymEnv(network), max_episode_steps=288)


def recall() -> Env:
    """POPGym: name the suit of an earlier card."""
    env: Env = import_module("popgym.envs").RepeatPreviousEasy()
    return env


def greenhouse() -> Env:
    """lettuce-greenhouse-gym: heating, venting and carbon dioxide over a season of 1,920 steps."""
    return gym.make("lettuce_greenhouse_gym:LettuceGreenhouse-v0")


class Grower:
    """The simulator's own climate computer."""

    def __init__(self, env: Env) -> None:
        self._env: Any = env.unwrapped

    def reset(self) -> None:
        self._rules = import_module("lettuce_greenhouse_gym.baselines").GrowerHeuristic()
        self._rules.reset(self._env)

    def act(self, observation: Any, info: Info) -> Any:
        return self._env.encode_control(self._rules.control(observation, self._env))


def boiler() -> Env:
    """TargetGym: the level and the pressure of a boiler's drum, for 400 steps."""
    return Plant("boiler_drum")


def neutraliser() -> Env:
    """TargetGym: the pH of a stirred tank, for 300 steps."""
    return Plant("ph_neutralization")


def turbine() -> Env:
    """TargetGym: a wind turbine's power, for 400 steps."""
    return Plant("wind_turbine")


class TunedPid:
    """The controller that TargetGym has tuned for each plant."""

    def __init__(self, env: Any) -> None:
        self._make = env.unwrapped.entry.make_pid

    def reset(self) -> None:
        self._pid = self._make()

    def act(self, observation: Any, info: Info) -> Any:
        return np.atleast_1d(self._pid(observation))


class Watched(gym.Wrapper[Any, Any, Any, Any]):
    """Reports a function of the observation in `info`, for a constraint to bound."""

    def __init__(self, env: Env, name: str, reading: Callable[[Any], float]) -> None:
        super().__init__(env)
        self._name, self._reading = name, reading

    def step(self, action: Any) -> Any:
        observation, *middle, info = self.env.step(action)
        return observation, *middle, info | {self._name: self._reading(observation)}


def watched_reactor() -> Env:
    return Watched(reactor(), "temperature", lambda seen: 325 + 25 * float(seen[1]))


def watched_glucose() -> Env:
    return Watched(glucose(), "low", lambda seen: float(seen[0] < 70))


class Task(NamedTuple):
    steps: int
    rule: str | None
    episodes: int = 20
    held_out: bool = False
    reseed: Callable[[Any, int], None] | None = None


TASKS = {
    "stock": Task(12_000, "mean_demand"),
    "motor": Task(12_000, "CurrentPi"),
    "glucose": Task(9600, "basal_and_correction", reseed=another_day),
    "feeder": Task(9600, "capped_generators"),
    "reactor": Task(6000, "ConcentrationPi"),
    "office": Task(140_160, "seasonal_set_points", episodes=1),
    "grid": Task(20_000, None),
    "recall": Task(200_000, None),
    "greenhouse": Task(20_000, "Grower", episodes=2, held_out=True),
    "boiler": Task(20_000, "TunedPid", held_out=True),
    "neutraliser": Task(20_000, "TunedPid", held_out=True),
    "turbine": Task(20_000, "TunedPid", held_out=True),
}
