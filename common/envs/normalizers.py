"""Switches off Gymnasium's running normalisation, whose statistics no saved policy would have.

Agents scale observations and rewards themselves, and save that with their weights.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium import Env, Wrapper, wrappers
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv, VectorWrapper

from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.envs.vector import FirstCopy

NORMALIZERS_OFF = (
    "The env's NormalizeObservation or NormalizeReward is switched off, with any clipping after "
    "it. The policy takes observations as they are without it, as policy.make_env() gives them."
)
IN_OTHER_PROCESSES = (
    "No saved policy would have the statistics of NormalizeObservation or NormalizeReward inside "
    "an AsyncVectorEnv. Remove them, since the agents do that scaling themselves."
)
_STATISTICS = "obs_rms", "return_rms"
_SMALL, _HUGE = 0.5, 1e6


def switch_off_normalizers(env: Any) -> None:
    """One that the user has frozen is a fixed function, and stays."""
    for *outside, layer in _paths(env):
        if isinstance(layer, AsyncVectorEnv) and _hides_a_normalizer(layer):
            raise ConfigError(IN_OTHER_PROCESSES)
        for name in _STATISTICS:
            if name in vars(layer) and getattr(layer, "update_running_mean", False):
                statistics = getattr(layer, name)
                statistics.mean, statistics.var = 0 * statistics.mean, 0 * statistics.var + 1
                layer.update_running_mean, layer.epsilon, layer.switched_off = False, 0, True
                _remove_clipping(outside, of_rewards=name == "return_rms")


def has_normalizers_off(env: Any) -> bool:
    return any("switched_off" in vars(path[-1]) for path in _paths(env))


def _paths(env: Any) -> Iterator[list[Any]]:
    """To each layer, from the outermost."""
    if isinstance(env, Env | VectorEnv):
        yield [env]
    inner = [env.env] if isinstance(env, Wrapper | VectorWrapper) else []
    inner += [env.envs] if isinstance(env, FirstCopy) else []
    for each in env.envs if isinstance(env, SyncVectorEnv) else inner:
        yield from ([env, *path] for path in _paths(each))


def _hides_a_normalizer(envs: AsyncVectorEnv) -> bool:
    name = "update_running_mean"
    return all(envs.call("has_wrapper_attr", name)) and any(envs.get_attr(name))


def _remove_clipping(layers: list[Any], of_rewards: bool) -> None:
    """A function that leaves small numbers alone and changes huge ones presumed their scale."""
    kinds: Any = wrappers.TransformObservation, wrappers.vector.TransformObservation
    if of_rewards:
        kinds = wrappers.TransformReward, wrappers.vector.TransformReward
    for layer in (layer for layer in layers if isinstance(layer, kinds)):
        batch = (layer.num_envs,) if isinstance(layer, VectorWrapper) else ()
        ones = np.ones(batch if of_rewards else layer.env.observation_space.shape or ())
        with suppress(Exception):  # it does something else
            small, huge = (np.array_equal(layer.func(n * ones), n * ones) for n in (_SMALL, _HUGE))
            if small and not huge:
                layer.func = lambda value: value
