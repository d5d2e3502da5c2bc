"""Notices an env that hangs, and says where."""

import logging
import sys
import threading
import time
import traceback

from apex_mesh.common.base.settings import ActorSettings

log = logging.getLogger(__name__)


class Watchdog:
    """Times the block of a `with`, or the part of it since the last `restart`. The acting thread
    sets it, and the heartbeat thread calls `check`.
    """

    def __init__(self) -> None:
        self.limit = ActorSettings().hung_seconds
        self._since: float | None = None
        self._reported: float | None = None

    def restart(self) -> None:
        self._since, self._thread = time.monotonic(), threading.get_ident()

    def rest(self, *_: object) -> None:
        self._since = None

    __enter__, __exit__ = restart, rest

    def check(self) -> bool:
        """Call it from another thread. Returns whether the block hangs, and logs that once."""
        if (since := self._since) is None or time.monotonic() - since < self.limit:
            return False
        if since != self._reported:
            self._reported = since
            stack = traceback.format_stack(sys._current_frames()[self._thread], limit=6)
            log.warning(
                "An env has not answered for %g s (actor.hung_seconds). It is in:\n%s",
                *(self.limit, "".join(stack).rstrip()),
            )
        return True
