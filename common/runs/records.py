"""Reads what a run folder says of its run: its status, its past, and how it was started."""

from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.protocol.status import Status
from apex_mesh.common.runs.folder import RunFolder

RowT = TypeVar("RowT", bound=BaseModel)


class Commit(BaseModel):
    """The state of the git repository that holds the user's code."""

    commit: str
    modified: bool
    """Whether tracked files differed from it."""


class Start(BaseModel):
    """One start of a run, as a line of provenance.jsonl."""

    time: str
    command: list[str]
    directory: str
    settings: dict[str, Any]
    """Those that the user gave."""
    replaced: dict[str, Any] = {}
    """The values that settings had until this start changed them."""
    measured: list[str]
    """The names of those that follow from timing the env, and so vary from run to run."""
    seeds: dict[str, int | None]
    git: Commit | None
    code: dict[str, str] = {}
    """A digest of each of the user's modules that the env imports."""
    python: str
    platform: str
    versions: dict[str, str]


def read_history(folder: RunFolder) -> list[Status]:
    return _read_rows(Status, folder.metrics)


def read_starts(folder: RunFolder) -> list[Start]:
    return _read_rows(Start, folder.provenance) if folder.provenance.exists() else []


def read_status(folder: RunFolder) -> Status:
    """The latest, of a live run or an ended one. One whose learner died silently has failed."""
    alive = folder.has_a_learner  # asked first, as a learner writes its summary and then leaves
    status = read_summary(folder.live_status) or read_summary(folder.summary)
    if status is None and folder.metrics.exists():
        status = next(reversed(read_history(folder)), None)
    if status is None:
        reason = "has not reported yet" if alive else "is not a run folder, or has no status"
        raise ConfigError(f"{folder.path} {reason}.")
    if status.state == "running" and not alive:
        return status.model_copy(update={"state": "failed", "actors": 0, "fleet": []})
    return status


def read_summary(path: Path) -> Status | None:
    """None if the file is missing or damaged."""
    try:
        return Status.model_validate_json(path.read_bytes())
    except (OSError, ValidationError):
        return None


def _read_rows(kind: type[RowT], path: Path) -> list[RowT]:
    try:
        # What follows the last line break is a row that a live learner is still writing.
        lines = path.read_bytes().split(b"\n")[:-1]
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
    rows = []
    for number, line in enumerate(lines, start=1):
        try:
            rows.append(kind.model_validate_json(line))
        except ValidationError:
            raise ConfigError(f"Line {number} of {path} is not a row of {path.stem}.") from None
    return rows
