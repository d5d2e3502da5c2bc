"""Starts a child again when it dies, but not for ever."""

import logging
import time
from collections.abc import Callable

from apex_mesh.cli.children import Child
from apex_mesh.common.base.errors import NO_USE_STATUS, RunError
from apex_mesh.common.base.process import ending

log = logging.getLogger(__name__)
MOST_RESTARTS, WITHIN_SECONDS = 3, 3600
GAVE_UP = "The run has stopped. The same command resumes what was saved."


class Supervised:
    """Owns one child and the times of its restarts. The launcher's main thread calls it."""

    def __init__(self, name: str, start: Callable[[], Child]) -> None:
        self._name, self._start = name, start
        self._restarts: list[float] = []
        self.child = start()

    @property
    def ending(self) -> str:
        return f"{self._name} {ending(self.child.exit_status or 0)}"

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

    def goes_on(self) -> bool:
        """Revives it after a signal. Otherwise it has finished, or has said why it cannot."""
        if (status := self.child.exit_status) is not None and status < 0:
            self.revive()
        return status is None or status < 0

    def close(self) -> None:
        self.child.stop()


class LocalFleet:
    """Owns the actors of `apex train`. The launcher's main thread calls it."""

    def __init__(self, start_actor: Callable[..., Child]) -> None:
        self._start_actor = start_actor
        self.gives_way = False
        self.imports: list[str] = []
        self.actors: list[Supervised] = []

    def allow(self, modules: list[str]) -> None:
        """Let the actors import these. Any that were started without them are stopped."""
        if (imports := [f"--import={module}" for module in modules]) != self.imports:
            self.close()
            self.imports, self.actors = imports, []

    def grow_to(self, size: int) -> None:
        while len(self.actors) < size:
            self.actors.append(Supervised("An actor", self._start))

    def revive(self, actor: Supervised) -> None:
        """One that has refused the run, or given up on its env, would only do so again."""
        if actor.child.exit_status == NO_USE_STATUS:
            actor.close()  # its reason comes first
            raise RunError(GAVE_UP)
        actor.revive()

    def close(self) -> None:
        for actor in self.actors:  # all at once, before any is waited for
            actor.child.ask_to_stop()
        for actor in self.actors:
            actor.close()

    def give_way(self) -> None:
        """From now on the learner goes first, as one of its threads would hold up the others."""
        self.gives_way = True
        for actor in self.actors:
            actor.child.give_way()

    def _start(self) -> Child:
        actor = self._start_actor(*self.imports)
        if self.gives_way:
            actor.give_way()
        return actor
