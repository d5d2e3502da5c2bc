"""Prioritised replay (Schaul et al. 2016) over a ring of segments, with a leaf per window."""

from math import ceil

import numpy as np

from apex_mesh.common.base.settings import ReplaySettings
from apex_mesh.common.protocol.layout import Layout
from apex_mesh.common.protocol.wire import Array, Arrays, rows_where
from apex_mesh.replay.best_rewards import BestRewards
from apex_mesh.replay.storage import SegmentCopy, Storage
from apex_mesh.replay.store import Sample
from apex_mesh.replay.sum_tree import SumTree


class PrioritizedReplay:
    """Owns the storage and the sum-tree. It has no lock: `RateLimitedReplay` guards it."""

    def __init__(
        self, layout: Layout, settings: ReplaySettings, seed: int, batches: int = 1
    ) -> None:
        """Each sample holds that many independent `batches`, one after another."""
        best, self._batches = int(settings.best_share * settings.batch_size), batches
        self.layout, self.settings = layout, settings
        self.slots = ceil(settings.capacity / layout.segment_steps)
        self._leaves = self.slots * layout.segment
        self._storage = Storage(layout, self.slots, settings.compress)
        self._tree = SumTree(self._leaves)
        self._best = BestRewards(layout, self._leaves, best) if best else None
        self.set_batch_size(settings.batch_size)
        self.rng = np.random.default_rng(seed)
        self._transitions = np.zeros(self.slots, np.int64)
        self._recency = np.ones(self.slots)
        """What each slot's leaves are multiplied by in the tree."""
        self._segments_added = 0
        self.earlier = 0
        """The segments that were evicted before a resume. They count for recency."""
        self.size = 0
        self.default_priority = 1.0
        """For windows that come without one: the latest batch's largest, so outliers fade."""

    @property
    def nbytes(self) -> int:
        return self._storage.nbytes + self._tree.nbytes

    @property
    def nbytes_when_full(self) -> int:
        """Judged by the segments so far."""
        filled = max(1, len(self.held))
        return self._storage.nbytes * self.slots // filled + self._tree.nbytes

    @property
    def held(self) -> range:
        """The serial numbers of the segments that are stored."""
        return range(max(0, self._segments_added - self.slots), self._segments_added)

    def set_batch_size(self, size: int) -> None:
        """It is below the setting where batches are completed from elsewhere."""
        best = int(self.settings.best_share * size)
        self._strata = np.tile(np.arange(size - best), (self._batches, 1))
        if self._best:
            self._best.count = best

    def add(self, rows: Arrays, windows: Arrays) -> int:
        """Store checked segments over the oldest. Returns the number of new transitions."""
        learnable = self.layout.learnable(rows["last"])
        leaves = learnable * self._leaf_value(windows.get("priority", self.default_priority))
        useful = np.asarray(learnable.any(axis=1))  # the others could evict all that can be drawn
        if self.settings.stored_share < 1:
            useful &= self.rng.random(len(leaves)) < self.settings.stored_share
        if useful.all():
            return self.put(rows, windows, leaves)
        rows, windows = rows_where(rows, useful), rows_where(windows, useful)
        return self.put(rows, windows, leaves[useful]) if useful.any() else 0

    def put(self, rows: Arrays, windows: Arrays, leaves: Array) -> int:
        """As `add`, with the values [segments, windows] of their leaves."""
        slots = (self._segments_added + np.arange(len(leaves))) % self.slots
        self._storage.write(slots, rows, windows)
        places = slots[:, None] * self.layout.segment + np.arange(self.layout.segment)
        self._recency[slots] = (
            self.earlier + self._segments_added + np.arange(len(leaves)) + 1.0
        ) ** self.settings.recency
        self._tree.set(places.ravel(), (leaves * self._recency[slots, None]).ravel())
        if self._best:
            self._best.add(places, rows, leaves > 0)
        transitions = self.layout.transitions(rows["last"])
        self.size += int(transitions.sum() - self._transitions[slots].sum())
        self._transitions[slots] = transitions
        self._segments_added += len(slots)
        return int(transitions.sum())

    def leaves(self) -> Array:
        """A copy [segments, windows] for those that are held, oldest first, as `put` takes them."""
        count = len(self.held)
        by_slot = self._tree.leaves[: count * self.layout.segment].reshape(-1, self.layout.segment)
        return np.roll(by_slot / self._recency[:count, None], -self.held.start, axis=0)

    def copy_segments(self, serials: range) -> SegmentCopy:
        return self._storage.copy(np.array(serials) % self.slots)

    def sample(self, updates: int) -> Sample:
        """One window from each of `batch_size` equal shares of the total priority.

        A window's weight is (size * P)^-beta, over the largest in the batch. It does not undo a
        preference for recent windows, and those that are drawn for their reward weigh 1: to favour
        them is the point.
        """
        settings, offsets = self.settings, self.rng.random(self._strata.shape)
        masses = (self._strata + offsets) * (self._tree.total / self._strata.shape[1])
        leaves = self._tree.find(masses.ravel())
        values = self._tree.leaves.take(leaves)
        if settings.recency:
            values /= self._recency.take(leaves // self.layout.segment)
        progress = min(1.0, updates / settings.beta_updates) if settings.beta_updates else 0.0
        beta = settings.beta + (1 - settings.beta) * progress
        weights = (values.min() / values) ** beta
        if self._best:
            best = self._best.draw(len(masses), self.rng)
            leaves = np.hstack([leaves.reshape(masses.shape), best]).ravel()
            weights = np.hstack([weights.reshape(masses.shape), np.ones(best.shape)]).ravel()
        keys = self._oldest_key + (leaves - self._oldest_key) % self._leaves
        rows, windows, blocks = self._storage.read(*np.divmod(leaves, self.layout.segment))
        return Sample(keys, rows, windows, weights.astype(np.float32), blocks)

    def update_priorities(self, keys: Array, priorities: Array) -> int:
        """Skips windows that are gone. Returns how many priorities were refused as unsound."""
        sound = (priorities >= 0) & (priorities < np.inf)
        wanted = sound & (keys >= self._oldest_key)
        if not wanted.all():
            keys, priorities = keys[wanted], priorities[wanted]
        if len(keys):
            leaves, values = keys % self._leaves, self._leaf_value(priorities)
            if self.settings.recency:
                values *= self._recency.take(leaves // self.layout.segment)
            self._tree.set(leaves, values)
            self.default_priority = float(priorities.max())
        return len(sound) - int(np.count_nonzero(sound))

    @property
    def _oldest_key(self) -> int:
        return self.held.start * self.layout.segment

    def _leaf_value(self, priority: Array | float) -> Array:
        shifted: Array = np.add(priority, self.settings.priority_offset, dtype=np.float64)
        return shifted**self.settings.alpha
