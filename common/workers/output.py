"""Where an env's own printing goes: to a file under `apex train`, and otherwise to stderr."""

import os
from contextlib import suppress
from pathlib import Path

ENV_OUTPUT = "_APEX_MESH_ENV_OUTPUT"
"""The variable that names that file. It becomes a link once the run has a folder."""


def redirect_env_output() -> None:
    """In a worker. What an env prints must mix with neither a command's result nor its display."""
    if name := os.environ.get(ENV_OUTPUT):
        with suppress(OSError), Path(name).open("ab") as file:
            os.dup2(file.fileno(), 2)
    os.dup2(2, 1)


def move_env_output(log: Path) -> None:
    """While no worker runs."""
    if (name := os.environ.get(ENV_OUTPUT)) and not (first := Path(name)).is_symlink():
        with suppress(OSError):  # there is none yet, or the disk is full, which a save will say
            early = first.read_bytes()
            first.unlink()
            with log.open("ab") as file:
                file.write(early)
        first.symlink_to(log.absolute())
