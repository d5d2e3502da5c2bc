"""Cuts each copy's stream of rows into segments that hold whole windows."""

import numpy as np

from apex_mesh.common.protocol.layout import Layout
from apex_mesh.common.protocol.wire import Array, Arrays, joined
from apex_mesh.common.rl.acting import Copies


class SegmentWriter:
    """Owns the segments under way, and the full ones not yet taken. The acting thread calls it."""

    def __init__(self, layout: Layout, size: int) -> None:
        self._rows, self._advance = layout.segment_rows, layout.segment_steps
        self._lead = layout.window.lead
        self._filled = np.full(size, self._lead)
        self._columns: Arrays = {}
        self._full: list[Arrays] = []
        self._apart = False
        self.ready = 0
        """The number of full segments."""

    def append(self, copies: Copies, row: Arrays) -> None:
        """Add a row [copies, ...]. `ALL` is fastest for copies that have never been apart."""
        self._apart = self._apart or not isinstance(copies, slice)
        if self._apart and isinstance(copies, slice):
            copies = np.arange(len(self._filled))
        if not self._columns:
            # Blank rows stand before the very first, which needs a history like any other.
            for name, value in row.items():
                shape = len(self._filled), self._rows, *value.shape[1:]
                self._columns[name] = np.zeros(shape, value.dtype)
            self._columns["last"][:] = True
        times = int(self._filled[0]) if isinstance(copies, slice) else self._filled[copies]
        for name, value in row.items():
            self._columns[name][copies, times] = value
        self._filled[copies] += 1
        if (times if isinstance(times, int) else times.max()) + 1 == self._rows:
            self._finish(np.flatnonzero(self._filled == self._rows))

    def repeat(self, copy: int, reward: float) -> None:
        """End a copy's episode, if one is under way, with its newest row again and this reward."""
        row = {
            n: column[copy, self._filled[copy] - 1, None].copy()
            for n, column in self._columns.items()
        }
        if row and not row["last"].item():
            row["first"][:], row["terminal"][:], row["last"][:] = False, False, True
            for name in row.keys() & {"reward", "rewards"}:
                row[name][:] = reward
            self.append(np.array([copy]), row)

    def truncate(self, copy: int) -> None:
        """End a copy's episode at its newest row, and add blank rows until no step is held back."""
        if not self._columns:
            return
        last = self._columns["last"][copy]
        last[self._filled[copy] - 1] = True
        blank = {name: np.zeros_like(column[:1, 0]) for name, column in self._columns.items()}
        blank["last"][:] = True
        while not last[self._lead : self._filled[copy]].all():
            self.append(np.array([copy]), blank)

    def take(self, most: int) -> Arrays:
        """The oldest full segments, as [segments, rows, ...]."""
        full, self.ready = joined(self._full), max(0, self.ready - most)
        self._full = [{name: part[most:] for name, part in full.items()}] if self.ready else []
        return {name: part[:most] for name, part in full.items()}

    def _finish(self, copies: Array) -> None:
        segments = {name: column[copies] for name, column in self._columns.items()}
        self._filled[copies] = kept = self._rows - self._advance
        for name, column in self._columns.items():
            column[copies, :kept] = segments[name][:, self._advance :]
        self._full.append(segments)
        self.ready += len(copies)
