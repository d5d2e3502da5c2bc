"""Cuts the stream of rows into segments that hold whole windows."""

import numpy as np

from apex_mesh.common.protocol.layout import Layout
from apex_mesh.common.protocol.wire import Arrays


class SegmentWriter:
    """Owns the rows of the segments under way. The acting thread calls it."""

    def __init__(self, layout: Layout) -> None:
        self._rows, self._advance = layout.segment_rows, layout.segment_steps
        self._filled = layout.window.lead
        self._columns: Arrays = {}

    def append(self, row: Arrays) -> Arrays | None:
        """Add a row [envs, ...]. Returns the segments [envs, rows, ...] when they are full."""
        if not self._columns:
            # Blank rows stand before the very first, which needs a history like any other.
            for name, value in row.items():
                shape = len(value), self._rows, *value.shape[1:]
                self._columns[name] = np.zeros(shape, value.dtype)
            self._columns["last"][:] = True
        for name, value in row.items():
            self._columns[name][:, self._filled] = value
        self._filled += 1
        if self._filled < self._rows:
            return None
        segments = {name: column.copy() for name, column in self._columns.items()}
        self._filled -= self._advance
        for name, column in self._columns.items():
            column[:, : self._filled] = segments[name][:, self._advance :]
        return segments
