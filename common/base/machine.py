"""The memory and the cores that this process may use, which a container or a job may limit."""

import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from math import ceil
from pathlib import Path

import psutil

from apex_mesh.common.base.platforms import own_cores

CGROUPS, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
CACHE_SECONDS = 30 * 24 * 3600
"""An entry that has not been touched for so long is removed."""


def cores() -> int:
    quotas = [
        *_numbers("cpu", "cpu.max"),
        *_numbers("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"),
    ]
    return min([len(own_cores()), *(ceil(quota / period) for quota, period in quotas)])


def idle_cores() -> float:
    """Of those that this process may use, since the last call."""
    busy = [share / 100 for share in psutil.cpu_percent(percpu=True)]
    return cores() - sum(busy[core] for core in own_cores() if core < len(busy))


def machine_bytes() -> int:
    limits = [*_numbers("memory", "memory.max"), *_numbers("memory", "memory.limit_in_bytes")]
    return int(min([psutil.virtual_memory().total, *(limit for (limit,) in limits)]))


def free_bytes() -> int:
    return int(min(psutil.virtual_memory().available, machine_bytes()))


def cache_folder(name: str) -> Path:
    """For what can be made again, and only this user may write."""
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "apex-mesh")
    root.mkdir(0o700, parents=True, exist_ok=True)
    (folder := root / name).mkdir(exist_ok=True)
    for entry in folder.iterdir():
        with suppress(OSError):  # another process has removed it
            if entry.stat().st_mtime < time.time() - CACHE_SECONDS:
                shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
    return folder


def family_sum(figure: Callable[[psutil.Process], float], pid: int | None = None) -> float:
    """Over a process, by default this one, and its descendants."""
    total, own = 0.0, psutil.Process(pid)
    for process in [own, *own.children(recursive=True)]:
        with suppress(psutil.Error):  # it has just ended
            total += figure(process)
    return total


def family_bytes(pid: int | None = None) -> int:
    return int(family_sum(lambda process: process.memory_info().rss, pid))


def _numbers(controller: str, *names: str) -> Iterator[list[int]]:
    """What these files hold, in each cgroup from this process's own upwards that sets a limit."""
    for folder in _cgroups(controller):
        with suppress(OSError, ValueError):  # no such file, or "max"
            numbers = [int(word) for name in names for word in (folder / name).read_text().split()]
            if min(numbers) > 0:
                yield numbers


def _cgroups(controller: str) -> Iterator[Path]:
    """Of versions 1 and 2. In a container, the root is its own."""
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else ():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(name.lstrip("/"))
            yield from (CGROUPS / controllers / path for path in (own, *own.parents))
