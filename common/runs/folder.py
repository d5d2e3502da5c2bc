"""A run folder's files, and how they are written and read."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from apex_mesh.common.base.errors import ConfigError, RunError
from apex_mesh.common.protocol.messages import ArrayFields
from apex_mesh.common.protocol.status import ScoreSource
from apex_mesh.common.protocol.wire import BadMessage, Message

MessageT = TypeVar("MessageT", bound=Message)
MAX_FILE_BYTES = 16 * 2**30


class SavedPolicy(Message):
    """All that `load_policy` needs."""

    config: dict[str, Any]
    task: dict[str, Any]
    updates: int
    mean_return: float | None
    """None while no episode has ended."""
    score_source: ScoreSource = "evaluation"
    state_dict: ArrayFields


@dataclass(frozen=True)
class RunFolder:
    """The paths of a run's files."""

    path: Path

    @property
    def config(self) -> Path:
        return self.path / "config.toml"

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.jsonl"

    @property
    def summary(self) -> Path:
        return self.path / "summary.json"

    @property
    def tensorboard(self) -> Path:
        return self.path / "tensorboard"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def replay(self) -> Path:
        return self.checkpoints / "replay"

    @property
    def best(self) -> Path:
        return self.checkpoints / "best.policy"

    @property
    def in_use(self) -> bool:
        return bool(self.checkpoint_paths()) or self.best.exists()

    def checkpoint_paths(self) -> list[Path]:
        """Oldest first."""
        return sorted(self.checkpoints.glob("[0-9]" * 8 + ".checkpoint"))

    def best_policy(self) -> SavedPolicy:
        if not self.best.is_file():
            raise ConfigError(f"{self.path} holds no saved policy: there is no {self.best}.")
        return read_file(SavedPolicy, self.best)


def read_file(kind: type[MessageT], path: Path) -> MessageT:
    try:
        return kind.decode(path.read_bytes(), MAX_FILE_BYTES)
    except (OSError, BadMessage) as error:
        raise RunError(f"Cannot read {path}: {error}.") from None


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RunError(f"Cannot write {path}: {error.strerror}.") from None


def write_atomically(path: Path, content: bytes) -> None:
    """Whenever this fails or is killed, `path` holds the old content or the new, whole."""
    draft = path.with_name(f".draft{path.suffix}")  # one thread writes each kind of file
    with writing(path):
        path.parent.mkdir(exist_ok=True)
        try:
            with draft.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)  # or a power cut could keep the later deletion of older files alone
        finally:
            os.close(folder)
