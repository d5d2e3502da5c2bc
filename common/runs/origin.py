"""Which code a run was started with, so that an actor with other code can be turned away."""

import hashlib
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from apex_mesh.common.base.modules import modules_named, search_working_directory
from apex_mesh.common.base.settings import Config

OWN = "apex-mesh"


def origin(config: Config[Any]) -> dict[str, str]:
    """Our version, and a digest of the file of each module that the settings name."""
    search_working_directory()
    digests = {module: _digest(module) for module in modules_named(config.to_tables())}
    return {OWN: version(OWN)} | digests


@cache
def _digest(module: str) -> str:
    """A process keeps the code that it first imported, and so the first digest. Line endings do
    not count, as git changes them from machine to machine.
    """
    spec = find_spec(module)
    if not (spec and spec.origin and spec.origin.endswith(".py")):
        return ""
    lines = Path(spec.origin).read_bytes().splitlines()
    return hashlib.sha256(b"\n".join(lines)).hexdigest()[:16]
