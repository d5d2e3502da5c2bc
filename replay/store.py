"""What lies between the thread that takes messages in and the threads that build batches."""

from typing import NamedTuple, Protocol

from apex_mesh.common.protocol.messages import Experience
from apex_mesh.common.protocol.wire import Array, Arrays


class Sample(NamedTuple):
    """One batch of windows."""

    keys: Array
    """Each window's serial number. Unlike its leaf, it is never used again."""
    rows: Arrays
    windows: Arrays
    """The values that the actor's `prepare` gave."""
    weights: Array
    blocks: Array | None = None
    """For images, `rows["obs"]` holds their places, which are valid while these are held."""


class ReplayStats(NamedTuple):
    """What the status says of the replay."""

    warm: bool = True
    size: int = 0
    nbytes: int = 0
    samples_per_insert: float | None = None
    samples: int = 0
    spare_samples: int = 0
    """Those that were drawn only because the learner would otherwise have waited."""


class Store(Protocol):
    """Any thread may call it. It writes its two totals under its own lock."""

    stale_messages: int
    rejected_priorities: int

    def wait_for_room(self, seconds: float) -> int:
        """How many messages may come in now."""

    def add(self, message: Experience) -> None: ...

    def can_sample(self) -> bool: ...

    def sample(self, updates: int, seconds: float) -> Sample | None:
        """A batch, if there is one within `seconds`."""

    def update_priorities(self, keys: Array, priorities: Array) -> None: ...

    def stats(self) -> ReplayStats: ...
