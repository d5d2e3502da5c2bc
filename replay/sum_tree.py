"""A tree of sums, which draws leaves in proportion to their values in O(log n)."""

import numpy as np
from numba import uint64

from apex_mesh.common.base.kernels import kernel
from apex_mesh.common.protocol.wire import Array
from apex_mesh.replay.footprint import tree_shape
from apex_mesh.replay.intrinsics import address_of, prefetch

_ROOT = 7


class SumTree:
    """Node i has the eight children from 8 (i - 6) on, which fill one cache line. The root is node
    7, and the leaves come last.
    """

    def __init__(self, leaves: int) -> None:
        self._first_leaf, nodes = tree_shape(leaves)
        memory = np.zeros(nodes + 8)
        self._nodes = memory[-memory.ctypes.data % 64 // 8 :][:nodes]
        self.leaves = self._nodes[self._first_leaf :]
        """For reading."""

    @property
    def total(self) -> float:
        return float(self._nodes[_ROOT])

    @property
    def nbytes(self) -> int:
        return self._nodes.nbytes

    def set(self, leaves: Array, values: Array) -> None:
        """Values must be finite and not negative. Of a repeated leaf's values the last stays."""
        _set(self._nodes, self._first_leaf + leaves, np.array(values, np.float64))

    def find(self, masses: Array) -> Array:
        """The leaf at each point of [0, total]. It is never an empty one, unless all are."""
        found: Array = _find(self._nodes, np.array(masses, np.float64), self._first_leaf)
        return found - self._first_leaf


# Both kernels move the whole batch one level at a time, so that its cache misses overlap.
# Unsigned indices spare the test for negative ones.


@kernel("void(float64[::1], int64[::1], float64[::1])", nogil=True)
def _set(nodes: Array, at: Array, values: Array) -> None:
    for i in range(len(at)):
        nodes[at[i]] = values[i]
    while len(at) and at[0] > _ROOT:
        for i in range(len(at)):
            # Summed afresh: adding differences would let rounding errors pile up.
            eldest, total = at[i] & ~7, 0.0
            for child in range(8):
                total += nodes[uint64(eldest + child)]
            at[i] = (eldest >> 3) + 6
            nodes[uint64(at[i])] = total


@kernel("int64[::1](float64[::1], float64[::1], int64)", nogil=True)
def _find(nodes: Array, masses: Array, first_leaf: int) -> Array:
    at, starts = np.full(len(masses), _ROOT), np.empty(8)
    while len(at) and at[0] < first_leaf:
        for i in range(len(at)):
            eldest, start, chosen = 8 * (at[i] - 6), 0.0, 0
            for child in range(8):  # to the last that has any mass and starts in time
                value, starts[child] = nodes[uint64(eldest + child)], start
                chosen = max(chosen, child * ((value > 0) & (start <= masses[i])))
                start += value
            masses[i] -= starts[uint64(chosen)]
            at[i] = eldest + chosen
            prefetch(address_of(nodes) + 64 * (at[i] - 6))
    return at
