"""Preallocated slots for segments, read back as windows."""

from typing import NamedTuple

import numpy as np

from apex_mesh.common.base.kernels import kernel
from apex_mesh.common.protocol.layout import Column, Layout
from apex_mesh.common.protocol.wire import Array, Arrays
from apex_mesh.replay.footprint import is_image, row_record, slot_bytes
from apex_mesh.replay.frames import pack, unpack
from apex_mesh.replay.intrinsics import address_of, copy, prefetch


@kernel("void(uint8[::1], int64[::1], uint8[:, ::1])", nogil=True)
def _gather(source: Array, starts: Array, out: Array) -> None:
    for start in starts:
        for offset in range(0, min(out.shape[1], 256) + 63, 64):
            prefetch(address_of(source) + start + min(offset, out.shape[1] - 1))
    for i in range(len(out)):
        copy(source[starts[i] : starts[i] + out.shape[1]], out[i])


class SegmentCopy(NamedTuple):
    """Whole segments. Their images stay packed until they are asked for, which needs no lock."""

    rows: Arrays
    windows: Arrays
    image: Column | None
    blocks: Array

    def whole_rows(self) -> Arrays:
        if self.image is None:
            return self.rows
        unpack(self.rows["obs"], frames := self.image.zeros(*self.rows["obs"].shape))
        return self.rows | {"obs": frames}


class Storage:
    """Owns the rows and the compressed frames. It is called under the replay's lock."""

    def __init__(self, layout: Layout, slots: int, compress: bool) -> None:
        self._layout, self._compress = layout, compress
        self._images = is_image(layout.rows["obs"])
        # A row is one record, so a window is one run of memory.
        self._rows = np.zeros((slots, layout.segment_rows), row_record(layout))
        self._windows = {n: c.zeros(slots, layout.segment) for n, c in layout.windows.items()}
        self._blocks = np.empty(slots, object)
        self._slot_bytes = np.zeros(slots, np.int64)
        self._fixed_bytes = slot_bytes(layout)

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
        for name in self._layout.rows:
            self._rows[name][slots] = rows[name]
        for name, column in self._windows.items():
            column[slots] = windows[name]

    def read(self, slots: Array, positions: Array) -> tuple[Arrays, Arrays, Array]:
        """Copies of windows' rows [batch, window length, ...] and values [batch, ...].

        Images stay packed: `obs` holds their places, and the third result their blocks.
        """
        starts = slots * self._layout.segment_rows + positions * self._layout.window.stride
        out = np.empty((len(starts), self._layout.window.length), self._rows.dtype)
        _gather(self._rows.view(np.uint8).ravel(), starts * out.itemsize, out.view(np.uint8))
        rows = {name: out[name].copy() for name in self._layout.rows}
        values = {name: column[slots, positions] for name, column in self._windows.items()}
        return rows, values, self._blocks.take(slots)

    def copy(self, slots: Array) -> SegmentCopy:
        rows = {name: self._rows[name][slots] for name in self._layout.rows}
        windows = {name: column[slots] for name, column in self._windows.items()}
        image = self._layout.rows["obs"] if self._images else None
        return SegmentCopy(rows, windows, image, self._blocks.take(slots))
