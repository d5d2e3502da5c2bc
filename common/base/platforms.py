"""The calls that not every system has. Training needs Unix, and does best on Linux."""

import ctypes
import errno
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from apex_mesh.common.base.errors import ConfigError

IS_UNIX, IS_LINUX = hasattr(os, "fork"), sys.platform == "linux"
_NO_LOCKS = errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


def require_unix() -> None:
    if not IS_UNIX:
        raise ConfigError("Training does not run on Windows itself. Use WSL or Docker.")


def try_lock(file: int, shared: bool = False) -> bool | None:
    """Whether it got the lock, or None where the system or its file system has none."""
    if not IS_UNIX:
        return None
    import fcntl

    try:
        fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except OSError as error:
        if error.errno not in (*_NO_LOCKS, errno.EAGAIN, errno.EACCES):
            raise
        return None if error.errno in _NO_LOCKS else False
    return True


def allow_open_files(count: int) -> None:
    if IS_UNIX:
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(max(soft, count), hard), hard))


def own_cores() -> list[int]:
    """The numbers of those that this process may run on."""
    return sorted(os.sched_getaffinity(0) if IS_LINUX else range(os.cpu_count() or 1))


def confine(process: int, cores: Sequence[int]) -> None:
    if IS_LINUX:
        with suppress(ProcessLookupError):
            os.sched_setaffinity(process, cores)


def seconds_without_a_core() -> float:
    """Those for which this thread was ready to run, and had to wait."""
    with suppress(OSError):
        return int(Path("/proc/thread-self/schedstat").read_text().split()[1]) / 1e9
    return 0


def adopt_orphans() -> None:
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def signal_when_orphaned(number: int) -> None:
    _prctl(_PR_SET_PDEATHSIG, number)


def _prctl(option: int, value: int) -> None:
    if IS_LINUX:
        ctypes.CDLL(None).prctl(option, int(value), 0, 0, 0)
