"""An action as plain numbers in the env's own units, so that one can be added to another."""

from typing import Any

import numpy as np
from gymnasium import Space, spaces

from apex_mesh.common.protocol.wire import Array
from apex_mesh.common.spaces.structure import nested, parts_of
from apex_mesh.common.spaces.vector_actions import VectorActions


class ActionValues:
    """The entries of all Boxes come first, and then each discrete part's choice, counted from 0."""

    def __init__(self, space: Space[Any]) -> None:
        self.layout = layout = VectorActions(space)
        self.continuous, self.width = layout.continuous, layout.continuous + len(layout.part_of)
        self.low, self.high, self.offset = np.zeros((3, layout.count))
        self.whole = np.zeros(layout.count, bool)
        for leaf in layout.leaves:
            own = leaf.entries
            self.offset[own] = 0 if isinstance(leaf.space, spaces.Box) else leaf.low.ravel()
            self.low[own], self.high[own] = leaf.low.ravel(), leaf.high.ravel()
            self.whole[own] = leaf.whole
        self.low, self.high = self.low - self.offset, self.high - self.offset

    def of(self, action: Any) -> Array:
        values, given = -self.offset, parts_of(self.layout.space, action, "The action")
        for leaf, (_, _, value) in zip(self.layout.leaves, given, strict=True):
            values[leaf.entries] += value.ravel()
        return values

    def held(self, values: Array) -> Array:
        """The nearest that are an action."""
        return np.where(self.whole, values.round(), values).clip(self.low, self.high)

    def action(self, values: Array) -> Any:
        values, arrays = values + self.offset, []
        for leaf in self.layout.leaves:
            array = values[leaf.entries].reshape(leaf.space.shape).astype(leaf.space.dtype)
            arrays.append(array[()] if isinstance(leaf.space, spaces.Discrete) else array)
        return nested(self.layout.space, iter(arrays))

    def places(self, values: Array) -> Array:
        """Where its choices lie among those of all parts, end to end."""
        places: Array = self.layout.starts + values[self.continuous :].astype(np.int64)
        return places

    def features(self, values: Array) -> Array:
        """As a network sees them, with choices one-hot. There are `width` of them."""
        features = np.zeros(self.width)
        features[: self.continuous] = values[: self.continuous]
        features[self.continuous + self.places(values)] = 1
        return features
