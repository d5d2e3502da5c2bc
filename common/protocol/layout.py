"""The shape of experience: rows, the windows that samples read, and the segments that carry them.

A row holds what arrived at one step and the action taken next. An episode's final observation
has a row of its own, which starts no transition:

    row       0      1      2      3      4
    obs       s0     s1     s2     s0'    s1'
    reward    0      r1     r2     0      r1'
    first     yes    .      .      yes    .
    last      .      .      yes    .      .       with `terminal` an end, without it a time-out
    action    a0     a1     unused a0'    a1'
"""

from math import prod

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import BaseModel

from apex_mesh.common.protocol.wire import Array, Arrays, BadMessage, NotFinite


class Column(BaseModel, frozen=True):
    """The type of one value in a row or a window."""

    dtype: str
    shape: tuple[int, ...] = ()
    below: int | None = None
    """For an index, such as an action: values lie in [0, below)."""
    limit: float | None = None
    """For a continuous action: values lie in [-limit, limit]."""
    floats: tuple[tuple[int, int], ...] = ()
    """For an observation that is packed as bytes: the spans of those that hold float32."""

    def zeros(self, *leading: int) -> Array:
        return np.zeros((*leading, *self.shape), self.dtype)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * np.dtype(self.dtype).itemsize

    def is_finite(self, array: Array) -> bool:
        if array.dtype.kind == "f":
            return bool(np.isfinite(array).all())
        return all(np.isfinite(array[..., a:b].view(np.float32)).all() for a, b in self.floats)

    def check(self, name: str, array: Array, *leading: int) -> None:
        shape = (*leading, *self.shape)
        if array.shape != shape or array.dtype != self.dtype:
            raise BadMessage(f"{name} is {array.dtype}{array.shape}, not {self.dtype}{shape}")
        if not self.is_finite(array):
            raise NotFinite(f"{name} holds NaN or infinity")
        if self.below is not None and (
            array.min(initial=0) < 0 or array.max(initial=0) >= self.below
        ):
            raise BadMessage(f"{name} is outside 0 to {self.below - 1}")
        if self.limit is not None and np.abs(array).max(initial=0) > self.limit:
            raise BadMessage(f"{name} is outside {-self.limit} to {self.limit}")


Columns = dict[str, Column]
PRIORITY = Column(dtype="float32")


class Window(BaseModel, frozen=True):
    """The rows that one sample needs, in this order. One window starts every `stride` rows."""

    history: int = 0
    """Earlier frames of the first frame stack."""
    burn_in: int = 0
    """Rows that only warm up a recurrent state."""
    steps: int = 1
    """Rows that are learned from."""
    lookahead: int = 1
    """Rows that only their returns need."""
    stride: int = 1

    @property
    def lead(self) -> int:
        """The index of the first row that is learned from."""
        return self.history + self.burn_in

    @property
    def length(self) -> int:
        return self.lead + self.steps + self.lookahead


UPDATES = "updates"
"""With rounds, the window value that has the update count of the oldest weights that acted."""


class Rounds(BaseModel, frozen=True):
    """How fresh windows are learned from: some batches of them a few times, and never again."""

    batch: int
    batches: int
    epochs: int

    @property
    def windows(self) -> int:
        return self.batch * self.batches

    @property
    def updates(self) -> int:
        return self.batches * self.epochs


class Layout(BaseModel, frozen=True):
    """What a run's messages hold: up to `envs` segments, of `segment` windows each."""

    window: Window
    segment: int
    envs: int
    rows: Columns
    windows: Columns
    """Values kept once per window, besides its priority."""
    gradients: Columns = {}
    """Values sent once per message, such as a gradient. With any, there is no replay."""
    rounds: Rounds | None = None
    """With these too, there is none."""

    @property
    def has_replay(self) -> bool:
        return not (self.gradients or self.rounds)

    @property
    def segment_rows(self) -> int:
        return self.window.length + (self.segment - 1) * self.window.stride

    @property
    def segment_steps(self) -> int:
        """The rows by which one segment advances. The rest are repeated in the next."""
        return self.segment * self.window.stride

    @property
    def segment_bytes(self) -> int:
        per_row = sum(column.nbytes for column in self.rows.values())
        per_window = sum(column.nbytes for column in self.windows.values())
        return self.segment_rows * per_row + self.segment * per_window

    @property
    def message_bytes(self) -> int:
        """A bound on one message before compression, with room for priorities and episodes."""
        gradients = sum(column.nbytes for column in self.gradients.values())
        return self.envs * (self.segment_bytes + 32 * self.segment_rows) + gradients + 2**20

    def new_rows(self, segments: Arrays) -> Arrays:
        """Without those that the segments before have too."""
        return {name: column[:, -self.segment_steps :] for name, column in segments.items()}

    def transitions(self, last: Array) -> Array:
        """The env steps that each segment adds, from its `last` flags [segments, rows]."""
        own = last[:, self.window.lead :][:, : self.segment_steps]
        counts: Array = self.segment_steps - own.sum(axis=1)
        return counts

    def learnable(self, last: Array) -> Array:
        """Which windows [segments, segment] hold at least one transition to learn from."""
        window = self.window
        spans = sliding_window_view(last[:, window.lead :], window.steps, axis=1)
        return ~np.asarray(spans[:, : self.segment_steps : window.stride].all(axis=2))

    def check(self, rows: Arrays, windows: Arrays, gradients: Arrays) -> None:
        """Raise `BadMessage` unless these are 1 to `envs` whole and finite segments."""
        optional = {"priority": PRIORITY} if "priority" in windows else {}
        expected = self.rows, self.windows | optional, self.gradients
        for arrays, columns in zip((rows, windows, gradients), expected, strict=True):
            if arrays.keys() != columns.keys():
                raise BadMessage(f"it holds {sorted(arrays)!r:.200}, not {sorted(columns)}")
        count = len(np.atleast_1d(rows["last"]))
        if not 1 <= count <= self.envs:
            raise BadMessage(f"it holds {count} segments, not 1 to {self.envs}")
        for name, column in self.rows.items():
            column.check(name, rows[name], count, self.segment_rows)
        for name, column in (self.windows | optional).items():
            column.check(name, windows[name], count, self.segment)
        for name, column in self.gradients.items():
            column.check(name, gradients[name])
        if optional and windows["priority"].min() < 0:
            raise BadMessage("a priority is negative")
