"""Counts the copies that fail, and decides when to try again and when to give up."""

import logging
import time
from collections import Counter
from collections.abc import Iterable, Sequence

from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.envs.failures import BrokenEnv, EnvFailure

log = logging.getLogger(__name__)
FIRST_DELAY, LONGEST_DELAY = 0.02, 30.0
MOST_REPEATS = 5
OUTAGE_SECONDS = 60.0
"""An env that has worked may fail every time for this long, as when its licence server restarts."""
MOST_KINDS = 20


class Restarts:
    """Owns each copy's repeats: failures before an episode's second step, or at the same step as
    the one before. Any other may be chance or the policy's doing. The pool's thread calls it.
    """

    def __init__(self) -> None:
        self.count, self.brief = 0, False
        """The second leaves tracebacks out of the log."""
        self._repeats, self._last_life = Counter[int](), dict[int, int]()
        self.shown: set[str] = set()
        """The kinds that the log has told of."""
        self._outage_seconds, self._broken_since = 0.0, 0.0

    def repeats(self, copy: int) -> int:
        return self._repeats[copy]

    def note_success(self, copy: int) -> None:
        self._repeats[copy], self._outage_seconds, self._broken_since = 0, OUTAGE_SECONDS, 0.0
        self._last_life.pop(copy, None)

    def note(self, copies: Sequence[int], failure: EnvFailure, life: int) -> float:
        """`life` is the steps that the episode had made. Returns how long to wait."""
        self.count, self.latest = self.count + 1, failure
        again = life in (0, self._last_life.get(copies[0]))
        repeats = again * (self._repeats[copies[0]] + 1)
        for copy in copies:
            self._repeats[copy], self._last_life[copy] = repeats, life
        if failure.kind not in self.shown and len(self.shown) < MOST_KINDS:
            self.shown.add(failure.kind)
            told = f"The env failed: {_reason(failure)}" if self.brief else failure
            log.warning("%s\nThat copy is replaced. More such failures are only counted.", told)
        if repeats > MOST_REPEATS and "repeats" not in self.shown:
            self.shown.add("repeats")
            log.warning("A copy keeps failing. If only so many can run at once, lower --envs.")
        return 0.0 if life else min(FIRST_DELAY * 2.0 ** min(repeats, 20), LONGEST_DELAY)

    def give_up_on(self, copies: Iterable[int]) -> None:
        """Raises if all of these keep failing."""
        if min(map(self.repeats, copies)) >= MOST_REPEATS:
            self._broken_since = self._broken_since or time.monotonic()
            if time.monotonic() - self._broken_since >= self._outage_seconds:
                raise self.broken()

    def broken(self) -> BrokenEnv | ConfigError:
        """The error for an env that fails every time, as it did last."""
        return self.latest.refusal or BrokenEnv(f"The env fails every time: {_reason(self.latest)}")


def _reason(failure: EnvFailure) -> str:
    lines = failure.message.splitlines()
    return lines[-1] if lines[0].endswith("raised:") else lines[0].partition(" It was")[0]
