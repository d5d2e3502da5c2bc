"""A replay's snapshot on disk, which grows and shrinks with the ring.

A stored segment never changes, so each is written once, to a file with its neighbours. The index
names those files and holds all that does change. It is replaced last, so a save that is cut short
leaves the snapshot before it whole.
"""

import json
import logging
import secrets
from collections.abc import Collection
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import BaseModel, Field

from apex_mesh.common.base.errors import RunError
from apex_mesh.common.protocol.layout import Column, Layout
from apex_mesh.common.protocol.messages import ArrayFields
from apex_mesh.common.protocol.wire import Array, BadMessage, Message
from apex_mesh.common.runs.folder import read_file, write_atomically
from apex_mesh.replay.rate_limited import RateLimitedReplay

log = logging.getLogger(__name__)
FILE_BYTES = 2**23
"""Before compression. It bounds the memory and the pauses of saving and loading."""


class Segments(Message):
    """One file of a snapshot."""

    rows: ArrayFields
    windows: ArrayFields


class Entry(BaseModel, arbitrary_types_allowed=True):
    """A file, as the index names it."""

    file: Annotated[str, Field(pattern=r"^\w+\.segments$")]
    leaves: np.ndarray
    """[segments, windows], for the file's last segments. Those before them were evicted."""


class Index(Message):
    """All of a snapshot that changes from one save to the next."""

    layout: Layout
    alpha: float
    default_priority: float
    random: str
    first: int = 0
    """The serial number of the oldest segment, on which its recency depends."""
    entries: list[Entry]


def _of_one_env(layout: Layout) -> Layout:
    return layout.model_copy(update={"envs": 1})


class ReplaySnapshot:
    """Owns the snapshot's folder. The saver's thread calls `save`, and `load` comes before any
    thread starts.
    """

    def __init__(self, replay: RateLimitedReplay, folder: Path) -> None:
        self._replay = replay
        self._folder, self._index = folder, folder / "index"
        self._files: dict[str, range] = {}
        """The serial numbers of each file's segments, oldest first."""

    def save(self) -> None:
        """Other threads may add and sample meanwhile."""
        memory = self._replay.memory
        with self._replay.lock:
            held, leaves = memory.held, memory.leaves()
            priority, random = memory.default_priority, memory.rng.bit_generator.state
        self._files = {name: span for name, span in self._files.items() if span.stop > held.start}
        self._write_segments(until=held.stop)
        entries = [
            Entry(
                file=name, leaves=leaves[max(0, span.start - held.start) : span.stop - held.start]
            )
            for name, span in self._files.items()
        ]
        index = Index(
            layout=_of_one_env(memory.layout),
            alpha=memory.settings.alpha,
            default_priority=priority,
            random=json.dumps(random),
            first=memory.earlier + held.start,
            entries=entries,
        )
        write_atomically(self._index, index.encode())
        self._keep_only(self._files)

    def _keep_only(self, names: Collection[str]) -> None:
        for path in self._folder.glob("*.segments"):
            if path.name not in names:
                path.unlink()

    def _write_segments(self, until: int) -> None:
        memory, per_file = (
            self._replay.memory,
            max(1, FILE_BYTES // self._replay.memory.layout.segment_bytes),
        )
        written = max((span.stop for span in self._files.values()), default=0)
        while True:
            with self._replay.lock:
                start = max(written, memory.held.start)
                if not (span := range(start, min(start + per_file, until))):
                    return
                copied = memory.copy_segments(span)
            name, written = f"{secrets.token_hex(8)}.segments", span.stop
            segments = Segments(rows=copied.whole_rows(), windows=copied.windows)
            write_atomically(self._folder / name, segments.encode())
            self._files[name] = span

    def load(self) -> None:
        """Fill the empty replay with as much as is sound. A run can go on without any of it."""
        memory = self._replay.memory
        if not self._index.exists():
            self._keep_only(())
            return
        try:
            index = read_file(Index, self._index)
        except RunError as error:
            log.warning("%s The replay starts empty.", error)
            return
        self._keep_only({entry.file for entry in index.entries})  # a save was cut short
        if index.layout != _of_one_env(memory.layout):
            log.warning("The saved replay has other windows or segments, so it starts empty.")
            return
        memory.earlier = index.first
        for entry in index.entries:
            try:
                self._load_file(entry.file, self._at_our_alpha(entry.leaves, index.alpha))
            except (RunError, BadMessage) as error:
                log.warning("The replay lacks the steps of %s: %s", entry.file, error)
        memory.default_priority = index.default_priority
        memory.rng.bit_generator.state = json.loads(index.random)
        self._replay.limiter.start_with(memory.size)
        log.info("The replay holds %d steps again.", memory.size)

    def _at_our_alpha(self, leaves: Array, alpha: float) -> Array:
        exponent = self._replay.memory.settings.alpha / alpha if alpha else 1
        return np.where(leaves > 0, leaves**exponent, 0)

    def _load_file(self, name: str, leaves: Array) -> None:
        memory, saved = self._replay.memory, read_file(Segments, self._folder / name)
        count = min(len(leaves), memory.slots)
        rows, windows = ({n: c[-count:] for n, c in part.items()} for _, part in saved)
        memory.layout.model_copy(update={"envs": count}).check(rows, windows, {})
        leaves = leaves[-count:]
        Column(dtype="float64").check("leaves", leaves, len(rows["last"]), memory.layout.segment)
        memory.put(rows, windows, leaves)
        self._files[name] = range(memory.held.stop - count, memory.held.stop)
