"""Tensor operations as C statements over one array of floats.

A tensor is the array of its entries' addresses. So whatever only rearranges entries costs no
statement, and the rest are loops of a fixed length.
"""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from apex_mesh.common.protocol.wire import Array

CONSTANT = 2**40
"""Addresses from here on are in the array `w` of constants. Those below are in `t`."""
FEW = 4
"""So many entries are copied one by one, and more through a table."""


class Places(NamedTuple):
    """A tensor of the C program. Booleans and whole numbers are floats too."""

    addresses: Array


def literal(value: float) -> str:
    """The shortest that gives the same float32."""
    if not np.isfinite(single := np.float32(value)):
        return "NAN" if np.isnan(single) else "-" * (value < 0) + "INFINITY"
    text = str(single).removesuffix(".0")
    return text.replace("0.", ".", 1) if text.lstrip("-").startswith("0.") else text


class Statements:
    """Owns the statements so far, their constants and their scratch memory."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.tables: list[Array] = []
        self.constants: list[float] = []
        self.scratch = 0

    def new(self, *shape: int) -> Places:
        start, self.scratch = self.scratch, self.scratch + prod(shape)
        return Places(np.arange(start, self.scratch).reshape(shape))

    def constant(self, values: Array) -> Places:
        start = CONSTANT + len(self.constants)
        self.constants += np.ravel(values).astype(float).tolist()
        return Places(start + np.arange(np.size(values)).reshape(np.shape(values)))

    def loop(self, count: int, statement: str) -> None:
        if count:
            self.lines.append(f"for (i = 0; i < {count}; ++i) {statement}")

    def entry(self, tensor: Places, index: str = "i") -> str:
        """The expression for an entry, by its place in row-major order."""
        flat = tensor.addresses.ravel()
        if (flat == flat[:1]).all():
            return _at(int(flat[0])) if len(flat) else "0"
        if not (np.diff(flat) == 1).all():
            flat = self._gathered(flat)
        return _at(int(flat[0]), index)

    def each(self, formula: str, *operands: Places) -> Places:
        """Entry by entry, with broadcasting. The formula has `{0}` for the first operand."""
        wide = np.broadcast_arrays(*(operand.addresses for operand in operands))
        entries, result = [self.entry(Places(own)) for own in wide], self.new(*wide[0].shape)
        self.loop(wide[0].size, f"{self.entry(result)} = {formula.format(*entries)};")
        return result

    def reduce(self, formula: str, tensor: Places, axes: Sequence[int], keep: bool) -> Places:
        """The formula has `{0}` for the result so far, and `{1}` for a further entry."""
        rows, result = self._by_rows(tensor, axes, keep)
        count, length = rows.addresses.shape
        own, out = self.entry(rows, f"i * {length} + j"), self.entry(result)
        step = f"x = j ? {formula.format('x', own)} : {own};"
        self.loop(count, f"{{ for (j = 0; j < {length}; ++j) {step} {out} = x; }}")
        return result

    def argmax(self, tensor: Places, axis: int, keep: bool) -> Places:
        """The first of the highest."""
        rows, result = self._by_rows(tensor, [axis], keep)
        count, length = rows.addresses.shape
        own, out = self.entry(rows, f"i * {length} + j"), self.entry(result)
        step = f"if (!j || {own} > x) {{ x = {own}; {out} = (float)j; }}"
        self.loop(count, f"for (j = 0; j < {length}; ++j) {step}")
        return result

    def product(self, left: Places, right: Places) -> Places:
        """Of matrices. Its inner loop runs along rows, which compilers turn into vector code."""
        (rows, inner), columns = left.addresses.shape, right.addresses.shape[1]
        result, weight = self.new(rows, columns), self.entry(right, f"i * {columns} + j")
        self.loop(rows * columns, f"{self.entry(result)} = 0;")
        for own, out in zip(left.addresses, result.addresses, strict=True):
            total, factor = self.entry(Places(out), "j"), self.entry(Places(own))
            self.loop(
                inner,
                f"{{ x = {factor}; for (j = 0; j < {columns}; ++j) {total} += x * {weight}; }}",
            )
        return result

    def select(self, tensor: Places, numbers: Places) -> Places:
        """`tensor[numbers]`. A number that is out of range counts as the nearest."""
        length, *rest = tensor.addresses.shape
        width, result = prod(rest), self.new(*numbers.addresses.shape, *rest)
        row = f"(long)fminf(fmaxf({self.entry(numbers)}, 0), {length - 1})"
        own, out = (
            self.entry(tensor, f"{row} * {width} + j"),
            self.entry(result, f"i * {width} + j"),
        )
        self.loop(numbers.addresses.size, f"for (j = 0; j < {width}; ++j) {out} = {own};")
        return result

    def _by_rows(self, tensor: Places, axes: Sequence[int], keep: bool) -> tuple[Places, Places]:
        own = np.atleast_1d(tensor.addresses)
        moved = np.moveaxis(own, axes, range(-len(axes), 0))
        result = self.new(*own.sum(tuple(axes), keepdims=keep and tensor.addresses.ndim > 0).shape)
        return Places(moved.reshape(result.addresses.size, -1)), result

    def _gathered(self, flat: Array) -> Array:
        """The addresses of a copy whose entries lie in a row."""
        if (flat >= CONSTANT).all():
            return self.constant(np.take(self.constants, flat - CONSTANT)).addresses
        copy = self.new(len(flat)).addresses
        runs = np.split(np.arange(len(flat)), 1 + np.flatnonzero(np.diff(flat) != 1))
        if len(runs) <= FEW or (flat >= CONSTANT).any():
            for run in runs:
                self.loop(
                    len(run), f"{_at(int(copy[run[0]]), 'i')} = {_at(int(flat[run[0]]), 'i')};"
                )
        else:
            self.loop(len(flat), f"{_at(int(copy[0]), 'i')} = t[from{len(self.tables)}[i]];")
            self.tables.append(flat)
        return copy


def _at(address: int, index: str = "") -> str:
    name, start = ("w", address - CONSTANT) if address >= CONSTANT else ("t", address)
    return f"{name}[{start}{f' + {index}' * bool(index)}]"
