"""Makes the env that the settings name, with its arguments and its wrappers."""

import inspect
import os
import platform
import reprlib
import sys
import weakref
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.vector import VectorEnv
from pydantic import ValidationError

from apex_mesh.common.base.credentials import masked, revealed, scrubbed
from apex_mesh.common.base.errors import ConfigError, import_extra
from apex_mesh.common.base.modules import MOVED_TO, module_of
from apex_mesh.common.base.settings import EnvSettings
from apex_mesh.common.envs.atari import is_atari, make_atari
from apex_mesh.common.envs.env_index import claim_indices
from apex_mesh.common.envs.gym_api import OLD_API, Env, EnvFault
from apex_mesh.common.envs.lookup import find_env
from apex_mesh.common.envs.normalizers import switch_off_normalizers
from apex_mesh.common.envs.parallel import OneAgent, is_parallel_env
from apex_mesh.common.envs.vector import FirstCopy
from apex_mesh.common.envs.wrappers import wrapped


def make_own(settings: EnvSettings, num_envs: int = 1) -> Any:
    """A Gymnasium env, a vector env or a PettingZoo parallel env, as the user's code makes it."""
    found = find_env(settings.id)
    if folder := MOVED_TO.get(module_of(settings.id) or ""):
        os.chdir(folder)
    wanted = open_parameters(found) - settings.kwargs.keys()
    offered = {"num_envs": num_envs} if "num_envs" in wanted else {}
    if "env_index" in wanted:
        offered["env_index"], claim = claim_indices(offered.get("num_envs", 1))
    env = _call(found, settings, offered)
    if "env_index" in wanted:
        weakref.finalize(getattr(env, "unwrapped", env), claim.close)
    env = wrapped(env, settings.wrappers)
    if not settings.running_statistics:
        switch_off_normalizers(env)
    return env


def make_copy(settings: EnvSettings) -> Any:
    """One copy: a Gymnasium env, or a PettingZoo parallel env."""
    return own if is_parallel_env(own := make_own(settings)) else as_single_env(own, settings)


def as_single_env(own: Any, settings: EnvSettings) -> Env:
    if isinstance(own, VectorEnv):
        return FirstCopy(own)
    if is_parallel_env(own):
        return OneAgent(own)
    if isinstance(own, gym.Env):
        return own
    hint = f" {OLD_API}" if hasattr(own, "step") else ""
    if hasattr(own, "agent_iter"):
        hint = " PettingZoo's turn-based envs are not supported. Name its parallel_env."
    raise EnvFault(f"{settings.id} returned a {type(own).__name__}, not a gymnasium.Env.{hint}")


def make_drawing_env(settings: EnvSettings) -> Any:
    """An env whose `render` returns a picture."""
    for device in "VIDEO", "AUDIO":  # pygame would look for a screen and a sound card
        os.environ.setdefault(f"SDL_{device}DRIVER", "dummy")
    if not settings.isolate:  # otherwise a look at it would use up this process's one instance
        if getattr(own := make_copy(settings), "render_mode", None) == "rgb_array":
            return own
        own.close()
        if "rgb_array" not in own.metadata.get("render_modes", ()):
            raise ConfigError(f"{settings.id} has no render mode rgb_array.")
    kwargs = settings.kwargs | {"render_mode": "rgb_array"}
    return make_copy(settings.model_copy(update={"kwargs": kwargs}))


def open_parameters(found: EnvSpec | Callable[..., Any]) -> set[str]:
    """Those that the env's factory names, and its registration leaves open."""
    fixed: Collection[str] = ()
    factory: Any = found
    if isinstance(found, EnvSpec):
        fixed, factory = found.kwargs, found.entry_point
    try:
        factory = load_env_creator(factory) if isinstance(factory, str) else factory
        return set(inspect.signature(factory).parameters).difference(fixed)
    except (gym.error.DependencyNotInstalled, ImportError, TypeError, ValueError):
        return set()  # the call will say what is wrong, if anything is


def _call(
    found: EnvSpec | Callable[..., Any], settings: EnvSettings, offered: dict[str, int]
) -> Any:
    if isinstance(found, EnvSpec) and is_atari(found):
        found = partial(make_atari, found, settings)
    elif isinstance(found, EnvSpec):
        if "box2d" in str(found.entry_point):
            has_no_wheel = platform.machine() == "aarch64" or sys.version_info >= (3, 14)
            box2d = "swig box2d-py" if has_no_wheel else "box2d"
            for module in "Box2D", "pygame":
                import_extra(module, f"{box2d} pygame-ce", settings.id)
        found = partial(gym.make, found.id)
    kwargs = revealed(settings.kwargs, "env.kwargs")
    try:
        return found(**kwargs, **offered)
    except (gym.error.DependencyNotInstalled, ImportError) as error:
        raise ConfigError(f"{settings.id} needs a missing package: {error}") from None
    except Exception as error:
        if isinstance(error, TypeError) and "__init__() missing" in str(error):
            raise ConfigError(f"{error}. Use --set env.kwargs.NAME=VALUE.") from None
        if not settings.kwargs or isinstance(error, ConfigError):
            raise  # without arguments the fault is in the env, and its traceback will help
        given = reprlib.repr(masked(settings.kwargs))
        if not isinstance(error, TypeError | ValueError):
            reason = scrubbed(repr(error), settings.kwargs)
            raise EnvFault(f"{settings.id} failed with env.kwargs {given}: {reason}.") from None
        reason = scrubbed(_reason(error), settings.kwargs)
        raise ConfigError(f"{settings.id} refused env.kwargs {given}: {reason}") from None


def _reason(error: Exception) -> str:
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"{first['loc'][0]}: {first['msg']}."
    return str(error)
