"""Preallocated slots for segments, read back as windows."""

import numpy as np

from apex_mesh.common.layout import Layout
from apex_mesh.common.wire import Array, Arrays


class Storage:
    def __init__(self, layout: Layout, slots: int) -> None:
        self._layout = layout
        self._rows = {n: c.zeros(slots, layout.segment_rows) for n, c in layout.rows.items()}
        self._windows = {n: c.zeros(slots, layout.segment) for n, c in layout.windows.items()}
        self._offsets = np.arange(layout.window.length)

    def write(self, slots: Array, rows: Arrays, windows: Arrays) -> None:
        for held, new in (self._rows, rows), (self._windows, windows):
            for name, column in held.items():
                column[slots] = new[name]

    def read(self, slots: Array, positions: Array) -> tuple[Arrays, Arrays]:
        """Copies of the rows [batch, window length, ...] and values [batch, ...] of windows."""
        starts = slots * self._layout.segment_rows + positions * self._layout.window.stride
        index = starts[:, None] + self._offsets
        rows = {
            name: column.reshape(-1, *column.shape[2:]).take(index, axis=0)
            for name, column in self._rows.items()
        }
        return rows, {name: column[slots, positions] for name, column in self._windows.items()}
