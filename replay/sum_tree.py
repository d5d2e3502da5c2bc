"""A binary tree of sums, which draws leaves in proportion to their values in O(log n)."""

import numpy as np
from numba import njit

from apex_mesh.common.wire import Array


class SumTree:
    """Node 1 is the root, node i has the children 2i and 2i + 1, and the leaves come last."""

    def __init__(self, leaves: int) -> None:
        self._first_leaf = 1 << (leaves - 1).bit_length()
        self._nodes = np.zeros(2 * self._first_leaf)

    @property
    def total(self) -> float:
        return float(self._nodes[1])

    @property
    def nbytes(self) -> int:
        return self._nodes.nbytes

    def get(self, leaves: Array) -> Array:
        return self._nodes.take(self._first_leaf + leaves)

    def set(self, leaves: Array, values: Array) -> None:
        """Values must be finite and not negative. Of a repeated leaf's values the last stays."""
        _set(self._nodes, self._first_leaf + leaves, np.array(values, np.float64))

    def find(self, masses: Array) -> Array:
        """The leaf at each point of [0, total]. It is never an empty one, unless all are."""
        found: Array = _find(self._nodes, np.array(masses, np.float64))
        return found - self._first_leaf


# Both kernels move the whole batch one level at a time, so that its cache misses overlap.


@njit("void(float64[::1], int64[::1], float64[::1])", nogil=True, cache=True)
def _set(nodes: Array, at: Array, values: Array) -> None:
    for i in range(len(at)):
        nodes[at[i]] = values[i]
    while len(at) and at[0] > 1:
        for i in range(len(at)):
            parent = at[i] = at[i] // 2
            # Summed afresh: adding differences would let rounding errors pile up.
            nodes[parent] = nodes[2 * parent] + nodes[2 * parent + 1]


@njit("int64[::1](float64[::1], float64[::1])", nogil=True, cache=True)
def _find(nodes: Array, masses: Array) -> Array:
    at = np.ones(len(masses), np.int64)
    while len(at) and 2 * at[0] < len(nodes):
        for i in range(len(at)):
            left = nodes[2 * at[i]]
            go_right = (masses[i] >= left) & (nodes[2 * at[i] + 1] > 0)
            masses[i] -= left * go_right
            at[i] = 2 * at[i] + go_right
    return at
