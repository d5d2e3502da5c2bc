"""Notices an env that hangs, and says where."""

import logging
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from apex_mesh.common.envs.patience import FIRST_SECONDS

log = logging.getLogger(__name__)
CHEAP_SECONDS = 20.0
"""The limit for envs that were measured at under a millisecond."""


class Watchdog:
    """Times the block of a `with`, or the part of it since the last `restart`. The acting thread
    sets it, and other threads call `blocked_for` and `check`.
    """

    def __init__(self) -> None:
        self.limit = self._present_limit = CHEAP_SECONDS
        self._since: float | None = None
        self._reported: float | None = None

    def restart(self) -> None:
        self._present_limit, self._thread = self.limit, threading.get_ident()
        self._since = time.monotonic()

    @contextmanager
    def starting(self) -> Iterator[None]:
        """For making envs, and their first reset."""
        with self:
            self._present_limit = max(self.limit, FIRST_SECONDS)
            yield

    def blocked_for(self) -> float:
        return 0.0 if (since := self._since) is None else time.monotonic() - since

    def rest(self, *_: object) -> None:
        self._since = None

    __enter__, __exit__ = restart, rest

    def check(self) -> bool:
        """Call it from another thread. Returns whether the block hangs, and logs that once."""
        if (since := self._since) is None or time.monotonic() - since < self._present_limit:
            return False
        if since != self._reported:
            self._reported = since
            stack = traceback.format_stack(sys._current_frames()[self._thread], limit=6)
            log.warning(
                "An env has not answered for %g s (actor.hung_seconds). It is in:\n%s",
                *(self._present_limit, "".join(stack).rstrip()),
            )
        return True
