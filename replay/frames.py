"""Lossless compression of images, made for random access.

A segment's first frame is a key frame, and is stored whole. Each later frame is stored as the
8-byte words in which it differs from the key, after one bit per word that marks them. A frame
that differs in too many becomes the next key. So any frame is rebuilt from one copy and a few
writes, and no frame takes more room than it would raw.
"""

from dataclasses import dataclass
from math import ceil
from typing import Any

import numpy as np
from numba import njit, types
from numba.core import cgutils
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic
from numba.np.numpy_support import carray

from apex_mesh.common.wire import Array

PLACE = np.dtype([("key", np.int64), ("changes", np.int64)])
"""Stands in for a frame: the addresses of its key frame and of its changes, or 0 for none."""

_WORD = 8
_MOST_CHANGED = 0.5


@dataclass(frozen=True)
class Block:
    """The packed frames of one message. Its places are valid for as long as it is referred to.

    Nothing writes to a block, so any thread may read it while the replay moves on.
    """

    words: Array


def pack(frames: Array, compress: bool) -> tuple[Block, Array]:
    """From frames [segments, rows, ...] to their block and their places [segments, rows]."""
    flat = np.ascontiguousarray(frames).reshape(*frames.shape[:2], -1).view(np.uint8)
    if tail := -flat.shape[2] % _WORD:
        flat = np.pad(flat, [(0, 0), (0, 0), (0, tail)])
    words = flat.view(np.uint64)
    places = np.zeros(frames.shape[:2], PLACE)
    most_words = int(words.shape[2] * _MOST_CHANGED) if compress else 0
    return Block(_pack(words, most_words, places[..., None].view(np.int64))), places


def unpack(places: Array, out: Array) -> None:
    """Write the frames at `places` [...] into the contiguous array `out` [..., *frame]."""
    addresses = np.ascontiguousarray(places).reshape(-1, 1).view(np.int64)
    flat = out.reshape(len(addresses), -1).view(np.uint8)
    if flat.shape[1] % _WORD:
        padded = np.empty((len(flat), ceil(flat.shape[1] / _WORD)), np.uint64)
        _unpack(addresses, padded)
        flat[:] = padded.view(np.uint8)[:, : flat.shape[1]]
    else:
        _unpack(addresses, flat.view(np.uint64))


def _address_to_pointer(_: Any, address: Any) -> Any:
    def cast(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return types.CPointer(types.uint64)(address), cast


def _copy_words(_: Any, source: Any, out: Any) -> Any:
    """The C library's copy is faster than a loop, as it does not read what it overwrites."""

    def copy(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        old = context.make_array(source)(context, builder, arguments[0])
        new = context.make_array(out)(context, builder, arguments[1])
        cgutils.raw_memcpy(builder, new.data, old.data, old.nitems, _WORD)

    return types.void(source, out), copy


_pointer: Any = intrinsic(_address_to_pointer)
_copy: Any = intrinsic(_copy_words)
_lowest_bit: Any = trailing_zeros


@njit(inline="always")
def _write_changes(frame: Array, key: Array, out: Array) -> int:
    """Returns the number of words written."""
    size = marks = (len(frame) + 63) // 64
    for mark in range(marks):
        bits, new, old = np.uint64(0), frame[64 * mark : 64 * mark + 64], key[64 * mark :]
        for i in range(len(new)):
            changed = new[i] != old[i]
            out[np.uint64(size)] = new[i]  # kept only if it changed, which spares a branch
            size += changed
            bits |= np.uint64(changed) << np.uint64(i)
        out[mark] = bits
    return size


_FRAMES = types.Array(types.uint64, 3, "C", readonly=True)


@njit((_FRAMES, types.int64, types.int64[:, :, ::1]), nogil=True, cache=True)
def _pack(frames: Array, most_words: int, places: Array) -> Array:
    segments, rows, words = frames.shape
    draft, end = np.empty(frames.size + words, np.uint64), 0
    for segment in range(segments):
        key, key_start = frames[segment, 0], 0
        for row in range(rows):
            frame = frames[segment, row]
            size = _write_changes(frame, key, draft[end:]) if row and most_words else words
            if size > most_words:
                key, key_start, size = frame, end, words
                _copy(frame, draft[end:])
            places[segment, row, 0], places[segment, row, 1] = key_start, end
            end += size
    block = draft[:end].copy()
    address = np.int64(block.ctypes.data)
    for place in places.reshape(-1, 2):
        place[1] = 0 if place[1] == place[0] else address + _WORD * place[1]
        place[0] = address + _WORD * place[0]
    return block


@njit("void(int64[:, ::1], uint64[:, ::1])", nogil=True, cache=True)
def _unpack(places: Array, out: Array) -> None:
    words = out.shape[1]
    marks = (words + 63) // 64
    for i in range(len(out)):
        frame = out[i]
        _copy(carray(_pointer(places[i, 0]), words), frame)
        if places[i, 1]:
            changes, read = carray(_pointer(places[i, 1]), words), marks
            for mark in range(marks):
                bits = changes[mark]
                while bits:
                    frame[np.uint64(64 * mark) + _lowest_bit(bits)] = changes[read]
                    bits &= bits - np.uint64(1)
                    read += 1
