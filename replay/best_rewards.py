"""Finds the replay's windows with the highest rewards, for a share of each batch."""

import numpy as np

from apex_mesh.common.protocol.layout import Layout
from apex_mesh.common.protocol.wire import Array, Arrays


class BestRewards:
    """Owns each window's reward. It is called under the replay's lock."""

    def __init__(self, layout: Layout, leaves: int, count: int) -> None:
        self._layout, self.count = layout, count
        self._rewards = np.full(leaves, -np.inf, np.float32)
        self._best: Array | None = None

    def add(self, leaves: Array, rows: Arrays, learnable: Array) -> None:
        """A window's reward is that of its first step."""
        window, steps = self._layout.window, self._layout.segment_steps
        rewards = rows["reward"][:, window.lead + 1 :][:, : steps : window.stride]
        self._rewards[leaves], self._best = np.where(learnable, rewards, -np.inf), None

    def draw(self, batches: int, rng: np.random.Generator) -> Array:
        """[batches, count] leaves, from the `count` best and all that tie with those."""
        if self._best is None:
            count = min(max(1, self.count), len(self._rewards))
            bar = np.partition(self._rewards, -count)[-count]
            self._best = np.flatnonzero((self._rewards >= bar) & (self._rewards > -np.inf))
        return rng.choice(self._best, (batches, self.count))
