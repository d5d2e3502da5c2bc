"""A name for each number of an observation or of an action."""

from collections.abc import Iterator
from itertools import islice
from math import prod
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from apex_mesh.common.spaces.structure import choice_counts, leaves_of, parts_of

MOST_ENTRIES = 1000
"""An array with more, such as an image, has no named numbers."""


def names_of(space: Space[Any], kind: str, declared: Any = None) -> list[str]:
    """`declared` are those in the env's `metadata`. Otherwise a Dict's keys and indices serve, as
    they do if a wrapper has changed the space, or the names are those of choices.
    """
    own = list(_own_names(space, kind))
    fits = isinstance(declared, list | tuple | np.ndarray) and len(declared) == len(own)
    return list(map(str, declared)) if fits else own


def flat_names(space: Space[Any], names: list[str]) -> Iterator[str]:
    """For a flattened value, in which each choice of a category has a number of its own."""
    remaining = iter(names)
    for _, leaf in leaves_of(space):
        own = list(islice(remaining, prod(leaf.shape)))
        if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
            for name, start, count in zip(
                own, np.ravel(leaf.start), choice_counts(leaf), strict=False
            ):
                yield from (f"1 if {name} is {start + n}, else 0" for n in range(count))
        else:
            yield from own


def numbers_of(space: Space[Any], value: Any) -> list[float]:
    """In the order of their names."""
    arrays = (array for _, _, array in parts_of(space, value) if array.size <= MOST_ENTRIES)
    return [float(number) for array in arrays for number in np.ravel(array)]


def _own_names(space: Space[Any], kind: str) -> Iterator[str]:
    for path, leaf in leaves_of(space):
        name, size = path[1:] if path[1:2].isalpha() else kind + path, prod(leaf.shape)
        if size <= MOST_ENTRIES:
            yield from (f"{name}[{n}]" if size > 1 else name for n in range(size))
