"""`apex train` as a function, for scripts and notebooks."""

import os
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from apex_mesh.cli.children import Child, error_in, python_module, without_options
from apex_mesh.cli.launcher import SAVE_SECONDS
from apex_mesh.cli.supervision import GAVE_UP
from apex_mesh.common.base.errors import ConfigError, RunError
from apex_mesh.common.base.modules import import_name
from apex_mesh.common.base.options import with_own_command
from apex_mesh.common.base.tables import merge, nest, read_toml, write_toml
from apex_mesh.common.runs.validation import default_folder
from apex_mesh.learner.options import FLAGS

_INSIDE_A_RUN = "_APEX_MESH_IN_TRAIN"


def train(
    env: str | Callable[..., Any] | None = None,
    *,
    run_dir: str | os.PathLike[str] | None = None,
    actors: int | None = None,
    settings: Mapping[str, Any] | None = None,
    **options: Any,
) -> Path:
    """Train until a stop condition holds or Ctrl-C is pressed. Returns the run folder.

    `options` are those of `apex train`, such as `agent` and `max_seconds`, and `settings` are
    those of `--set`. A class or a function may stand wherever `module:name` can.
    """
    if _INSIDE_A_RUN in os.environ:
        raise ConfigError('Actors import your script. Put train() under if __name__ == "__main__":')
    if strays := options.keys() - FLAGS.keys():
        raise TypeError(f"train() got an unexpected keyword argument {min(strays)!r}")
    flags = {
        FLAGS[name]: value for name, value in (options | {"env": env, "actors": actors}).items()
    }
    homes: list[str] = []
    pairs = [pair for pair in [*(settings or {}).items(), *flags.items()] if pair[1] is not None]
    tables = merge(*(nest(key, _plain(value, homes)) for key, value in pairs))
    environment = without_options(os.environ)
    paths = filter(None, [environment.get("PYTHONPATH"), *homes])
    environment |= {_INSIDE_A_RUN: "1", "PYTHONPATH": os.pathsep.join(paths)}
    with tempfile.TemporaryDirectory() as scratch:
        config, resolved = Path(scratch, "config.toml"), Path(scratch, "resolved.toml")
        write_toml(config, tables)
        arguments = [f"--resolved={resolved}"] + [f"--config={config}"] * bool(tables)
        arguments += [f"--run-dir={Path(run_dir)}"] if run_dir else []
        _run(arguments, with_own_command(environment))
        if resolved.exists():
            return Path(read_toml(resolved)["folder"])
    return Path(run_dir or default_folder(tables, "default"))  # it was interrupted at once


def _plain(value: Any, homes: list[str]) -> Any:
    """A setting as TOML holds it. The folders that modules are imported from join `homes`."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(item, homes) for item in value]
    if isinstance(value, dict):
        return {key: _plain(item, homes) for key, item in value.items()}
    if isinstance(value, gym.Env | gym.vector.VectorEnv):
        raise ConfigError("Each actor makes its own envs. Pass the class or the id, not an env.")
    return import_name(value, homes) if callable(value) else value


def _run(arguments: list[str], environment: Mapping[str, str]) -> None:
    errors: list[str] = []

    def relay(line: str) -> None:
        errors.extend(filter(None, [error_in(line)]))
        print(line, file=output, flush=True)

    output, command = sys.stdout, python_module("apex_mesh.cli", "train", *arguments)
    child = Child(command, relay, {**environment, "PYTHONUNBUFFERED": "1"}, 2 * SAVE_SECONDS + 10)
    try:
        with suppress(KeyboardInterrupt):
            while child.exit_status is None:
                time.sleep(0.05)
    finally:
        child.stop()
    if status := child.exit_status:
        failure = ConfigError if status == ConfigError.exit_code else RunError
        reasons = errors[-2:] if errors[-1:] == [GAVE_UP] else errors[-1:]
        raise failure(" ".join(reasons) or f"Training ended with status {status}.")
