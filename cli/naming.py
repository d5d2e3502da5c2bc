"""Gives the classes and functions of a calling program names that its child processes can import.

What has no file, as in a notebook, is pickled into a private folder that lasts as long as the
program. Redis and the run folder only ever get its name.
"""

import dis
import hashlib
import importlib
import inspect
import os
import pickle
import re
import sys
import tempfile
from functools import cache, partial
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import gymnasium as gym
import numpy as np

from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.base.modules import CELLS, modules_named
from apex_mesh.common.base.tables import Tables

homes: list[str] = []
"""The folders that children need on their path."""
_MODULE = """# {fingerprint}
import pathlib, pickle
import gymnasium

_own = pickle.loads(pathlib.Path(__file__).with_suffix(".pickle").read_bytes())
if isinstance(_own, gymnasium.envs.registration.EnvSpec):
    gymnasium.registry[_own.id] = _own
else:
    {name} = _own
"""


def as_setting(value: Any) -> Any:
    """As TOML holds it. The folders that its modules are imported from join `sys.path`."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, list | tuple):
        return list(map(as_setting, value))
    if isinstance(value, dict):
        return {key: as_setting(item) for key, item in value.items()}
    if isinstance(value, gym.Env | gym.vector.VectorEnv):
        raise ConfigError("Each actor makes its own envs. Pass the class or the id, not an env.")
    return (_name_in_file(value) or _share(value)) if callable(value) else value


def env_setting(env: Any) -> Any:
    """An id that this program has registered is unknown to its children."""
    spec = gym.registry.get(env) if isinstance(env, str) else None
    if spec is None or env.startswith(("apex/", "ALE/", "MinAtar/")):
        return as_setting(env)
    is_own = not isinstance(spec.entry_point, str) or spec.entry_point.startswith("__main__:")
    is_gymnasiums = f'"{env}"' in inspect.getsource(gym.envs)
    if is_own and isinstance(spec.entry_point, str):
        spec.entry_point = getattr(sys.modules["__main__"], spec.entry_point.partition(":")[2])
    if is_gymnasiums or not (is_own or _is_interactive()):
        return env
    return f"{_write(_module_for(env), '_spec', spec)}:{env}"


def share_again(tables: Tables) -> None:
    """What a stored run names, as the notebook defines it now, perhaps in another kernel."""
    defined, ids = vars(sys.modules["__main__"]), {_module_for(own): own for own in gym.registry}
    for module in (name for name in modules_named(tables) if name.startswith(CELLS)):
        if module in ids:
            env_setting(ids[module])
        elif callable(value := defined.get(name := module.removeprefix(CELLS))):
            _write(module, name, value)


def _is_interactive() -> bool:
    return not hasattr(sys.modules["__main__"], "__file__")


def _name_in_file(value: object) -> str | None:
    module = inspect.getmodule(value)
    file, name = getattr(module, "__file__", None), getattr(value, "__name__", "")
    if not (module and file and getattr(module, name, None) is value):
        return None
    module_name = module.__spec__.name if module.__spec__ else Path(file).stem
    if not module_name.rpartition(".")[2].isidentifier():
        raise ConfigError(f"Actors import {Path(file).name}, so name it as a Python module.")
    depth = module_name.count(".") + hasattr(module, "__path__")
    _search(Path(file).absolute().parents[depth])
    return f"{module_name}:{name}"


def _share(value: object) -> str:
    """What has no name of its own is known by its content, so two lambdas are never confused."""
    name = getattr(value, "__name__", "")
    if getattr(sys.modules["__main__"], name, None) is value:
        return f"{_write(CELLS + name, name, value)}:{name}"
    return f"{_write(CELLS + _fingerprint(value), 'made', value)}:made"


def _module_for(env_id: str) -> str:
    return CELLS + re.sub(r"\W", "_", env_id)


def _write(module: str, name: str, value: object) -> str:
    folder = Path(_private_folder().name)
    try:
        (folder / f"{module}.pickle").write_bytes(cloudpickle.dumps(value))
    except (pickle.PicklingError, TypeError) as error:
        raise ConfigError(f"{value!r:.80} cannot be sent to another process: {error}.") from None
    source = _MODULE.format(fingerprint=_fingerprint(value), name=name)
    (folder / f"{module}.py").write_text(source, encoding="utf-8")
    for own in [Path(entry).absolute() for entry in sys.path]:  # a cell may have added to it
        if not any(map(own.is_relative_to, (sys.prefix, sys.base_prefix))):
            _search(own)
    _search(folder)
    sys.modules.pop(module, None)
    importlib.invalidate_caches()
    return module


@cache
def _private_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory()


def _search(folder: Path) -> None:
    for path in homes, sys.path:
        if str(folder) not in path:
            path.append(str(folder))


def _fingerprint(value: object) -> str:
    """It changes with the code and the data that `value` uses, and not with the kernel."""
    return hashlib.sha256(repr(_content(value, set())).encode()).hexdigest()[:12]


def _content(value: Any, seen: set[int]) -> Any:
    if isinstance(value, str | bytes | int | float | None):
        return value
    if isinstance(value, np.ndarray | np.generic):
        return hashlib.sha256(value.tobytes()).hexdigest()
    is_definition = isinstance(value, type | FunctionType)
    is_imported = is_definition and value.__module__ != "__main__" and "<" not in value.__qualname__
    if id(value) in seen or is_imported or isinstance(value, ModuleType):
        return getattr(value, "__name__", "")
    parts = list(_parts(value))
    return [_content(part, seen | {id(value)}) for part in parts] or type(value).__name__


def _parts(value: Any) -> Any:
    match value:
        case dict():
            return value.items()
        case list() | tuple():
            return value
        case set() | frozenset():
            return sorted(value, key=repr)
        case CodeType():
            return value.co_code, value.co_names, value.co_consts
        case FunctionType():
            used = {name: value.__globals__.get(name) for name in _globals_of(value.__code__)}
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            return value.__code__, value.__defaults__, value.__kwdefaults__, cells, used
        case partial():
            return value.func, value.args, value.keywords
        case type():
            own = {k: v for k, v in vars(value).items() if callable(v) or not k.startswith("__")}
            return value.__bases__, own
        case property():
            return [value.fget]
        case staticmethod() | classmethod():
            return [value.__func__]
    if hasattr(value, "__array__"):  # a data frame
        return [np.asarray(value).tolist()]
    public = {k: v for k, v in getattr(value, "__dict__", {}).items() if not k.startswith("_")}
    return type(value), public


def _globals_of(code: CodeType) -> list[str]:
    inner = (own for own in code.co_consts if isinstance(own, CodeType))
    names = [step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"]
    return names + [name for own in inner for name in _globals_of(own)]
