"""Fetches weights so that no fleet saturates Redis: once for each machine, and in turns."""

import hashlib
import mmap
import os
import socket
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from apex_mesh.common.protocol.broker import Broker
from apex_mesh.common.protocol.transfers import (
    DOWNLOAD_BYTES_PER_SECOND,
    LARGE_BYTES,
    TransferBudget,
)
from apex_mesh.common.protocol.wire import Blob

# Each machine holds one turn at most. Returns the microseconds until it, and 0 uses it up.
_TURN = """
local clock = redis.call('TIME')
local now = clock[1] * 1e6 + clock[2]
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now - 600e6)
local turn = tonumber(redis.call('ZSCORE', KEYS[1], ARGV[1]))
if not turn then
    turn = math.max(now, tonumber(redis.call('ZSCORE', KEYS[1], 'next')) or 0)
    redis.call('ZADD', KEYS[1], turn, ARGV[1], turn + ARGV[2], 'next')
end
if turn <= now then redis.call('ZREM', KEYS[1], ARGV[1]) end
return math.ceil(math.max(0, turn - now))
"""


class SharedCopy:
    """Owns the file with this machine's latest download from one learner. Where it cannot be
    written or read, each actor downloads for itself.
    """

    def __init__(self, folder: Path, learner: str) -> None:
        name = hashlib.sha256(f"{os.getuid()} {learner}".encode()).hexdigest()[:16]
        self._path, place = folder / f"apex-weights-{name}", folder.stat()
        self.machine = f"{socket.gethostname()} {place.st_dev} {place.st_ino} {os.getuid()}"
        """The same for all who share the file."""
        self._seen = 0, 0

    def news(self) -> Blob | None:
        """What another actor has put there since this one last read or wrote."""
        with suppress(OSError, ValueError), self._path.open("rb") as file:
            found = os.fstat(file.fileno())
            if found.st_uid == os.getuid() and _identity(found) != self._seen:
                self._seen = _identity(found)
                return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return None

    def write(self, blob: bytes) -> None:
        with suppress(OSError), tempfile.TemporaryDirectory(dir=self._path.parent) as folder:
            (draft := Path(folder, "weights")).touch(0o600)
            draft.write_bytes(blob)
            self._seen = _identity(draft.stat())
            draft.replace(self._path)

    def remove(self) -> None:
        with suppress(OSError):
            self._path.unlink()


def _identity(file: os.stat_result) -> tuple[int, int]:
    return file.st_ino, file.st_mtime_ns


class Downloads:
    """Owns an actor's way to the published weights. The acting thread calls it."""

    def __init__(self, broker: Broker, size: int, folder: Path | None = None) -> None:
        """`size` is that of the weights, in bytes."""
        self._broker, self._size, self._budget = broker, size, TransferBudget(broker)
        self._folder = folder or Path(tempfile.gettempdir())
        self._copy: SharedCopy | None = None
        self._learner, self._turn = "", 0.0
        self.waits_for_turn = False

    def fetch(self, learner: str, actors: int) -> tuple[Blob | None, bool]:
        """Newer weights if it is time for them, and whether they are the newest in Redis."""
        self.waits_for_turn = False
        if actors == 1 or self._size * actors < 2 * LARGE_BYTES:
            return self._download(), True
        if self._copy is None or learner != self._learner:  # a resumed learner may count back
            self.close()
            self._copy, self._learner = SharedCopy(self._folder, learner), learner
        if (shared := self._copy.news()) is not None:
            return shared, False
        if self._budget.rested and time.monotonic() >= self._turn:
            cost = 1e6 * self._size / DOWNLOAD_BYTES_PER_SECOND
            wait = self._broker.script(_TURN, ["params:turns"], self._copy.machine, cost) / 1e6
            self._turn = time.monotonic() + wait
            if not wait and (blob := self._download()):
                self._copy.write(blob)
                return blob, True
        self.waits_for_turn = time.monotonic() < self._turn
        return None, False

    def close(self) -> None:
        if self._copy:
            self._copy.remove()

    def _download(self) -> bytes | None:
        if not self._budget.rested:
            return None
        with self._budget.transferring():
            return self._broker.get("params")
