"""Episodes that are kept for the whole run, and fill a share of each batch (Ball et al. 2023)."""

from math import ceil

import numpy as np

from apex_mesh.common.base.settings import ReplaySettings
from apex_mesh.common.protocol.layout import Layout
from apex_mesh.common.protocol.wire import Array, Arrays
from apex_mesh.replay.prioritized import PrioritizedReplay
from apex_mesh.replay.store import Sample

CHUNK_BYTES = 2**24


class DemonstrationReplay:
    """Owns a replay that is drawn from uniformly, and never changes."""

    def __init__(
        self, layout: Layout, settings: ReplaySettings, seed: int, batches: int, rows: Arrays
    ) -> None:
        """`rows` are episodes end to end."""
        self._batches, steps = batches, layout.segment_steps
        self.batch_size = max(1, int(settings.demonstration_share * settings.batch_size))
        starts = np.arange(ceil(len(rows["last"]) / steps)) * steps - layout.window.lead
        own = ReplaySettings(
            capacity=len(starts) * steps,
            warmup=1,
            batch_size=self.batch_size,
            alpha=0,
            compress=settings.compress,
        )
        self.memory = PrioritizedReplay(layout, own, seed, batches)
        chunks = min(len(starts), ceil(len(starts) * layout.segment_bytes / CHUNK_BYTES))
        for chunk in np.array_split(starts, chunks):
            windows = {n: c.zeros(len(chunk), layout.segment) for n, c in layout.windows.items()}
            self.memory.add(_segments(rows, chunk, layout.segment_rows), windows)

    def complete(self, own: Sample) -> Sample:
        """A replay's sample, with these in each batch. Their keys take no priorities."""
        shown = self.memory.sample(0)

        def mixed(first: Array, second: Array) -> Array:
            halves = (part.reshape(self._batches, -1, *part.shape[1:]) for part in (first, second))
            return np.concatenate(list(halves), axis=1).reshape(-1, *first.shape[1:])

        return Sample(
            keys=mixed(own.keys, np.full_like(shown.keys, -1)),
            rows={name: mixed(part, shown.rows[name]) for name, part in own.rows.items()},
            windows={name: mixed(part, shown.windows[name]) for name, part in own.windows.items()},
            weights=mixed(own.weights, np.full_like(shown.weights, own.weights.mean())),
            blocks=own.blocks,
        )


def _segments(rows: Arrays, starts: Array, length: int) -> Arrays:
    """Beyond either end stands the final row, which starts no transition."""
    places = starts[:, None] + np.arange(length)
    places = places.clip(-1, len(rows["last"]) - 1)
    return {name: column[places] for name, column in rows.items()}
