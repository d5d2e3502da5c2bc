"""`apex train` as a function, for scripts and notebooks."""

import os
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from apex_mesh.cli.children import Child, error_in, python_module, without_options
from apex_mesh.cli.launcher import SAVE_SECONDS
from apex_mesh.cli.naming import as_setting, env_setting, homes, share_again
from apex_mesh.cli.notebook import cell_progress, is_progress
from apex_mesh.cli.supervision import GAVE_UP
from apex_mesh.common.base.errors import ConfigError, RunError
from apex_mesh.common.base.options import with_own_command
from apex_mesh.common.base.platforms import require_unix
from apex_mesh.common.base.tables import merge, nest, read_toml, write_toml
from apex_mesh.common.runs.folder import RunFolder
from apex_mesh.common.runs.validation import default_folder
from apex_mesh.learner.options import FLAGS, Request

_INSIDE_A_RUN = "_APEX_MESH_IN_TRAIN"
FORCING_COLOURS = "FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE"
"""A kernel sets the first, and the child would then take its pipe for a terminal."""


def train(
    env: str | Callable[..., Any] | None = None,
    *,
    run_dir: str | os.PathLike[str] | None = None,
    config: str | os.PathLike[str] | None = None,
    actors: int | None = None,
    settings: Mapping[str, Any] | None = None,
    **options: Any,
) -> Path:
    """Train until a stop condition holds or Ctrl-C is pressed. Returns the run folder.

    `options` are those of `apex train`, such as `agent` and `max_seconds`, and `settings` are
    those of `--set`. A class or a function may stand wherever `module:name` can.
    """
    require_unix()
    if _INSIDE_A_RUN in os.environ:
        raise ConfigError('Actors import your script. Put train() under if __name__ == "__main__":')
    if strays := options.keys() - FLAGS.keys():
        raise TypeError(f"train() got an unexpected keyword argument {min(strays)!r}")
    given = options | {"env": env_setting(env), "actors": actors}
    pairs = [*(settings or {}).items(), *((FLAGS[name], value) for name, value in given.items())]
    tables = merge(
        Request(config_file=Path(config), flags={"env.id": given["env"]} if env else {}).tables()
        if config
        else {},
        *(nest(key, as_setting(value)) for key, value in pairs if value is not None),
    )
    if run_dir and (folder := RunFolder(Path(run_dir))).in_use:
        share_again(folder.settings())
    environment = {k: v for k, v in without_options(os.environ).items() if k not in FORCING_COLOURS}
    paths = filter(None, [environment.get("PYTHONPATH"), *homes])
    environment |= {_INSIDE_A_RUN: "1", "PYTHONPATH": os.pathsep.join(paths)}
    with tempfile.TemporaryDirectory() as scratch:
        asked, resolved = Path(scratch, "config.toml"), Path(scratch, "resolved.toml")
        write_toml(asked, tables)
        arguments = [f"--resolved={resolved}"] + [f"--config={asked}"] * bool(tables)
        arguments += [f"--run-dir={Path(run_dir)}"] if run_dir else []
        _run(arguments, with_own_command(environment), resolved)
        if resolved.exists():
            return Path(read_toml(resolved)["folder"])
    return Path(run_dir or default_folder(tables, "default"))  # it was interrupted at once


def _run(arguments: list[str], environment: Mapping[str, str], resolved: Path) -> None:
    """Only this thread prints, so that a notebook puts the lines under the right cell."""
    lines, errors, progress = SimpleQueue[str](), list[str](), cell_progress(resolved)

    def show() -> None:
        while not lines.empty():
            errors.extend(filter(None, [error_in(line := lines.get())]))
            if not (progress and is_progress(line)):
                print(line, flush=True)
        if progress:
            progress.update()

    command = python_module("apex_mesh.cli", "train", *arguments)
    child = Child(
        command, lines.put, {**environment, "PYTHONUNBUFFERED": "1"}, 2 * SAVE_SECONDS + 10
    )
    try:
        with suppress(KeyboardInterrupt):
            while child.exit_status is None:
                show()
                time.sleep(0.05)
    finally:
        child.stop()
        show()
        if progress:
            progress.update(at_the_end=True)
    if status := child.exit_status:
        failure = ConfigError if status == ConfigError.exit_code else RunError
        reasons = errors[-2:] if errors[-1:] == [GAVE_UP] else errors[-1:]
        raise failure(" ".join(reasons) or f"Training ended with status {status}.")
