"""`--env plant.fmu`."""

from collections.abc import Callable
from operator import itemgetter
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.base.modules import find_callable, module_of
from apex_mesh.common.envs.fmu.actions import FmuActions, bounded
from apex_mesh.common.envs.fmu.archive import read_description, unpacked
from apex_mesh.common.envs.fmu.series import Series
from apex_mesh.common.envs.fmu.settings import parse_settings
from apex_mesh.common.envs.fmu.simulation import ModelExchange, Simulation
from apex_mesh.common.envs.fmu.variables import Port, Variable, Variables, entries_of

Values = dict[str, float]
MOST_STEPS = 10**7


def experiment_of(description: Any) -> tuple[float, float | None, float | None]:
    """The start, the step and the duration that the model suggests."""
    given = (
        getattr(description.defaultExperiment, n, None)
        for n in ("startTime", "stepSize", "stopTime")
    )
    start, step, stop = (None if value is None else float(value) for value in given)
    return start or 0.0, step, stop and stop - (start or 0.0)


class FmuEnv(gym.Env[Any, Any]):
    """Its `info` holds the outputs, and whichever other variables of the model it reads."""

    def __init__(self, path: str, /, **table: Any) -> None:
        self._settings = settings = parse_settings(table)
        self._variables = variables = Variables(description := read_description(path))
        self._start, step, duration = experiment_of(description)
        step, duration = settings.step or step, settings.duration or duration
        if not (step and duration and settings.reward):
            lacking = "reward" if step and duration else "duration" if step else "step"
            raise ConfigError(
                f"{path} needs fmu.{lacking}. For a table to start from, run: apex check {path}"
            )
        self._step, self._steps = step, round(duration / step)
        if not 1 <= self._steps <= MOST_STEPS:
            raise ConfigError(f"fmu.duration must hold from 1 to {MOST_STEPS:,} times fmu.step.")

        inputs = variables.of("input") or _no_actions(path)
        taken = {*settings.actions, *settings.parameters}
        self._series = Series(settings.inputs, inputs, taken) if settings.inputs else None
        self._starts = self._series.starts(step, step * self._steps) if self._series else []
        self._played = played = self._series.variables if self._series else []
        free = [own.name for own in inputs if own not in played and own.name not in taken]
        chosen = settings.actions or dict.fromkeys(free, ())
        self._actions = FmuActions(
            [bounded(variables[name], own) for name, own in chosen.items()] or _no_actions(path)
        )
        observed = [variables[name] for name in settings.observations] or [
            *variables.of("output"),
            *played,
        ]
        self._observed = entries_of(observed)
        self._reward, scored = self._reward_of(settings.reward)
        wanted = [*variables.of("output"), *observed, *scored, *self._own_rule()]
        self._read = [own for own in dict.fromkeys(wanted) if own not in played]
        self._drawn = list(map(self._parameter, settings.parameters))

        kind = Simulation if description.coSimulation else ModelExchange
        self._simulation = kind(unpacked(path, description), description)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (len(self._observed),), np.float32)
        self.action_space, self.spec = (
            self._actions.space,
            EnvSpec("fmu", max_episode_steps=self._steps),
        )
        self.metadata = {"step_seconds": step, "one_per_process": self._simulation.one_per_process}
        for name, own in ("observation", observed), ("action", self._actions.variables):
            self.metadata[f"{name}_names"] = entries_of(own)
            self.metadata[f"{name}_units"] = [each.unit for each in own for _ in each.entries]

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        simulation, self._count = self._simulation, 0
        if simulation.renew():
            self._outputs = self._port("Get", self._read)
            self._inputs = self._port("Set", [*self._actions.variables, *self._played])
        self._port("Set", self._drawn).write(self._draw_parameters())
        self._inputs_at = [Values()] * (self._steps + 1)
        if self._series:
            firsts, counts = np.transpose(self._starts)
            stretch = self.np_random.choice(len(counts), p=counts / counts.sum())
            self._start = float(
                firsts[stretch] + self._step * self.np_random.integers(counts[stretch])
            )
            self._inputs_at = self._series.at(self._start + self._step * np.arange(self._steps + 1))
        first_inputs, stop = self._port("Set", self._played), self._start + self._steps * self._step
        simulation.begin(self._start, stop, lambda: first_inputs.write(self._inputs_at[0]))
        return self._observation(info := self._outputs.read()), info

    def step(self, action: Any) -> Any:
        count, given = self._count, self._actions.for_unit(action)
        given.update(self._inputs_at[count])
        now, self._count = self._start + count * self._step, count + 1
        ended = self._simulation.step(now, self._step, lambda: self._inputs.write(given))
        given.update(info := self._outputs.read())
        given.setdefault("time", now + self._step)
        return self._observation(info), self._reward(given), ended, count + 1 >= self._steps, info

    def close(self) -> None:
        self._simulation.close()

    def own_action(self, info: Values) -> Any:
        """What the controller inside the model would do."""
        return self._actions.from_unit([info[name] for name in entries_of(self._own_rule())])

    def _observation(self, info: Values) -> Any:
        """It shows the inputs of the coming step, and the reward gets those of the last."""
        values = info | self._inputs_at[self._count] if self._series else info
        return np.array([values[name] for name in self._observed], np.float32)

    def _port(self, verb: str, variables: list[Variable]) -> Port:
        return Port(self._simulation.unit, self._simulation.version, verb, variables)

    def _reward_of(self, name: str) -> tuple[Callable[[Values], float], list[Variable]]:
        """The function, and the variables that it needs besides."""
        if module_of(name) and name not in self._variables:
            return find_callable(name, "reward"), []
        is_cost = name.startswith("-") and name not in self._variables
        own = self._variables[name[1:].strip() if is_cost else name]
        return (lambda values: -values[own.name]) if is_cost else itemgetter(own.name), [own]

    def _own_rule(self) -> list[Variable]:
        rule, names = self._settings.controller, [own.name for own in self._actions.variables]
        if rule and rule.keys() != set(names):
            raise ConfigError(f"fmu.controller needs a variable for each of: {', '.join(names)}.")
        return [self._variables[rule[name]] for name in names if rule]

    def _parameter(self, name: str) -> Variable:
        if not (own := self._variables[name]).is_settable:
            raise ConfigError(f"The FMU works out {name!r} itself, so it is no parameter to set.")
        if name in self._settings.actions:
            raise ConfigError(f"{name!r} cannot be both an action and a parameter.")
        if (ends := np.ravel(self._settings.parameters[name]))[0] > ends[-1]:
            raise ConfigError(
                f"Write the range of the parameter {name!r} with the lower end first."
            )
        return own

    def _draw_parameters(self) -> Values:
        values, rng = Values(), self.np_random
        for own in self._drawn:
            low, high = np.ravel(self._settings.parameters[own.name])[[0, -1]]
            drawn = (
                rng.uniform(low, high, own.size)
                if own.is_real
                else rng.integers(low, high + 1, own.size)
            )
            values |= zip(own.entries, drawn.tolist(), strict=True)
        return values


def _no_actions(path: str) -> list[Variable]:
    raise ConfigError(f"{path} has no input left for a policy to decide.")
