"""A user's own rule, which plays in the policy's place and sees just what the env returns."""

import traceback
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.base.modules import find_callable
from apex_mesh.common.envs.failures import ControllerFault
from apex_mesh.common.spaces.structure import members_of
from apex_mesh.common.spaces.task import TaskSpec


def find_controller(name: str) -> Any:
    """A function `(observation, info) -> action`, or a class with `reset()` and such an `act`."""
    found = find_callable(name, "controller")
    if isinstance(found, type) and not (hasattr(found, "reset") and hasattr(found, "act")):
        raise ConfigError(f"The controller {name} needs reset() and act(observation, info).")
    return found


class UsersController:
    """One instance of a rule. Its actions are held to the space, as a policy's are."""

    def __init__(self, name: str, space: Space[Any]) -> None:
        self._name, self._space, found = name, space, find_controller(name)
        self._instance = self._call(found) if isinstance(found, type) else None
        self._act = found if self._instance is None else self._instance.act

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


@dataclass(frozen=True)
class UsersRule:
    """The `Rule` that `module:name` names."""

    name: str

    def __call__(self, task: TaskSpec) -> UsersController:
        return UsersController(self.name, task.action_space)
