"""Any action of a fixed shape, as one vector in [-1, 1].

The entries of its Boxes come first, and then one entry for each discrete part. A part with n
choices, or an integer with n values, cuts the range into n equal bins. So any vector is valid.
"""

from math import prod
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.protocol.layout import Column
from apex_mesh.common.protocol.wire import Array
from apex_mesh.common.spaces.actions import Actions
from apex_mesh.common.spaces.masks import flags_of
from apex_mesh.common.spaces.structure import choice_counts, leaves_of, nested, parts_of


class Leaf(NamedTuple):
    """One array of an action, and where it lies in the vector."""

    name: str
    space: Any
    entries: slice
    low: Array
    high: Array

    @property
    def whole(self) -> bool:
        return bool(self.space.dtype.kind != "f")

    def values(self, vectors: Array) -> Array:
        share = (vectors[:, self.entries].reshape(-1, *self.space.shape) + 1) / 2
        if self.whole:
            values = self.low + np.floor(share * (self.high - self.low + 1))
        else:
            values = self.low * (1 - share) + self.high * share
        return np.asarray(values.clip(self.low, self.high), self.space.dtype)

    def entries_of(self, value: Array) -> Array:
        """Undoes `values`. A whole number stands in the middle of its bin."""
        span = self.high.astype(np.float64) - self.low + self.whole
        share = (value.astype(np.float64) - self.low + self.whole / 2) / np.where(span, span, 1)
        return np.ravel(2 * share - 1).clip(-1, 1)

    def each_value(self, vectors: Array) -> list[Any]:
        """A Discrete's are scalars, and a Box's are arrays even where they have no axis."""
        values = self.values(vectors)
        return list(values if isinstance(self.space, spaces.Discrete) else map(np.asarray, values))


class VectorActions(Actions):
    """Its size is the sum of the parts' sizes, where numbering them would take their product."""

    continuous: int
    """How many entries belong to Boxes."""
    sizes: Array
    """[parts]: the choices of each discrete part."""
    starts: Array
    """[parts]: where each one's begin, with all choices end to end."""
    part_of: Array
    """[choices]: the part that each belongs to."""

    def __init__(self, space: Space[Any]) -> None:
        self.space, self.kind = space, "Box" if isinstance(space, spaces.Box) else "composite"
        named = list(leaves_of(space, "action"))
        self.continuous = sum(box.low.size for _, box in named if isinstance(box, spaces.Box))
        self.leaves: list[Leaf] = []
        ends = {True: 0, False: self.continuous}
        for name, leaf in named:
            start = ends[is_box := isinstance(leaf, spaces.Box)]
            ends[is_box] += prod(leaf.shape)
            self.leaves.append(Leaf(name, leaf, slice(start, ends[is_box]), *_bounds(name, leaf)))
        self.sizes = choice_counts(space)
        self.starts = self.sizes.cumsum() - self.sizes
        self.part_of = np.repeat(np.arange(len(self.sizes)), self.sizes)
        self.count = self.continuous + len(self.sizes)
        if not self.count:
            raise ConfigError(f"The action space {space} leaves nothing to choose.")
        self.column = Column(dtype="float32", shape=(self.count,), limit=1)
        self.legal_shape = self.mask_shape = self.part_of.shape

    def flags(self, mask: Any) -> Array:
        if mask is not None and not len(self.sizes):
            raise ConfigError(f"An action mask needs discrete actions, and {self.space} has none.")
        return flags_of(self.space, mask)

    def choose(self, continuous: Array, scores: Array, legal: Array | None) -> Array:
        """Vectors with those entries and each part's best legal choice, from [envs, choices]."""
        if not len(self.sizes):
            return continuous
        scores = scores if legal is None else np.where(legal, scores, -np.inf)
        beaten = scores < np.maximum.reduceat(scores, self.starts, axis=1)[:, self.part_of]
        places = np.where(beaten, len(self.part_of), np.arange(len(self.part_of)))
        choices = np.minimum.reduceat(places, self.starts, axis=1) - self.starts
        return np.hstack([continuous, (2 * choices + 1) / self.sizes - 1], dtype=np.float32)

    def places(self, vectors: Array) -> Array:
        """[batch, parts]: where the choices that `vectors` hold lie among all."""
        choices = ((vectors[:, self.continuous :] + 1) / 2 * self.sizes).astype(np.int64)
        places: Array = self.starts + np.minimum(choices, self.sizes - 1)
        return places

    def random(self, mask: Any, rng: np.random.Generator) -> Any:
        continuous, scores = rng.uniform(-1, 1, self.continuous), rng.random(self.mask_shape)
        return self.for_each_env(self.choose(continuous[None], scores[None], self.flags(mask)))[0]

    def from_env(self, action: Any) -> Array:
        vector, given = self.column.zeros(), parts_of(self.space, action, "The action")
        for leaf, (_, _, value) in zip(self.leaves, given, strict=True):
            vector[leaf.entries] = leaf.entries_of(value)
        return vector

    def for_envs(self, actions: Array) -> Any:
        return nested(self.space, (leaf.values(actions) for leaf in self.leaves))

    def for_each_env(self, actions: Array) -> list[Any]:
        batches = [leaf.each_value(actions) for leaf in self.leaves]
        return [nested(self.space, iter(values)) for values in zip(*batches, strict=True)]


def _bounds(name: str, leaf: Any) -> tuple[Array, Array]:
    """Those of whole numbers are float64, in which their range cannot overflow."""
    if not isinstance(leaf, spaces.Box):
        low = np.zeros(leaf.shape) + getattr(leaf, "start", 0)
        return low, low + choice_counts(leaf).reshape(leaf.shape) - 1
    if not leaf.is_bounded():
        raise ConfigError(
            f"The {name} needs finite bounds, and its space is {leaf}. Give it bounds in the env, "
            "or wrap that in gymnasium.wrappers.TransformAction(env, lambda a: a, bounded_space)."
        )
    if leaf.dtype.kind == "f":
        return leaf.low, leaf.high
    return leaf.low.astype(np.float64), leaf.high.astype(np.float64)
