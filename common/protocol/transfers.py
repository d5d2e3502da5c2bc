"""Keeps large weights from taking all of a role's time on a slow link, or all of Redis's."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from apex_mesh.common.protocol.broker import Broker

SHARE, QUICK_SECONDS, LONGEST_REST = 0.25, 0.5, 120.0
LARGE_BYTES = 2**20
"""From this size on, weights are worth a thread, and one download for a whole machine."""
UPLOAD_BYTES_PER_SECOND, DOWNLOAD_BYTES_PER_SECOND = 50e6, 200e6
"""For the learner, and for all actors together. Each costs Redis about a tenth of a core."""


class TransferBudget:
    """Owns the time of the next transfer. After a slow one it rests, so they keep to `SHARE`."""

    def __init__(self, broker: Broker) -> None:
        self._broker, self._next = broker, 0.0

    @property
    def rested(self) -> bool:
        return time.monotonic() >= self._next

    def rest(self, seconds: float) -> None:
        self._next = max(self._next, time.monotonic() + seconds)

    @contextmanager
    def transferring(self) -> Iterator[None]:
        started, outages = time.monotonic(), self._broker.outages
        yield
        seconds = time.monotonic() - started
        if seconds > QUICK_SECONDS and self._broker.outages == outages:
            self.rest(min(seconds / SHARE - seconds, LONGEST_REST))
