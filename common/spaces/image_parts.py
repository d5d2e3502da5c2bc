"""A Dict or Tuple observation with images in it, as one row of bytes.

Images keep their own dtype, so the replay compresses them as it does any. All else is float32.
"""

from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from apex_mesh.common.protocol.layout import Column
from apex_mesh.common.protocol.wire import Array
from apex_mesh.common.spaces.structure import leaves_of, members_of, parts_of

SHORTEST_SIDE, LARGE_SIDE, MOST_CHANNELS = 32, 64, 4


def is_picture(space: Space[Any]) -> bool:
    """A table of readings is none.

    So other dtypes than uint8 need a few channels, or one range and a square or large shape.
    """
    if not isinstance(space, spaces.Box) or len(space.shape) not in (2, 3):
        return False
    *channels, shorter, longer = sorted(space.shape)
    in_colour = bool(channels) and channels[0] <= MOST_CHANNELS
    alike = all((bound == bound.flat[0]).all() for bound in (space.low, space.high))
    shaped = in_colour or (alike and (shorter == longer or shorter >= LARGE_SIDE))
    return shorter >= SHORTEST_SIDE and (shaped or space.dtype == np.uint8)


def has_images(space: Space[Any]) -> bool:
    return bool(members_of(space)) and any(is_picture(leaf) for _, leaf in leaves_of(space))


class Part(NamedTuple):
    """One array of the observation. Categories are one-hot."""

    column: Column
    is_image: bool


class ImageParts:
    """The parts, in the order of Gymnasium's `flatten`."""

    def __init__(self, space: Space[Any]) -> None:
        self._space, self.parts = space, [_part(leaf) for _, leaf in leaves_of(space)]
        columns = [part.column for part in self.parts]
        ends = list(accumulate(column.nbytes for column in columns))
        floats = [
            (end - c.nbytes, end)
            for c, end in zip(columns, ends, strict=True)
            if c.dtype == "float32"
        ]
        self.column = Column(dtype="uint8", shape=(ends[-1],), floats=tuple(floats))

    def pack(self, observation: Any) -> Array:
        given = zip(self.parts, parts_of(self._space, observation), strict=True)
        arrays = (
            np.asarray(array if part.is_image else spaces.flatten(leaf, array), part.column.dtype)
            for part, (_, leaf, array) in given
        )
        return np.concatenate([array.ravel().view(np.uint8) for array in arrays])


def _part(leaf: Any) -> Part:
    if not is_picture(leaf):
        return Part(Column(dtype="float32", shape=(spaces.flatdim(leaf),)), False)
    dtype = "uint8" if leaf.dtype == np.uint8 else "float32"
    return Part(Column(dtype=dtype, shape=leaf.shape), True)
