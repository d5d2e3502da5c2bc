"""The replay as two threads share it: each waits until the limiter lets it go on."""

import logging
import threading
from functools import cached_property
from typing import TYPE_CHECKING

from rich.filesize import decimal

from apex_mesh.common.base.settings import ReplaySettings
from apex_mesh.common.protocol.layout import Layout
from apex_mesh.common.protocol.messages import Experience
from apex_mesh.common.protocol.wire import Array, Arrays
from apex_mesh.replay.footprint import is_image, refuse_too_large
from apex_mesh.replay.limiter import RateLimiter
from apex_mesh.replay.store import ReplayStats, Sample

if TYPE_CHECKING:
    from apex_mesh.replay.demonstrations import DemonstrationReplay
    from apex_mesh.replay.prioritized import PrioritizedReplay

log = logging.getLogger(__name__)


class RateLimitedReplay:
    """Owns the replay, its limiter and their lock. The replay thread adds, the batch loader
    samples, and the saver's thread copies.
    """

    def __init__(
        self,
        layout: Layout,
        settings: ReplaySettings,
        seed: int,
        batches: int = 1,
        ratios: tuple[float, float] | None = None,
    ) -> None:
        least, most = ratios or (settings.samples_per_insert, settings.max_samples_per_insert)
        self._arguments = layout, settings, seed, batches
        self.limiter = RateLimiter(
            ratio=least,
            most_ratio=most,
            warmup=settings.warmup,
            batch=settings.batch_size * layout.window.steps,
            message=layout.envs * layout.segment_steps,
        )
        self.lock = threading.Condition()
        self.stale_messages = self.rejected_priorities = 0
        self._size_unknown = is_image(layout.rows["obs"])
        self._demonstrations: DemonstrationReplay | None = None

    @cached_property
    def memory(self) -> "PrioritizedReplay":
        """Built on first use, as numba takes most of a second to load and actors need not wait."""
        from apex_mesh.replay.prioritized import PrioritizedReplay

        return PrioritizedReplay(*self._arguments)

    def add_demonstrations(self, rows: Arrays) -> None:
        """Once, before any sample. They count for all of the warm-up but its last step."""
        from apex_mesh.replay.demonstrations import DemonstrationReplay

        self._demonstrations = shown = DemonstrationReplay(*self._arguments, rows)
        self.memory.set_batch_size(max(1, self.memory.settings.batch_size - shown.batch_size))
        self.limiter.start_with(self.memory.size, shown.memory.size)

    def wait_for_room(self, seconds: float) -> int:
        with self.lock:
            return self.lock.wait_for(self.limiter.messages_wanted, seconds)

    def add(self, message: Experience) -> None:
        with self.lock:
            self.limiter.inserted += self.memory.add(message.rows, message.windows)
            self.lock.notify_all()
        if self._size_unknown and self.limiter.warm:
            self._size_unknown = False
            refuse_too_large(needed := self.memory.nbytes_when_full)
            log.info("With images like these, a full replay takes %s.", decimal(needed))

    def can_sample(self) -> bool:
        return self.limiter.can_sample()

    def sample(self, updates: int, seconds: float) -> Sample | None:
        with self.lock:
            if not self.lock.wait_for(self.limiter.can_sample, seconds):
                return None
            self.limiter.spend_batch()
            if self.limiter.messages_wanted():
                self.lock.notify_all()
            sample = self.memory.sample(updates)
            return self._demonstrations.complete(sample) if self._demonstrations else sample

    def latest_rows(self, steps: int) -> Arrays:
        """A copy of the newest segments, with about that many steps."""
        with self.lock:
            count = 1 + steps // self.memory.layout.segment_steps
            return self.memory.copy_segments(self.memory.held[-count:]).rows

    def update_priorities(self, keys: Array, priorities: Array) -> None:
        with self.lock:
            self.rejected_priorities += self.memory.update_priorities(keys, priorities)

    def stats(self) -> ReplayStats:
        limiter, memory = self.limiter, self.memory
        counts = limiter.sampled, limiter.spare_sampled
        held = [memory, self._demonstrations.memory] if self._demonstrations else [memory]
        size, nbytes = sum(part.size for part in held), sum(part.nbytes for part in held)
        return ReplayStats(limiter.warm, size, nbytes, limiter.achieved, *counts)
