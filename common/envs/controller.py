"""A user's own rule, which plays in the policy's place and sees just what the env returns."""

from typing import Any

import gymnasium as gym
import numpy as np

from apex_mesh.common.base.errors import ConfigError, unknown
from apex_mesh.common.base.modules import import_module, is_own_callable, module_of
from apex_mesh.common.envs.make import Env, five_values


def find_controller(name: str) -> Any:
    """A function `(observation, info) -> action`, or a class with `reset()` and such an `act`."""
    if (module_name := module_of(name)) is None:
        raise ConfigError(f"A controller is named as module:name, and not as {name!r}.")
    module, attribute = import_module(module_name), name.partition(":")[2]
    own = {key: value for key, value in vars(module).items() if is_own_callable(value, module)}
    if attribute not in own:
        raise unknown(f"function or class of {module_name}'s own,", attribute, own)
    found = own[attribute]
    if isinstance(found, type) and not (hasattr(found, "reset") and hasattr(found, "act")):
        raise ConfigError(f"The controller {name} needs reset() and act(observation, info).")
    return found


class Controlled(gym.Wrapper[Any, Any, Any, Any]):
    """Owns one instance of a controller, whose actions replace those that `step` is given."""

    def __init__(self, env: Env, controller: str) -> None:
        super().__init__(env)
        self._name, found = controller, find_controller(controller)
        self._instance = found() if isinstance(found, type) else None
        self._act = found if self._instance is None else self._instance.act

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        if self._instance is not None:
            self._instance.reset()
        self._seen = self.env.reset(**arguments)
        return self._seen

    def step(self, action: Any) -> Any:
        answer = five_values(self.env.step(self._in_space(self._act(*self._seen))))
        self._seen = answer[0], answer[4]
        return answer

    def _in_space(self, action: Any) -> Any:
        """A rule may give a plain number or a list where the env expects an array."""
        space = self.action_space
        if action is None or (space.shape is not None and np.size(action) != np.prod(space.shape)):
            raise ConfigError(f"The controller {self._name} gave {action!r:.80} for {space}.")
        return np.asarray(action, space.dtype).reshape(space.shape)[()] if space.dtype else action
