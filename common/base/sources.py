"""Digests of the user's own source files, which tell whether an env is still the same."""

import hashlib
import sys
import sysconfig
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

from apex_mesh.common.base.modules import search_working_directory

Digests = dict[str, str]
"""By module name. One that has no source file here has an empty digest."""
_INSTALLED = {"site-packages", "dist-packages"}


def own_modules(named: Iterable[str]) -> list[str]:
    """Those loaded that are not installed, or that are in the package of one that is `named`."""
    packages = {name.partition(".")[0] for name in named} - {"gymnasium", "apex_mesh"}
    standard = sysconfig.get_path("stdlib")

    def is_own(name: str, file: str) -> bool:
        installed = file.startswith(standard) or _INSTALLED & set(Path(file).parts)
        ours = name.startswith(("apex_mesh", "__", "sitecustomize"))
        return name.partition(".")[0] in packages or not (installed or ours)

    files = {name: _file_of(name) for name in list(sys.modules)}
    return [name for name, file in files.items() if file and is_own(name, file)]


def digests(modules: Iterable[str]) -> Digests:
    """Nothing is imported."""
    search_working_directory()
    return {name: _digest(file) if (file := _source(name)) else "" for name in sorted(modules)}


def file_digests(paths: Iterable[object]) -> Digests:
    """By their names alone, since each machine may keep them elsewhere."""
    files = (Path(path).expanduser() for path in paths if isinstance(path, str))
    return {file.name: hashlib.sha256(file.read_bytes()).hexdigest()[:16] for file in files}


def digest_of(name: str) -> str:
    """Of the module in `module:name`."""
    return "".join(digests([name.partition(":")[0]]).values())


def differing(before: Digests, now: Digests) -> list[str]:
    """A module that is new was imported by one that has changed."""
    return [name for name, digest in before.items() if now.get(name) != digest]


def _digest(file: Path) -> str:
    """Line endings do not count, as git changes them from machine to machine."""
    return hashlib.sha256(b"\n".join(file.read_bytes().splitlines())).hexdigest()[:16]


def _file_of(loaded: str) -> str:
    """Without `getattr`, which makes a lazy module load."""
    return str(getattr(sys.modules[loaded], "__dict__", {}).get("__file__") or "")


def _source(module: str) -> Path | None:
    top, *rest = module.split(".")
    if top == "apex_mesh":
        return None
    if module in sys.modules:
        files = [_file_of(module)]
    elif spec := top.isidentifier() and find_spec(top):
        stems = [Path(folder, *rest) for folder in spec.submodule_search_locations or ()]
        files = [f"{stem}{end}" for stem in stems for end in ("/__init__.py", ".py")]
        files = files if rest else [spec.origin or ""]
    else:
        return None
    return next((Path(f) for f in files if f.endswith(".py") and Path(f).is_file()), None)
