"""A user's own rule, which plays in the policy's place and sees just what the env returns."""

import inspect
import traceback
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.base.modules import find_callable
from apex_mesh.common.envs.batch import Controller, RandomController
from apex_mesh.common.envs.failures import ControllerFault
from apex_mesh.common.spaces.structure import members_of
from apex_mesh.common.spaces.task import TaskSpec

ENV, BARE_ENV = "env", "bare_env"
"""The parameters by which a controller asks for its env, with the wrappers or without."""


def find_controller(name: str) -> Any:
    """A function `(observation, info) -> action`, or a class with `reset()` and such an `act`."""
    found = find_callable(name, "controller")
    if isinstance(found, type) and not (hasattr(found, "reset") and hasattr(found, "act")):
        raise ConfigError(f"The controller {name} needs reset() and act(observation, info).")
    return found


def is_for_bare_env(name: str) -> bool:
    return BARE_ENV in _asks_for(find_controller(name))


def _asks_for(controller: Any) -> set[str]:
    return {ENV, BARE_ENV}.intersection(inspect.signature(controller).parameters)


class UsersController:
    """One instance of a rule. Its actions are held to the space, as a policy's are."""

    def __init__(self, name: str, space: Space[Any], env: Any = None) -> None:
        self._name, self._space, found = name, space, find_controller(name)
        if (asked := _asks_for(found)) and env is None:
            raise ConfigError(
                f"The controller {name} asks for its env. Pass that as load_policy(run, env=env), "
                "or use the one from policy.make_env()."
            )
        make = partial(found, **dict.fromkeys(asked, env))
        self._instance = self._call(make) if isinstance(found, type) else None
        self._act = make if self._instance is None else self._instance.act

    def reset(self) -> None:
        if self._instance is not None:
            self._call(self._instance.reset)

    def act(self, observation: Any, info: dict[str, Any]) -> Any:
        action = self._call(self._act, observation, info)
        try:
            return _held_to(self._space, action)
        except (LookupError, TypeError, ValueError):
            raise ControllerFault(
                f"The controller {self._name} gave {action!r:.80} for {self._space}."
            ) from None

    def _call(self, function: Any, *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except Exception:
            frames = traceback.format_exc(limit=-3).rstrip()
            raise ControllerFault(f"The controller {self._name} failed.\n{frames}") from None


def _held_to(space: Any, action: Any) -> Any:
    """A number or a list may stand for an array, and a Box saturates at its bounds."""
    if members := members_of(space):
        parts = {key: _held_to(part, action[key]) for key, part in members.items()}
        return parts if isinstance(space, spaces.Dict) else tuple(parts.values())
    given = np.asarray(action, np.float64).reshape(space.shape)
    if isinstance(space, spaces.Box):
        given = given.clip(space.low, space.high)
    if np.isnan(given).any() or (space.dtype.kind != "f" and (given % 1).any()):
        raise ValueError
    held = np.asarray(given, space.dtype)
    if held not in space:
        raise ValueError
    return held[()] if isinstance(space, spaces.Discrete) else held


class BareController(RandomController):
    """Takes over below all wrappers, so their time limits and rewards still hold. What it hands to
    the outermost is only there to make that step.
    """

    def __init__(self, name: str, task: TaskSpec, env: Any) -> None:
        super().__init__(task, env)
        bare = env.unwrapped
        self._own = UsersController(name, bare.action_space, bare)
        self._reset, self._step, self._plays, self._plays_next = bare.reset, bare.step, False, False
        bare.reset, bare.step = self._on_reset, self._on_step

    def reset(self) -> None:
        self._plays_next = True
        self._own.reset()

    def _on_reset(self, **arguments: Any) -> Any:
        self._plays, self._plays_next = self._plays_next, False
        self._seen = self._reset(**arguments)
        return self._seen

    def _on_step(self, action: Any) -> Any:
        answer = self._step(self._own.act(*self._seen) if self._plays else action)
        self._seen = answer[0], answer[-1]
        return answer


@dataclass(frozen=True)
class UsersRule:
    """The `Rule` that `module:name` names."""

    name: str

    def __call__(self, task: TaskSpec, env: Any) -> Controller:
        if is_for_bare_env(self.name):
            return BareController(self.name, task, env)
        return UsersController(self.name, task.action_space, env)
