"""Keeps two processes out of one folder, also where locks are absent or local to each node.

The holder has the file's lock, has written its host's name into it, and touches it now and then.
"""

import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from apex_mesh.common.base.errors import Busy, ConfigError
from apex_mesh.common.base.platforms import try_lock

TRIES, TOUCH_SECONDS, STALE_SECONDS = 10, 2.0, 20.0


def is_held(path: Path) -> bool:
    with suppress(OSError), path.open() as file:
        is_free = try_lock(file.fileno(), shared=True)
        return is_free is False or _latest_sign(path, trusts_locks=bool(is_free)) is not None
    return False


@contextmanager
def exclusively(path: Path, refusal: str) -> Iterator[None]:
    """Hold the lock at `path`, whose folder is created. It ends with the process."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("a", buffering=1)
    except OSError as error:
        raise ConfigError(f"Cannot write to {path.parent}: {error.strerror}.") from None
    with file:
        for _ in range(TRIES):  # `apex status` holds it for an instant
            if (has_lock := try_lock(file.fileno())) is not False:
                break
            time.sleep(0.02)
        if has_lock is False or _outlives_a_wait(path, trusts_locks=bool(has_lock)):
            raise Busy(refusal)
        with suppress(OSError):  # a full disk is for the next save to report
            path.write_text(socket.gethostname())
        released = threading.Event()
        toucher = threading.Thread(target=_touch_until, args=(path, released), daemon=True)
        toucher.start()
        try:
            yield
        finally:
            released.set()
            toucher.join()
            with suppress(OSError):
                path.write_text("")


def _latest_sign(path: Path, trusts_locks: bool) -> float | None:
    """When a holder that the lock would not show last touched the file, unless that is long ago."""
    host, touched = path.read_text(), path.stat().st_mtime
    is_hidden = host and not (trusts_locks and host == socket.gethostname())
    return touched if is_hidden and abs(time.time() - touched) < STALE_SECONDS else None


def _outlives_a_wait(path: Path, trusts_locks: bool) -> bool:
    """One that was killed a moment ago is waited out."""
    first = latest = _latest_sign(path, trusts_locks)
    while latest is not None and latest == first:
        time.sleep(0.1)
        latest = _latest_sign(path, trusts_locks)
    return latest is not None


def _touch_until(path: Path, released: threading.Event) -> None:
    while not released.wait(TOUCH_SECONDS):
        with suppress(OSError):
            path.touch()
