"""Lossless compression of images, made for random access.

A segment's key frame is its background: for each 8-byte word, the value that most frames have.
Each frame is stored as the words in which it differs from the key, after one bit per word that
marks them. A frame that differs in too many is stored whole, and becomes the next key. So any frame
is rebuilt in one pass, and no segment takes more room than it would raw.
"""

from dataclasses import dataclass
from math import ceil

import numpy as np
from numba import int64, njit, types, uint64
from numba.np.numpy_support import carray

from apex_mesh.common.base.kernels import kernel
from apex_mesh.common.protocol.wire import Array
from apex_mesh.replay.footprint import FRAME_POINTER
from apex_mesh.replay.intrinsics import (
    address_of,
    copy,
    fence,
    pointer,
    prefetch,
    stream_line,
)

_WORD = 8
_MOST_CHANGED = 0.5
_AHEAD = 8
"""While a frame is rebuilt, a part of what later ones need is fetched from memory."""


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
    places = np.zeros(frames.shape[:2], FRAME_POINTER)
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


@njit(nogil=True)
def _find_background(frames: Array, out: Array) -> None:
    """Boyer and Moore's majority vote, for each word, among every fourth frame."""
    leads = np.zeros(len(out), np.int64)
    for row in range(0, len(frames), 4):
        frame = frames[row]
        for i in range(len(out)):
            out[i] = out[i] if leads[i] else frame[i]
            leads[i] += 1 if out[i] == frame[i] else -1


_FRAMES = types.Array(types.uint64, 3, "C", readonly=True)


@kernel((_FRAMES, types.int64, types.int64[:, :, ::1]), nogil=True)
def _pack(frames: Array, most_words: int, places: Array) -> Array:
    segments, rows, words = frames.shape
    draft, end = np.empty(frames.size + 2 * words, np.uint64), 0
    for segment in range(segments):
        key_start, film = -1, frames[segment]
        if most_words and rows > 1:
            background, spare = draft[end : end + words], draft[end + words :]
            _find_background(film, background)
            # Two frames that take half their room pay for a key that is no frame itself.
            first = _write_changes(film[0], background, spare)
            if max(first, _write_changes(film[1], background, spare)) <= most_words:
                key_start, end = end, end + words
        for row in range(rows):
            frame, key = film[row], draft[key_start : key_start + words]
            keyed = most_words > 0 and key_start >= 0
            size = _write_changes(frame, key, draft[end:]) if keyed else words
            if size > most_words:
                key_start, size = end, words
                copy(frame, draft[end:])
            places[segment, row, 0], places[segment, row, 1] = key_start, end
            end += size
    block = draft[:end].copy()
    address = address_of(block)
    for place in places.reshape(-1, 2):
        place[1] = 0 if place[1] == place[0] else address + _WORD * place[1]
        place[0] = address + _WORD * place[0]
    return block


@njit(inline="always")
def _rebuild_words(key: int, marks: Array, changes: int, out: Array, start: int, end: int) -> int:
    """Returns the address of the next change."""
    for i in range(start, end):
        changed = (marks[i >> 3] >> (i & 7)) & 1
        out[i] = pointer(changes if changed else key + _WORD * i)[0]
        changes += _WORD * int64(changed)
    return changes


@kernel("void(int64[:, ::1], uint64[:, ::1])", nogil=True)
def _unpack(places: Array, out: Array) -> None:
    frames, words = out.shape
    unchanged = np.zeros((words + 63) // 64, np.uint64)
    for i in range(frames):
        key, later = places[i, 0], places[min(i + _AHEAD, frames - 1)]
        marked = places[i, 1] or address_of(unchanged)
        marks = carray(pointer(marked), len(unchanged)).view(np.uint8)
        target = address_of(out) + _WORD * words * i
        start = min(words, -target % 64 // _WORD)  # whole cache lines lie between start and end
        end = words - (words - start) % 8
        changes = _rebuild_words(key, marks, marked + len(marks), out[i], 0, start)
        # Neighbours mostly share their key frame, so each fetches an eighth of a later one.
        wanted = later[0] + i % _AHEAD * words
        for at in range(start, end, 8):
            if at < words // 8:
                prefetch(wanted + _WORD * at)
                prefetch((later[1] or key) + _WORD * at)
            bits = (marks[uint64(at >> 3)] | marks[uint64((at + 7) >> 3)] << 8) >> start
            source, line = key + _WORD * at, target + _WORD * at
            changes += _WORD * stream_line(source, changes, bits, line)
        _rebuild_words(key, marks, changes, out[i], end, words)
    fence()
