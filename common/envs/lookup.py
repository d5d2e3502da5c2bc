"""From an env's name to its registration or its factory."""

import pickle
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, get_env_id, load_env_creator

from apex_mesh.common.base.errors import ConfigError, import_extra, unknown
from apex_mesh.common.base.modules import import_module, is_fmu, is_own_callable, module_of
from apex_mesh.common.base.settings import EnvSettings

_TASKS = "apex_mesh.common.tasks"
BUILT_IN = {
    "apex/DeepSea-v0": ["deep_sea:DeepSea"],
    "apex/CartPoleSwingUp-v0": ["swing_up:CartPoleSwingUp"],
    "apex/Wordle-v0": ["wordle.env:Wordle", "wordle.env:WordleGames"],
    "apex/PathFinding-v0": ["path_finding.env:PathFinding"],
}
"""Each task's class, and its vectorised form if it has one."""
_INHERITED: dict[str, bytes] = {}


def find_env(env_id: str) -> EnvSpec | Callable[..., Any]:
    if is_fmu(env_id):
        import_extra("fmpy", "fmpy", "An FMU")
        from apex_mesh.common.envs.fmu.env import FmuEnv

        return partial(FmuEnv, env_id)
    name, choices = env_id.rpartition(":")[2], []
    if (module_name := module_of(env_id)) is not None:
        module = import_module(module_name)
        choices = [key for key, value in vars(module).items() if _may_call(value, module)]
        if name in choices:
            factory: Callable[..., Any] = getattr(module, name)
            return factory
        if hasattr(module, name):
            raise ConfigError(
                f"{env_id} is neither a gymnasium.Env class nor a function of that module's own."
            )
    if name not in gym.registry:
        _register_family(name)
    if name not in gym.registry and name in _INHERITED:
        gym.registry[name] = pickle.loads(_INHERITED[name])
    if name not in gym.registry:
        if versions := [
            s for s in gym.registry.values() if get_env_id(s.namespace, s.name, None) == name
        ]:
            return max(versions, key=lambda spec: spec.version or 0)
        stem = name.partition(".")[0]
        if module_name is None and Path(f"{stem}.py").is_file():
            raise ConfigError(f"Unknown env {name!r}. For one in {stem}.py, write {stem}:Class.")
        raise unknown("env", name, [*choices, *gym.registry])
    return gym.registry[name]


def is_known(settings: EnvSettings) -> bool:
    """Whether it is built in or Gymnasium's own, and so neither crashes nor hangs a process."""
    entry_point = getattr(gym.registry.get(settings.id), "entry_point", "")
    known = settings.id in BUILT_IN or settings.id.startswith(("ALE/", "MinAtar/"))
    return (known or str(entry_point).startswith("gymnasium.")) and not settings.wrappers


def registration_of(env_id: str) -> dict[str, bytes]:
    """For a worker to `inherit`, as it does not import whichever module registered the id."""
    with suppress(KeyError, AttributeError, TypeError, pickle.PicklingError):
        return {env_id: pickle.dumps(gym.registry[env_id])}
    return {}


def inherit(registration: dict[str, bytes]) -> None:
    _INHERITED.update(registration)


def _may_call(value: object, module: ModuleType) -> bool:
    is_env = isinstance(value, type) and issubclass(value, gym.Env)
    # PettingZoo builds each task's `parallel_env` itself.
    is_parallel_env = value is vars(module).get("parallel_env") and callable(value)
    return is_env or is_parallel_env or is_own_callable(value, module)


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
