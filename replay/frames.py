"""Lossless compression of images, made for random access.

A segment's first frame is a key frame, and is stored whole. Each later frame is stored as the
8-byte words in which it differs from the key, after one bit per word that marks them. A frame
that differs in too many becomes the next key. So any frame is rebuilt from one copy and a few
writes, and no frame takes more room than it would raw.
"""

from dataclasses import dataclass
from math import ceil

import numpy as np
from numba import njit, types
from numba.np.numpy_support import carray

from apex_mesh.common.wire import Array
from apex_mesh.replay.footprint import PLACE
from apex_mesh.replay.intrinsics import (
    address_of,
    copy,
    fence,
    lowest_bit,
    pointer,
    prefetch,
    stream,
)

_WORD = 8
_MOST_CHANGED = 0.5
_AHEAD = 2
"""While a frame is rebuilt, what this much later one needs is fetched from memory."""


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
                copy(frame, draft[end:])
            places[segment, row, 0], places[segment, row, 1] = key_start, end
            end += size
    block = draft[:end].copy()
    address = address_of(block)
    for place in places.reshape(-1, 2):
        place[1] = 0 if place[1] == place[0] else address + _WORD * place[1]
        place[0] = address + _WORD * place[0]
    return block


@njit("void(int64[:, ::1], uint64[:, ::1])", nogil=True, cache=True)
def _unpack(places: Array, out: Array) -> None:
    words = out.shape[1]
    marks, frame = (words + 63) // 64, np.empty(words, np.uint64)  # it stays in the nearest cache
    for i in range(len(out)):
        if i + _AHEAD < len(out):
            key, later = places[i + _AHEAD]
            for offset in range(0, 1024 * (later > 0), 64):
                prefetch(later + offset)
            for offset in range(0, _WORD * words * (key != places[i + _AHEAD - 1, 0]), 64):
                prefetch(key + offset)
        copy(carray(pointer(places[i, 0]), words), frame)
        if places[i, 1]:
            changes, read = carray(pointer(places[i, 1]), words), marks
            for mark in range(marks):
                bits = changes[mark]
                while bits:
                    frame[np.uint64(64 * mark) + lowest_bit(bits)] = changes[read]
                    bits &= bits - np.uint64(1)
                    read += 1
        stream(frame, out[i])
    fence()
