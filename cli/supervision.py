"""Starts a child again when it dies, but not for ever."""

import logging
import time
from collections.abc import Callable

from apex_mesh.cli.children import Child
from apex_mesh.common.base.errors import RunError

log = logging.getLogger(__name__)
MOST_RESTARTS, WITHIN_SECONDS = 3, 3600


class Supervised:
    """Owns one child and the times of its restarts. The launcher's main thread calls it."""

    def __init__(self, name: str, start: Callable[[], Child]) -> None:
        self._name, self._start = name, start
        self._restarts: list[float] = []
        self.child = start()

    @property
    def ending(self) -> str:
        status = self.child.exit_status or 0
        cause = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        return f"{self._name} {cause}"

    def revive(self) -> None:
        if self.child.exit_status is None:
            return
        self.child.stop()
        now = time.monotonic()
        self._restarts = [then for then in self._restarts if now - then < WITHIN_SECONDS]
        if len(self._restarts) >= MOST_RESTARTS:
            raise RunError(
                f"{self.ending} after {MOST_RESTARTS} restarts within an hour, so the run has "
                "stopped. The same command resumes what was saved."
            )
        log.warning("%s. Starting it again.", self.ending)
        self._restarts.append(now)
        self.child = self._start()

    def ask_to_stop(self) -> None:
        self.child.ask_to_stop()

    def close(self) -> None:
        self.child.stop()
