"""Finds what users name as `module:name`: their own envs, networks and agents."""

import importlib
import sys
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from apex_mesh.common.base.errors import ConfigError, unknown

T = TypeVar("T")


def module_of(name: str) -> str | None:
    return name.partition(":")[0] if ":" in name else None


def modules_named(tables: dict[str, Any]) -> list[str]:
    """The users' modules that these settings would import. They need not be checked yet."""
    names = (
        str(tables[section].get(key))
        for section, key in (("env", "id"), ("agent", "name"), ("network", "custom"))
        if isinstance(tables.get(section), dict)
    )
    return sorted({module for name in names if (module := module_of(name)) is not None})


def import_module(name: str) -> ModuleType:
    """Import a user's module, which may lie in the working directory."""
    if not all(part.isidentifier() for part in name.split(".")) or name.endswith(".py"):
        raise ConfigError(f"{name!r} is not a module name. For envs/maze.py, write envs.maze.")
    if str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))
    try:
        return importlib.import_module(name)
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
