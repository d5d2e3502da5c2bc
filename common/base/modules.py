"""Finds what users name as `module:name`: envs, wrappers, networks, agents and controllers."""

import importlib
import sys
from collections.abc import Iterable
from contextlib import chdir
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from apex_mesh.common.base.errors import ConfigError, unknown

T = TypeVar("T")
NAMING_CODE = ("env", "id"), ("agent", "name"), ("network", "custom"), ("run", "controller")
FMU_CONTROLLER = "apex_mesh.fmu:controller"
CELLS = "notebook_"
"""The start of the name of a module that stands in for something defined in a notebook."""
MOVED_TO: dict[str, Path] = {}
"""The modules that changed the working directory. Only their envs are made there."""


def is_fmu(name: object) -> bool:
    return str(name).lower().endswith(".fmu")


def module_of(name: str) -> str | None:
    return name.partition(":")[0] if ":" in name and not is_fmu(name) else None


def modules_named(tables: dict[str, Any]) -> list[str]:
    """The users' modules and FMUs that these settings would load. They need not be checked yet."""
    sections = {name: table for name, table in tables.items() if isinstance(table, dict)}
    names = [sections.get(section, {}).get(key) for section, key in NAMING_CODE]
    if isinstance(wrappers := sections.get("env", {}).get("wrappers"), list):
        names += [entry.get("id") if isinstance(entry, dict) else entry for entry in wrappers]
    units = [names[0]] * is_fmu(names[0])
    for own in (sections.get(name, {}).get("kwargs") for name in ("env", "evaluation") if units):
        names.append(isinstance(own, dict) and own.get("reward"))
    modules = {module_of(str(name)) for name in names if name != FMU_CONTROLLER}
    return sorted({str(name) for name in [*modules, *units] if name is not None})


def import_modules(names: Iterable[str]) -> None:
    for name in names:
        if not is_fmu(name):
            import_module(name)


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
        if name.startswith(CELLS) and hint:
            hint = (
                " It was defined in a notebook. Pass it to evaluate() there, or move it to a file."
            )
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
    is_own = home.partition(".")[0] == module.__name__.partition(".")[0]
    return callable(value) and (is_own or module.__name__.startswith(CELLS))
