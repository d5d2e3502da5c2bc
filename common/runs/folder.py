"""A run folder's files, and how they are written and read."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args

import tomli_w
from pydantic import AfterValidator, Field

from apex_mesh.common.base.credentials import masked, withheld
from apex_mesh.common.base.errors import ConfigError, RunError, unknown
from apex_mesh.common.base.platforms import IS_UNIX
from apex_mesh.common.base.tables import Tables, merge, read_toml
from apex_mesh.common.protocol.messages import ArrayFields
from apex_mesh.common.protocol.status import ScoreSource
from apex_mesh.common.protocol.wire import Arrays, BadMessage, Message
from apex_mesh.common.runs.locks import is_held

MessageT = TypeVar("MessageT", bound=Message)
MAX_FILE_BYTES = 16 * 2**30
WhichWeights = Literal["best", "final"]


def as_stored(settings: Tables) -> Tables:
    """Settings that a run has stored, without those that were only an older format's defaults."""
    if "keep_after_edit" in settings.get("replay", {}):  # format 3
        return settings
    defaults = [("evaluation", "max_steps", 10_000), ("evaluation", "seed", 10**6)]
    stored = merge(
        {"network": {"pad_images": False}, "env": {"running_statistics": True}}, settings
    )
    if "pad_images" not in settings.get("network", {}):  # format 1, when this only warned
        defaults.append(("actor", "hung_seconds", 120))
    for section, key, value in defaults:
        if stored.get(section, {}).get(key) == value:
            stored[section] = {k: v for k, v in stored[section].items() if k != key}
    return stored


def _without_retired(arrays: Arrays) -> Arrays:
    """Format 2 has the state of a bonus for novelty, which no greedy action depends on."""
    retired = "novelty.news", "novelty_worth"
    return {name: array for name, array in arrays.items() if not name.endswith(retired)}


StoredWeights = Annotated[ArrayFields, AfterValidator(_without_retired)]


class SavedPolicy(Message):
    """All that `load_policy` needs."""

    config: Annotated[dict[str, Any], AfterValidator(as_stored)]
    task: dict[str, Any]
    updates: int
    mean_return: float | None = None
    """None while it has no score."""
    score_source: ScoreSource = "selection"
    interval: list[float] | None = None
    cut_at: int | None = None
    baseline: bool = False
    """Whether the task's baseline is to play alone, since no weights have beaten it."""
    state_dict: StoredWeights
    input_range: ArrayFields = Field(default_factory=dict)
    """Without it, as in formats 1 and 2, no input is out of range."""


@dataclass(frozen=True)
class RunFolder:
    """The paths of a run's files."""

    path: Path

    @property
    def config(self) -> Path:
        return self.path / "config.toml"

    @property
    def secrets(self) -> Path:
        return self.checkpoints / "secrets.toml"

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.jsonl"

    @property
    def summary(self) -> Path:
        return self.path / "summary.json"

    @property
    def live_status(self) -> Path:
        return self.path / ".status.json"

    @property
    def provenance(self) -> Path:
        return self.path / "provenance.jsonl"

    @property
    def output(self) -> Path:
        return self.path / "output.log"

    @property
    def env_log(self) -> Path:
        return self.path / "env.log"

    @property
    def tracking(self) -> Path:
        return self.path / "tracking.json"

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
    def final(self) -> Path:
        return self.checkpoints / "final.policy"

    @property
    def incumbent(self) -> Path:
        return self.checkpoints / "incumbent.policy"

    def demonstrations(self, kind: str) -> Path:
        return self.checkpoints / f"{kind}.demonstrations"

    @property
    def lock(self) -> Path:
        return self.checkpoints / ".lock"

    @property
    def has_a_learner(self) -> bool:
        return is_held(self.lock)

    @property
    def in_use(self) -> bool:
        return bool(self.checkpoint_paths()) or self.best.exists()

    def refuse_others_files(self) -> None:
        """A learner makes its lock before it writes anything."""
        replaced = self.config, self.metrics, self.summary, self.provenance, self.tracking
        if not self.lock.exists() and (found := [path for path in replaced if path.exists()]):
            raise ConfigError(f"A run would replace {found[0]}. Give another --run-dir.")

    def settings(self) -> Tables:
        return self._with_secrets(as_stored(read_toml(self.config)))

    def write_settings(self, settings: Tables) -> None:
        """Secrets get a file of their own."""
        if secrets := withheld(settings, shown := masked(settings)):
            write_tables(self.secrets, secrets)
        else:
            self.secrets.unlink(missing_ok=True)
        write_tables(self.config, shown)

    def checkpoint_paths(self) -> list[Path]:
        """Oldest first."""
        return sorted(self.checkpoints.glob("[0-9]" * 8 + ".checkpoint"))

    def best_policy(self) -> SavedPolicy:
        if not self.best.is_file():
            raise ConfigError(f"{self.path} holds no saved policy: there is no {self.best}.")
        return self._read_policy(self.best)

    def policy(self, weights: WhichWeights) -> SavedPolicy:
        if weights not in get_args(WhichWeights):
            raise unknown("weights", str(weights), get_args(WhichWeights))
        if weights == "final" and self.final.is_file():
            return self._read_policy(self.final)
        best = self.best_policy()
        if weights == "final":
            raise ConfigError(
                f"{self.path} holds no final weights: it has no checkpoint yet, or is from a "
                "release that saved only the best. Train on, with a higher limit, to get them."
            )
        return best

    def _read_policy(self, path: Path) -> SavedPolicy:
        saved = read_file(SavedPolicy, path)
        return saved.model_copy(update={"config": self._with_secrets(saved.config)})

    def _with_secrets(self, settings: Tables) -> Tables:
        is_readable = os.access(self.secrets, os.R_OK)
        return merge(settings, read_toml(self.secrets)) if is_readable else settings


def runs_under(path: Path) -> list[RunFolder]:
    """The folder of a study stands for those of its runs that have reported."""
    found = (
        RunFolder(file.parent)
        for depth in ("*", "*/*")
        for file in path.glob(f"{depth}/metrics.jsonl")
    )
    runs = sorted((run for run in found if run.metrics.stat().st_size), key=lambda run: run.path)
    return runs if runs and not RunFolder(path).metrics.exists() else [RunFolder(path)]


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


def write_tables(path: Path, tables: Tables) -> None:
    """If they hold a secret, only this user can read them."""
    mode = 0o666 if masked(tables) == tables else 0o600
    write_atomically(path, tomli_w.dumps(tables).encode(), mode=mode)


def write_atomically(path: Path, content: bytes, sync: bool = True, mode: int = 0o666) -> None:
    """Whenever this fails or is killed, `path` holds the old content or the new, whole.

    Without `sync` it does not wait for the disk, and that holds except after a power cut.
    """
    draft = path.with_name(f".draft-{path.name}")  # one thread writes each file
    with writing(path):
        path.parent.mkdir(exist_ok=True)
        try:
            draft.touch(mode)
            with draft.open("wb") as file:
                file.write(content)
                if sync:
                    file.flush()
                    os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
        if sync and IS_UNIX:  # or a power cut could keep the later deletion of older files alone
            _sync_folder(path.parent)


def _sync_folder(path: Path) -> None:
    folder = os.open(path, os.O_RDONLY)
    try:
        os.fsync(folder)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some network file systems cannot
            raise
    finally:
        os.close(folder)
