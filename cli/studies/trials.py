"""What a sweep has tried, as sweep.json holds it."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ValidationError

from apex_mesh.cli.studies.space import Space
from apex_mesh.common.base.credentials import masked
from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.base.settings import StopSettings
from apex_mesh.common.base.tables import flatten
from apex_mesh.common.protocol.status import Status
from apex_mesh.common.runs.folder import write_atomically

Merit = tuple[float, float]
"""The share of its limit that a run had left at its target, and then its score."""
CHECKS = 10
"""How often in its budget a trial is compared with the others."""


def spent(status: Status, stop: StopSettings) -> float:
    """The share that a run has used of its nearest limit."""
    return max(
        used / limit
        for used, limit in (
            (status.train_seconds, stop.max_seconds),
            (status.env_steps, stop.max_steps),
            (status.episodes, stop.max_episodes),
            (status.updates, stop.max_updates),
        )
        if limit
    )


def merit(status: Status, stop: StopSettings) -> Merit | None:
    if (score := status.merit()) is None:
        return None
    return max(0.0, 1 - spent(status, stop)) * status.reached_target, score


class Trial(BaseModel):
    """One run of a sweep."""

    number: int
    values: dict[str, Any]
    state: Literal["running", "finished", "pruned", "failed"] = "running"
    curve: dict[int, float] = {}
    """The saved policy's score, by the number of the check."""
    merit: Merit | None = None
    feasible: bool = True
    """Whether its policy meets the constraints."""
    error: str | None = None

    @property
    def name(self) -> str:
        return f"trial-{self.number:03}"


class Record(BaseModel):
    """It is written whole after each change, so a kill loses nothing."""

    format: Literal[1] = 1
    settings: dict[str, Any]
    space: Space
    trials: list[Trial] = []

    def resumed_from(self, path: Path) -> Self:
        if not path.exists():
            return self
        try:
            saved = self.model_validate_json(path.read_bytes())
        except (OSError, ValidationError):
            raise ConfigError(f"{path} is damaged, or is not the record of a sweep.") from None
        before, now = (
            flatten(masked(r.model_dump(mode="json", exclude={"trials"}))) for r in (saved, self)
        )
        if changed := [key for key in before | now if before.get(key) != now.get(key)]:
            raise ConfigError(
                f"{path.parent} holds a different sweep: its {changed[0]} is "
                f"{before.get(changed[0])!r}, not {now.get(changed[0])!r}. Give another --run-dir."
            )
        return saved.model_copy(update={"settings": self.settings})

    def save(self, path: Path) -> None:
        shown = self.model_copy(update={"settings": masked(self.settings)})
        write_atomically(path, shown.model_dump_json(indent=2).encode())

    def ranked(self) -> list[Trial]:
        """Those with a final score, the best last."""
        return sorted(
            (t for t in self.trials if t.merit), key=lambda t: (t.feasible, t.merit or ())
        )
