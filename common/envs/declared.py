"""What an env declares of itself: its spaces, masks, levels, names and action features."""

from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import Space, Wrapper
from gymnasium.wrappers import TimeLimit

from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.envs.curriculum import checked_levels
from apex_mesh.common.envs.gym_api import Env, EnvFault, first_reset
from apex_mesh.common.envs.normalizers import has_normalizers_off
from apex_mesh.common.protocol.wire import Array
from apex_mesh.common.spaces.actions import Actions
from apex_mesh.common.spaces.masks import find_mask
from apex_mesh.common.spaces.names import names_of
from apex_mesh.common.spaces.structure import describe, require_supported
from apex_mesh.common.spaces.task import TaskSpec


def task_of(env: Env) -> TaskSpec:
    """Resets the env, to look at its first observation. Our adapters add `task_facts`."""
    for name in "observation_space", "action_space":
        if not isinstance(getattr(env, name, None), Space):
            raise ConfigError(f"The env's {name} is not a space of gymnasium.spaces.")
    require_supported(env.observation_space)
    describe(env.action_space)
    actions = TaskSpec(env.observation_space, env.action_space).actions
    mask = find_mask(*first_reset(env))
    try:
        actions.legal(mask)
    except ConfigError as error:
        raise EnvFault(error.message) from None
    levels, features = checked_levels(env.metadata.get("levels")), _features(env, actions)
    task = TaskSpec(env.observation_space, env.action_space, mask is not None, levels, features)
    names = {
        kind: names_of(getattr(env, f"{kind}_space"), kind, env.metadata[f"{kind}_names"])
        for kind in ("observation", "action")
        if f"{kind}_names" in env.metadata
    }
    units = {
        kind: list(map(str, own))
        for kind in ("observation", "action")
        if len(own := env.metadata.get(f"{kind}_units", ())) == len(task.names(kind))
    }
    task = replace(task, declared_names=names, declared_units=units)
    seconds = float(env.metadata.get("step_seconds", 0))
    task = replace(task, normalizers_off=has_normalizers_off(env), step_seconds=seconds)
    return replace(task, time_limit=_time_limit(env), **getattr(env, "task_facts", {}))


def _time_limit(env: Any) -> int:
    """An env that was never registered has no spec to say so."""
    while isinstance(env, Wrapper) and not isinstance(env, TimeLimit):
        env = env.env
    own = getattr(getattr(env, "spec", None), "max_episode_steps", None)
    return int(env._max_episode_steps if isinstance(env, TimeLimit) else own or 0)


def _features(env: Env, actions: Actions) -> Array | None:
    if (declared := env.metadata.get("action_features")) is None:
        return None
    features = np.asarray(declared)
    if features.ndim != 2 or len(features) != actions.count:
        shapes = f"{features.shape}, not ({actions.count}, features)"
        raise ConfigError(f"The env's metadata['action_features'] has the shape {shapes}.")
    return features if features.dtype == bool else features.astype(np.float32)
