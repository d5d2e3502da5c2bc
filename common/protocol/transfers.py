"""Keeps large weights on a slow link from taking all of a role's time."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from apex_mesh.common.protocol.broker import Broker

SHARE, QUICK_SECONDS, LONGEST_REST = 0.25, 0.5, 120.0


class TransferBudget:
    """Owns the time of the next transfer. After a slow one it rests, so they keep to `SHARE`."""

    def __init__(self, broker: Broker) -> None:
        self._broker, self._next = broker, 0.0

    @property
    def rested(self) -> bool:
        return time.monotonic() >= self._next

    @contextmanager
    def transferring(self) -> Iterator[None]:
        started, outages = time.monotonic(), self._broker.outages
        yield
        seconds = time.monotonic() - started
        if seconds > QUICK_SECONDS and self._broker.outages == outages:
            self._next = started + min(seconds / SHARE, seconds + LONGEST_REST)
