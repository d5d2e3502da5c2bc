"""Stands in for the replay where actors send gradients: each message is learned from once."""

import threading
from collections import deque

import numpy as np

from apex_mesh.common.protocol.messages import Experience
from apex_mesh.common.protocol.wire import Array
from apex_mesh.replay.store import ReplayStats, Sample

MOST_MESSAGES = 2
"""The rest wait in Redis, where actors see them and pause."""


class GradientQueue:
    """Owns the gradients not yet applied. The replay thread adds, and the batch loader takes."""

    def __init__(self, max_lag: int) -> None:
        self._max_lag = max_lag
        self.stale_messages = self.rejected_priorities = 0
        self._messages: deque[Experience] = deque()
        self._changed = threading.Condition()

    def wait_for_room(self, seconds: float) -> int:
        with self._changed:
            return self._changed.wait_for(lambda: MOST_MESSAGES - len(self._messages), seconds)

    def add(self, message: Experience) -> None:
        with self._changed:
            self._messages.append(message)
            self._changed.notify_all()

    def can_sample(self) -> bool:
        return bool(self._messages)

    def sample(self, updates: int, seconds: float) -> Sample | None:
        with self._changed:
            if not self._changed.wait_for(self.can_sample, seconds):
                return None
            message = self._messages.popleft()
            self._changed.notify_all()
            # After a resume, the weights that an actor holds may come from a lost future.
            if not 0 <= updates - message.updates <= self._max_lag:
                self.stale_messages += 1
                return None
        return Sample(np.empty(0), {}, message.gradients, np.ones(1, np.float32))

    def update_priorities(self, keys: Array, priorities: Array) -> None:
        """Gradients have none."""

    def stats(self) -> ReplayStats:
        return ReplayStats()
