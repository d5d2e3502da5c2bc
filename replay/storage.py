"""Preallocated slots for segments, read back as windows."""

import numpy as np

from apex_mesh.common.layout import Layout
from apex_mesh.common.wire import Array, Arrays
from apex_mesh.replay.footprint import is_image, slot_bytes
from apex_mesh.replay.frames import PLACE, pack


class Storage:
    def __init__(self, layout: Layout, slots: int, compress: bool) -> None:
        self._layout, self._compress = layout, compress
        self._images = is_image(layout.rows["obs"])
        shape = slots, layout.segment_rows
        self._rows = {
            name: np.zeros(shape, PLACE) if self._images and name == "obs" else column.zeros(*shape)
            for name, column in layout.rows.items()
        }
        self._windows = {n: c.zeros(slots, layout.segment) for n, c in layout.windows.items()}
        self._blocks = np.empty(slots, object)
        self._slot_bytes = np.zeros(slots, np.int64)
        self._fixed_bytes = slot_bytes(layout)
        self._offsets = np.arange(layout.window.length)

    @property
    def nbytes(self) -> int:
        return int(self._slot_bytes.sum())

    def write(self, slots: Array, rows: Arrays, windows: Arrays) -> None:
        packed_bytes = 0
        if self._images:
            block, places = pack(rows["obs"], self._compress)
            self._blocks[slots], packed_bytes = block, block.words.nbytes // len(slots)
            rows = rows | {"obs": places}
        self._slot_bytes[slots] = self._fixed_bytes + packed_bytes
        for held, new in (self._rows, rows), (self._windows, windows):
            for name, column in held.items():
                column[slots] = new[name]

    def read(self, slots: Array, positions: Array) -> tuple[Arrays, Arrays, Array]:
        """Copies of windows' rows [batch, window length, ...] and values [batch, ...].

        Images stay packed: `obs` holds their places, and the third result their blocks.
        """
        starts = slots * self._layout.segment_rows + positions * self._layout.window.stride
        index = starts[:, None] + self._offsets
        rows = {
            name: column.reshape(-1, *column.shape[2:]).take(index, axis=0)
            for name, column in self._rows.items()
        }
        values = {name: column[slots, positions] for name, column in self._windows.items()}
        return rows, values, self._blocks.take(slots)
