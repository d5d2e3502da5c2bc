"""Stands in for the replay where an agent learns from fresh windows, in rounds."""

import logging
import threading
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from apex_mesh.common.base.process import Timer
from apex_mesh.common.protocol.layout import UPDATES, Layout, Rounds
from apex_mesh.common.protocol.messages import Experience
from apex_mesh.common.protocol.wire import Array, Arrays, joined, rows_where
from apex_mesh.replay.store import ReplayStats, Sample

log = logging.getLogger(__name__)
MOST_ROUNDS_OLD = 8
"""The policy lag that is allowed, unless `learner.max_lag` allows more."""
ROUNDS_HELD = 4
"""In memory at most: the last, the next, and two copies while that is put together."""
MANY_STALE = 100
STALE = "%d messages came too late to learn from. Raise agent.rollout, or use fewer envs."


def allowed_lag(max_lag: int, rounds: Rounds) -> int:
    return max(max_lag, MOST_ROUNDS_OLD * rounds.updates)


class _Windows(NamedTuple):
    rows: Arrays
    values: Arrays

    def at(self, places: Array) -> "_Windows":
        return _Windows(rows_where(self.rows, places), rows_where(self.values, places))

    @property
    def size(self) -> int:
        return len(self.values[UPDATES])


class Rollouts:
    """Owns the round under way, and what has come for the next. The replay thread adds, and the
    batch loader takes.

    Messages wait in Redis once the next round is full, so actors pause and the lag stays low.
    """

    def __init__(self, layout: Layout, max_lag: int, seed: int, updates: int) -> None:
        """Rounds start at multiples of their length, so a resumed run's first may be shorter."""
        assert layout.rounds
        self._layout, self._rounds = layout, layout.rounds
        self._max_lag = allowed_lag(max_lag, layout.rounds)
        self._rng, self._served = np.random.default_rng(seed), updates
        self._waiting, self._in_a_round = list[_Windows](), False
        self._changed = threading.Condition()
        self.stale_messages = self.rejected_priorities = 0
        self._complaints = Timer(3600, due_now=True)
        self._held = self._inserted = self._sampled = 0

    def wait_for_room(self, seconds: float) -> int:
        with self._changed:
            return int(self._changed.wait_for(lambda: self._held < self._rounds.windows, seconds))

    def add(self, message: Experience) -> None:
        window = self._layout.window
        segments, places = np.nonzero(self._layout.learnable(message.rows["last"]))
        times = places[:, None] * window.stride + np.arange(window.length)
        new = _Windows(
            {name: column[segments[:, None], times] for name, column in message.rows.items()},
            {name: message.windows[name][segments, places] for name in self._layout.windows},
        )
        with self._changed:
            self._waiting.append(new)
            self._held, self._inserted = self._held + new.size, self._inserted + new.size
            self._changed.notify_all()

    def can_sample(self) -> bool:
        return self._in_a_round or self._held >= self._rounds.windows

    def sample(self, updates: int, seconds: float) -> Sample | None:
        with self._changed:
            if not self._changed.wait_for(self.can_sample, seconds):
                return None
            if not (self._in_a_round or self._open_round(updates)):
                return None
            rows, values = next(self._round)
            self._served, self._sampled = self._served + 1, self._sampled + self._rounds.batch
            self._in_a_round = self._served % self._rounds.updates > 0
        return Sample(np.empty(0), rows, values, np.ones(self._rounds.batch, np.float32))

    def update_priorities(self, keys: Array, priorities: Array) -> None:
        """Each window is drawn once in an epoch, whatever its error."""

    def stats(self) -> ReplayStats:
        ratio = self._sampled / self._inserted if self._sampled else None
        return ReplayStats(warm=self._served > 0, samples_per_insert=ratio, samples=self._sampled)

    def _open_round(self, updates: int) -> bool:
        """Unless too few windows are fresh. After a resume, some may come from a lost future."""
        kept = []
        for message in self._waiting:
            lag = updates - message.values[UPDATES]
            is_fresh = (lag >= 0) & (lag <= self._max_lag)
            self.stale_messages += not is_fresh.all()
            kept.append(message.at(np.flatnonzero(is_fresh)))
        if self.stale_messages >= MANY_STALE and self._complaints.due():
            log.warning(STALE, self.stale_messages)
        fresh, size = _Windows(*map(joined, zip(*kept, strict=True))), self._rounds.windows
        if is_full := fresh.size >= size:
            self._round = self._epochs(fresh)
            fresh = fresh.at(np.arange(size, fresh.size))
        self._waiting, self._held = [fresh], fresh.size
        self._changed.notify_all()
        return is_full

    def _epochs(self, windows: _Windows) -> Iterator[_Windows]:
        while True:
            order = self._rng.permutation(self._rounds.windows)
            yield from map(windows.at, order.reshape(self._rounds.batches, -1))
