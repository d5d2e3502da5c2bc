"""Opens an FMU's archive, once for each machine, and compiles its sources if need be."""

import hashlib
import os
import subprocess
import sys
import sysconfig
import tempfile
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import fmpy

from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.base.machine import cache_folder

_BUILD = "import sys, fmpy.build; fmpy.build.build_platform_binary(sys.argv[1])"


def read_description(path: str) -> Any:
    """Exporters break the schema in harmless ways, so it is not validated."""
    if not (file := Path(path).expanduser()).is_file():
        raise ConfigError(f"There is no file {file.absolute()}.")
    try:
        description = fmpy.read_model_description(file, validate=False)
    except Exception as error:  # FMPy raises no narrower kind
        raise ConfigError(f"{path} is no FMU that can be read: {error}") from None
    if description.fmiVersion.startswith("1"):
        raise ConfigError(f"{path} is of FMI 1. Export it as FMI 2 or 3.")
    if not (description.coSimulation or description.modelExchange):
        raise ConfigError(f"{path} is for neither co-simulation nor model exchange.")
    return description


def library_in(folder: Path, description: Any) -> Path:
    platform = fmpy.platform if description.fmiVersion.startswith("2") else fmpy.platform_tuple
    name = (description.coSimulation or description.modelExchange).modelIdentifier
    return folder / "binaries" / str(platform) / f"{name}{fmpy.sharedLibraryExtension}"


def unpacked(path: str, description: Any) -> Path:
    """The folder with its files, among them a library for this machine."""
    with (file := Path(path).expanduser()).open("rb") as content:
        name = f"{hashlib.file_digest(content, 'sha256').hexdigest()[:32]}-{fmpy.platform_tuple}"
    if not (folder := cache_folder("fmus") / name).exists():
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            with zipfile.ZipFile(file) as archive:
                archive.extractall(draft := Path(scratch, "unit"))
            if not library_in(draft, description).exists():
                _compile(path, draft, description)
            with suppress(OSError):  # another process was quicker
                draft.rename(folder)
    folder.touch()
    return folder


def _compile(path: str, folder: Path, description: Any) -> None:
    if not (description.buildConfigurations and (folder / "sources").is_dir()):
        platforms = ", ".join(sorted(own.name for own in folder.glob("binaries/*/"))) or "none"
        needed = library_in(folder, description).parent.name
        raise ConfigError(
            f"{path} has no sources, and no binary for {needed}. Its platforms are: {platforms}."
        )
    programs = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
    command = [sys.executable, "-P", "-c", _BUILD, str(folder)]
    done = subprocess.run(
        command, env=os.environ | {"PATH": programs}, capture_output=True, text=True
    )
    if done.returncode:
        said = done.stderr.partition("Traceback")[0].strip() or done.stderr.splitlines()[-1]
        raise ConfigError(f"The sources of {path} could not be compiled:\n{said:.1000}")
