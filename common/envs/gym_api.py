"""Gymnasium's interface, and a clear refusal of the old Gym's."""

import inspect
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any

import gymnasium as gym
import numpy as np

from apex_mesh.common.base.errors import ConfigError

Env = gym.Env[Any, Any]
OLD_API = (
    "Is it written for the old Gym API? An env must subclass gymnasium.Env, reset(seed=..., "
    "options=...) must return (observation, info), and step(action) must return (observation, "
    "reward, terminated, truncated, info)."
)


class EnvFault(ConfigError):
    """The env was named rightly, and breaks its interface."""


def first_reset(env: Env) -> tuple[Any, dict[str, Any]]:
    """Resets with the seed 0, and refuses an env that does it in the old way."""
    try:
        inspect.signature(env.reset).bind(seed=0)
    except TypeError:
        raise EnvFault(f"The env's reset takes no seed. {OLD_API}") from None
    answer: Any = env.reset(seed=0)
    if not (isinstance(answer, tuple) and len(answer) == 2 and isinstance(answer[1], dict)):
        raise EnvFault(f"The env's reset does not return an info. {OLD_API}")
    return answer


def five_values(answer: tuple[Any, ...]) -> tuple[Any, ...]:
    """What `step` has returned, unless it did so in the old way. Its numbers are scalars."""
    if len(answer) != 5:
        raise EnvFault(f"The env's step returns {len(answer)} values. {OLD_API}")
    observation, reward, terminal, timeout, info = answer
    return observation, one_number(reward), bool(terminal), bool(timeout), info


def one_number(reward: Any) -> Any:
    """An array that holds one number stands for it."""
    if not (isinstance(reward, (list, tuple)) or getattr(reward, "shape", None)):
        return reward
    if (array := np.asarray(reward)).size != 1:
        raise EnvFault(f"The env's reward has the shape {array.shape}. Make it one number.")
    return array.item()


def own_info(info: dict[str, Any], copy: int) -> dict[str, Any]:
    """From a vector env's info, in which `info["_name"]` says which copies have `info["name"]`."""
    return {
        name: own_info(values, copy) if isinstance(values, dict) else values[copy]
        for name, values in info.items()
        if isinstance(values, dict | list | tuple) or np.ndim(values)
        if not str(name).startswith("_") and (f"_{name}" not in info or info[f"_{name}"][copy])
    }


def close_each(envs: Iterable[Any]) -> None:
    """One that raises keeps no other open."""
    with ExitStack() as stack:
        for env in envs:
            stack.callback(env.close)
