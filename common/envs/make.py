"""From an env's name to an env."""

import inspect
import os
import reprlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator
from pydantic import ValidationError

from apex_mesh.common.base.errors import ConfigError, import_extra, unknown
from apex_mesh.common.base.modules import import_module, is_own_callable, module_of
from apex_mesh.common.base.settings import EnvSettings
from apex_mesh.common.envs.atari import is_atari, make_atari

Env = gym.Env[Any, Any]
_TASKS = "apex_mesh.common.tasks"
BUILT_IN = {
    "apex/DeepSea-v0": ["deep_sea:DeepSea"],
    "apex/CartPoleSwingUp-v0": ["swing_up:CartPoleSwingUp"],
    "apex/Wordle-v0": ["wordle.env:Wordle", "wordle.env:WordleGames"],
    "apex/PathFinding-v0": ["path_finding.env:PathFinding"],
}
"""Each task's class, and its vectorised form if it has one."""
OLD_API = (
    "Is it written for the old Gym API? An env must subclass gymnasium.Env, reset(seed=..., "
    "options=...) must return (observation, info), and step(action) must return (observation, "
    "reward, terminated, truncated, info)."
)


def find_env(env_id: str) -> EnvSpec | Callable[..., Env]:
    name, choices = env_id.rpartition(":")[2], []
    if (module_name := module_of(env_id)) is not None:
        module = import_module(module_name)
        choices = [key for key, value in vars(module).items() if _may_call(value, module)]
        if name in choices:
            factory: Callable[..., Env] = getattr(module, name)
            return factory
        if hasattr(module, name):
            raise ConfigError(
                f"{env_id} is neither a gymnasium.Env class nor a function of that module's own."
            )
    if name not in gym.registry:
        _register_family(name)
    if name not in gym.registry:
        stem = name.partition(".")[0]
        if module_name is None and Path(f"{stem}.py").is_file():
            raise ConfigError(f"Unknown env {name!r}. For one in {stem}.py, write {stem}:Class.")
        raise unknown("env", name, [*choices, *gym.registry])
    return gym.registry[name]


def _may_call(value: object, module: ModuleType) -> bool:
    is_env = isinstance(value, type) and issubclass(value, gym.Env)
    return is_env or is_own_callable(value, module)


def _register_family(env_id: str) -> None:
    for name, classes in BUILT_IN.items():
        if name not in gym.registry:
            single, *vector = (f"{_TASKS}.{entry_point}" for entry_point in classes)
            gym.register(name, single, vector_entry_point=vector[0] if vector else None)
    if env_id.startswith("ALE/"):
        import_extra("ale_py", "ale-py", env_id)
    elif env_id.startswith("MinAtar/"):
        import_extra("minatar.gym", "minatar", env_id).register_envs()


def with_files_read(settings: EnvSettings) -> EnvSettings:
    """Puts what a built-in task reads from files into its arguments.

    Actors on other machines, and saved policies, then need no such file.
    """
    if settings.id not in BUILT_IN:
        return settings
    task: Any = load_env_creator(f"{_TASKS}.{BUILT_IN[settings.id][0]}")
    try:
        read = task.read_files(**settings.kwargs) if hasattr(task, "read_files") else {}
    except ValueError as error:
        raise ConfigError(f"{error}.") from None
    return settings.model_copy(update={"kwargs": settings.kwargs | read})


def make_env(settings: EnvSettings) -> Env:
    found = find_env(settings.id)
    if isinstance(found, EnvSpec) and is_atari(found):
        found = partial(make_atari, found, settings)
    elif isinstance(found, EnvSpec):
        if "box2d" in str(found.entry_point):
            for module in "Box2D", "pygame":
                import_extra(module, "box2d pygame-ce", settings.id)
        found = partial(gym.make, found.id)
    try:
        env = found(**settings.kwargs)
    except (gym.error.DependencyNotInstalled, ImportError) as error:
        raise ConfigError(f"{settings.id} needs a missing package: {error}") from None
    except Exception as error:
        if isinstance(error, TypeError) and "__init__() missing" in str(error):
            raise ConfigError(f"{error}. Use --set env.kwargs.NAME=VALUE.") from None
        if not settings.kwargs or isinstance(error, ConfigError):
            raise  # without arguments the fault is in the env, and its traceback will help
        given = reprlib.repr(settings.kwargs)
        raise ConfigError(f"{settings.id} refused env.kwargs {given}: {_reason(error)}") from None
    if not isinstance(env, gym.Env):
        hint = f" {OLD_API}" if hasattr(env, "step") else ""
        found_type = type(env).__name__
        raise ConfigError(f"{settings.id} returned a {found_type}, not a gymnasium.Env.{hint}")
    return env


def make_drawing_env(settings: EnvSettings) -> Env:
    """An env whose `render` returns a picture."""
    for device in "VIDEO", "AUDIO":  # pygame would look for a screen and a sound card
        os.environ.setdefault(f"SDL_{device}DRIVER", "dummy")
    if not settings.isolate:  # otherwise a look at it would use up this process's one instance
        if (env := make_env(settings)).render_mode == "rgb_array":
            return env
        env.close()
        if "rgb_array" not in env.metadata.get("render_modes", ()):
            raise ConfigError(f"{settings.id} has no render mode rgb_array.")
    kwargs = settings.kwargs | {"render_mode": "rgb_array"}
    return make_env(settings.model_copy(update={"kwargs": kwargs}))


def first_reset(env: Env) -> tuple[Any, dict[str, Any]]:
    """Resets with the seed 0, and refuses an env that does it in the old way."""
    try:
        inspect.signature(env.reset).bind(seed=0)
    except TypeError:
        raise ConfigError(f"The env's reset takes no seed. {OLD_API}") from None
    answer: Any = env.reset(seed=0)
    if not (isinstance(answer, tuple) and len(answer) == 2 and isinstance(answer[1], dict)):
        raise ConfigError(f"The env's reset does not return an info. {OLD_API}")
    return answer


def five_values(answer: tuple[Any, ...]) -> tuple[Any, ...]:
    """What `step` has returned, unless it did so in the old way."""
    if len(answer) != 5:
        raise ConfigError(f"The env's step returns {len(answer)} values. {OLD_API}")
    return answer


def _reason(error: Exception) -> str:
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"{first['loc'][0]}: {first['msg']}."
    return str(error)
