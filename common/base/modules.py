"""Finds what users name as `module:name`: envs, wrappers, networks, agents and controllers."""

import importlib
import inspect
import sys
from contextlib import chdir
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from apex_mesh.common.base.errors import ConfigError, unknown

T = TypeVar("T")
NAMING_CODE = ("env", "id"), ("agent", "name"), ("network", "custom"), ("run", "controller")
MOVED_TO: dict[str, Path] = {}
"""The modules that changed the working directory. Only their envs are made there."""


def module_of(name: str) -> str | None:
    return name.partition(":")[0] if ":" in name else None


def modules_named(tables: dict[str, Any]) -> list[str]:
    """The users' modules that these settings would import. They need not be checked yet."""
    sections = {name: table for name, table in tables.items() if isinstance(table, dict)}
    names = [sections.get(section, {}).get(key) for section, key in NAMING_CODE]
    if isinstance(wrappers := sections.get("env", {}).get("wrappers"), list):
        names += [entry.get("id") if isinstance(entry, dict) else entry for entry in wrappers]
    return sorted({module for name in names if (module := module_of(str(name))) is not None})


def search_working_directory() -> None:
    if str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))


def import_module(name: str) -> ModuleType:
    """Import a user's module, which may lie in the working directory."""
    if not all(part.isidentifier() for part in name.split(".")) or name.endswith(".py"):
        raise ConfigError(f"{name!r} is not a module name. For envs/maze.py, write envs.maze.")
    search_working_directory()
    try:
        with chdir(before := Path.cwd()):
            module = importlib.import_module(name)
            if Path.cwd() != before:
                MOVED_TO[name] = Path.cwd()
        return module
    except ImportError as error:
        hint = " Run this from its folder, or add that to PYTHONPATH." * (error.name == name)
        raise ConfigError(f"Cannot import {name!r}: {error}.{hint}") from None


def find_class(name: str, base: type[T]) -> type[T]:
    """The subclass of `base` that `module:Class` names."""
    module, _, attribute = name.partition(":")
    classes = {
        key: value
        for key, value in vars(import_module(module)).items()
        if isinstance(value, type) and issubclass(value, base) and value is not base
    }
    if attribute not in classes:
        raise unknown(f"subclass of {base.__name__} in {module},", attribute, classes)
    return classes[attribute]


def find_callable(name: str, kind: str) -> Any:
    """The function or the class that `module:name` names."""
    if (module_name := module_of(name)) is None:
        raise ConfigError(f"A {kind} is named as module:name, and not as {name!r}.")
    module, attribute = import_module(module_name), name.partition(":")[2]
    own = {key: value for key, value in vars(module).items() if is_own_callable(value, module)}
    if attribute not in own:
        raise unknown(f"function or class of {module_name}'s own,", attribute, own)
    return own[attribute]


def is_own_callable(value: object, module: ModuleType) -> bool:
    """Names and arguments can come from Redis, and a module may have imported `Popen`."""
    home = str(getattr(value, "__module__", ""))
    return callable(value) and home.partition(".")[0] == module.__name__.partition(".")[0]


def import_name(value: object, homes: list[str]) -> str:
    """`module:name` for a class or a function. The folder to import it from joins `homes`."""
    module = inspect.getmodule(value)
    file, name = getattr(module, "__file__", None), getattr(value, "__name__", "")
    if not (module and file and getattr(module, name, None) is value):
        raise ConfigError(
            f"Actors are other processes, and cannot import {value!r}. Define it at the top level "
            "of a .py file (in a notebook, with %%writefile), and import it from there."
        )
    module_name = module.__spec__.name if module.__spec__ else Path(file).stem
    if not module_name.rpartition(".")[2].isidentifier():
        raise ConfigError(f"Actors import {Path(file).name}, so name it as a Python module.")
    depth = module_name.count(".") + hasattr(module, "__path__")
    if (home := str(Path(file).absolute().parents[depth])) not in homes:
        homes.append(home)
    return f"{module_name}:{name}"
