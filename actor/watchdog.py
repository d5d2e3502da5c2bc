"""Notices an env that hangs in the actor's own process, and says where."""

import logging
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from apex_mesh.common.envs.patience import FACTOR, FIRST_SECONDS, SURE_SECONDS

log = logging.getLogger(__name__)
LEAST_SECONDS, FIRST_BLOCKS = 20.0, 8
"""The lowest limit that is worked out, and how many blocks it takes to work one out."""


class Watchdog:
    """Times the block of a `with`, or the part of it since the last `restart`. The acting thread
    sets it, and other threads read `limit` and call `check`.
    """

    def __init__(self) -> None:
        self._since: float | None = None
        self._reported: float | None = None
        self.expect(None)

    def expect(self, fixed: float | None, least: float = LEAST_SECONDS) -> None:
        """For new envs. `fixed` is `actor.hung_seconds`."""
        self._fixed, self._least = fixed, least
        self._longest, self._blocks, self._starting = 0.0, 0, False

    @property
    def limit(self) -> float:
        if self._fixed:
            return max(self._fixed, SURE_SECONDS * self._starting)
        known = self._blocks >= FIRST_BLOCKS and not self._starting
        return max(self._least, FACTOR * self._longest) if known else FIRST_SECONDS

    @property
    def in_a_block(self) -> bool:
        return self._since is not None

    def restart(self) -> None:
        self._since, self._thread = time.monotonic(), threading.get_ident()

    def rest(self, *_: object) -> None:
        since, self._since = self._since, None
        if since is not None and not self._starting:
            self._longest = max(self._longest, time.monotonic() - since)
        self._blocks, self._starting = self._blocks + 1, False

    __enter__, __exit__ = restart, rest

    @contextmanager
    def starting(self) -> Iterator[None]:
        """For making envs, and their first reset."""
        self._starting = True
        with self:
            yield

    def check(self) -> bool:
        """Call it from another thread. Returns whether the block hangs, and logs that once."""
        if (since := self._since) is None or time.monotonic() - since < (limit := self.limit):
            return False
        if since != self._reported:
            self._reported = since
            stack = traceback.format_stack(sys._current_frames()[self._thread], limit=6)
            log.warning(
                "An env has not answered for %.3g s (actor.hung_seconds). It is in:\n%s",
                *(limit, "".join(stack).rstrip()),
            )
        return True
