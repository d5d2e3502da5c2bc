"""Counts the copies that fail, and decides when to try again and when to give up."""

import logging
import time
from collections import defaultdict
from collections.abc import Iterable

from apex_mesh.common.envs.failures import BrokenEnv, EnvFailure

log = logging.getLogger(__name__)
FIRST_DELAY, LONGEST_DELAY = 0.02, 30.0
SHORT_LIFE, LONG_LIFE = 10, 300
"""In steps of an episode."""
MOST_REPEATS, CHANCE_WEIGHT = 5, 0.1
OUTAGE_SECONDS = 60.0
"""An env that has worked may fail every time for this long, as when its licence server restarts."""
MOST_KINDS = 20


class Restarts:
    """Owns each copy's failures since it last ended an episode. The acting thread calls it.

    A failure counts as a repeat if it comes at once or at the same step as the one before. Any
    other looks like chance, and counts for a fraction of one.
    """

    def __init__(self, count: int = 0) -> None:
        self.count = count
        self._repeats = defaultdict[int, float](float)
        self._last_life: dict[int, int] = {}
        self._shown: set[str] = set()
        self._outage_seconds, self._broken_since = 0.0, 0.0

    def repeats(self, copy: int) -> int:
        return int(self._repeats[copy])

    def note_success(self, copy: int) -> None:
        self._repeats[copy], self._outage_seconds, self._broken_since = 0, OUTAGE_SECONDS, 0.0
        self._last_life.pop(copy, None)

    def note(self, copy: int, failure: EnvFailure, life: int) -> float:
        """Returns how long the copy's successor should wait."""
        self.count += 1
        again, self._last_life[copy] = life == self._last_life.get(copy), life
        if life >= LONG_LIFE and not again:
            self._repeats[copy] = 0
        self._repeats[copy] += 1 if again or life < SHORT_LIFE else CHANCE_WEIGHT
        if failure.kind not in self._shown and len(self._shown) < MOST_KINDS:
            self._shown.add(failure.kind)
            log.warning(
                "%s\nThat copy is replaced. More such failures are only counted, in env_restarts.",
                failure.message,
            )
        return min(FIRST_DELAY * 2.0 ** min(self.repeats(copy), 20), LONGEST_DELAY)

    def give_up_on(self, copies: Iterable[int], failure: EnvFailure, patient: bool = True) -> None:
        """Raises if all of these keep failing."""
        if min(map(self.repeats, copies)) < MOST_REPEATS:
            return
        self._broken_since = self._broken_since or time.monotonic()
        if time.monotonic() - self._broken_since >= self._outage_seconds * patient:
            lines = failure.message.splitlines()
            reason = lines[-1] if lines[0].endswith("raised:") else lines[0].partition(" It was")[0]
            raise failure.refusal or BrokenEnv(f"The env fails every time: {reason}")
