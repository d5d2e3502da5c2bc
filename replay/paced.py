"""The replay as two threads share it: each waits until the limiter lets it go on."""

import threading

from apex_mesh.common.config import ReplaySettings
from apex_mesh.common.layout import Layout
from apex_mesh.common.wire import Array, Arrays
from apex_mesh.replay.limiter import RateLimiter
from apex_mesh.replay.prioritized import PrioritizedReplay, Sample


class PacedReplay:
    def __init__(
        self, layout: Layout, settings: ReplaySettings, seed: int, batches: int = 1
    ) -> None:
        self.memory = PrioritizedReplay(layout, settings, seed, batches)
        self.limiter = RateLimiter(
            ratio=settings.samples_per_insert,
            warmup=settings.warmup,
            batch=settings.batch_size * layout.window.steps,
            message=layout.envs * layout.segment_steps,
        )
        self._changed = threading.Condition()

    def wait_for_room(self, seconds: float) -> int:
        """How many messages may come in now."""
        with self._changed:
            return self._changed.wait_for(self.limiter.messages_wanted, seconds)

    def add(self, rows: Arrays, windows: Arrays) -> int:
        with self._changed:
            transitions = self.memory.add(rows, windows)
            self.limiter.inserted += transitions
            self._changed.notify_all()
        return transitions

    def sample(self, updates: int, seconds: float) -> Sample | None:
        """A batch, if one is earned within `seconds`."""
        with self._changed:
            if not self._changed.wait_for(self.limiter.can_sample, seconds):
                return None
            self.limiter.spend_batch()
            if self.limiter.messages_wanted():
                self._changed.notify_all()
            return self.memory.sample(updates)

    def update_priorities(self, keys: Array, priorities: Array) -> int:
        with self._changed:
            return self.memory.update_priorities(keys, priorities)
