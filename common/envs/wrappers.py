"""What is put around a user's env: `env.wrappers`, and a reader of `action_masks()`."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
from gymnasium import Space

from apex_mesh.common.base.credentials import revealed
from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.base.modules import find_callable
from apex_mesh.common.base.settings import WrapperSettings
from apex_mesh.common.envs.gym_api import Env, five_values
from apex_mesh.common.spaces.masks import MASK, MASK_METHOD, find_mask
from apex_mesh.common.spaces.structure import choice_counts


def wrapped(env: Any, wrappers: Sequence[WrapperSettings]) -> Any:
    for wrapper in wrappers:
        wrap = find_callable(wrapper.id, "wrapper")
        kwargs = revealed(wrapper.kwargs, f"{wrapper.id}'s kwargs")
        try:
            env = wrap(env, **kwargs)
        except Exception as error:
            raise ConfigError(f"The wrapper {wrapper.id} failed with {error!r}.") from None
    return MaskInInfo(env) if isinstance(env, gym.Env) and _has_mask_method(env) else env


def _has_mask_method(env: Env) -> bool:
    space = getattr(env, "action_space", None)
    discrete = isinstance(space, Space) and len(choice_counts(space)) > 0
    return (
        discrete
        and env.has_wrapper_attr(MASK_METHOD)
        and callable(env.get_wrapper_attr(MASK_METHOD))
    )


class MaskInInfo(gym.Wrapper[Any, Any, Any, Any]):
    """Adds what `action_masks()` returns to each `info`, unless the env has given a mask itself."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self._masks = env.get_wrapper_attr(MASK_METHOD)
        self.task_facts: dict[str, bool] = {}

    def __getattr__(self, name: str) -> Any:
        """Whoever made the env did not ask for this wrapper, and expects the env's attributes."""
        return getattr(object.__getattribute__(self, "env"), name)

    def reset(self, **arguments: Any) -> Any:
        observation, info = self.env.reset(**arguments)
        return observation, self._with_mask(observation, info)

    def step(self, action: Any) -> Any:
        observation, reward, terminal, timeout, info = five_values(self.env.step(action))
        info = info if terminal else self._with_mask(observation, info)
        return observation, reward, terminal, timeout, info

    def _with_mask(self, observation: Any, info: dict[str, Any]) -> dict[str, Any]:
        if find_mask(observation, info) is not None:
            return info
        self.task_facts["masked_by_method"] = True
        return info | {MASK: self._masks()}
