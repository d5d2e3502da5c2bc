"""The two trackers, behind one interface. Any of their calls may raise, and is then repeated."""

import os
import re
import secrets
import time
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.protocol.status import Status

PROJECT = "apex-mesh"


class Tracker(ABC):
    """Owns the connection to one tracked run."""

    id: str

    @abstractmethod
    def __init__(self, earlier_id: str | None, folder: Path) -> None:
        """Take up the earlier run, or else make one."""

    @abstractmethod
    def describe(self, settings: dict[str, Any]) -> None: ...

    @abstractmethod
    def log(self, row: Status) -> None: ...

    @abstractmethod
    def close(self, last: Status | None, files: list[Path]) -> None: ...


class Mlflow(Tracker):
    """It finds its server and its experiment in MLflow's own variables."""

    def __init__(self, earlier_id: str | None, folder: Path) -> None:
        # Its own retries would go on for minutes, in silence.
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        from mlflow import MlflowClient

        self._client = client = MlflowClient()
        if earlier_id is None:
            earlier_id = client.create_run(
                self._experiment(), run_name=_name_of(folder)
            ).info.run_id
        self.id = earlier_id

    def _experiment(self) -> str:
        """As in MLflow itself, a name goes before an id."""
        name, number = (os.environ.get(f"MLFLOW_EXPERIMENT_{own}") for own in ("NAME", "ID"))
        if number and not name:
            found = self._client.get_experiment(number)
        elif not (found := self._client.get_experiment_by_name(name or PROJECT)):
            return str(self._client.create_experiment(name or PROJECT))
        if found.lifecycle_stage == "deleted":
            raise ConfigError(
                f"MLflow's experiment {found.name!r} has been deleted. Restore it, or set "
                "MLFLOW_EXPERIMENT_NAME to another."
            )
        return str(found.experiment_id)

    def describe(self, settings: dict[str, Any]) -> None:
        """MLflow lets no parameter change, so the new value after a resume becomes a tag."""
        from mlflow.entities import Param, RunTag

        known = self._client.get_run(self.id).data.params
        texts = {_plain(key): str(value)[:500] for key, value in settings.items()}
        new = [Param(key, text) for key, text in texts.items() if key not in known]
        changed = [RunTag(key, text) for key, text in texts.items() if known.get(key, text) != text]
        self._client.log_batch(self.id, params=new, tags=changed)
        self._client.update_run(self.id, "RUNNING")

    def log(self, row: Status) -> None:
        from mlflow.entities import Metric

        now, figures = round(1000 * time.time()), row.figures().items()
        metrics = [Metric(_plain(name), value, now, row.env_steps) for name, value in figures]
        self._client.log_batch(self.id, metrics)

    def close(self, last: Status | None, files: list[Path]) -> None:
        for file in files:
            self._client.log_artifact(self.id, str(file), _place_of(file))
        states = {"finished": "FINISHED", "suspended": "KILLED"}
        self._client.set_terminated(self.id, states.get(last.state if last else "", "FAILED"))


class Wandb(Tracker):
    """It finds its account, its project and its mode in W&B's own variables."""

    def __init__(self, earlier_id: str | None, folder: Path) -> None:
        import wandb

        self.id, self._folder = earlier_id or secrets.token_hex(6), folder
        self._run = wandb.init(
            id=self.id,
            resume="allow",
            name=_name_of(folder),
            project=os.environ.get("WANDB_PROJECT", PROJECT),
            dir=os.environ.get("WANDB_DIR", folder),
            settings=wandb.Settings(silent=True, console="off"),
        )
        self._run.define_metric("*", step_metric="env_steps")

    def describe(self, settings: dict[str, Any]) -> None:
        self._run.config.update(settings, allow_val_change=True)

    def log(self, row: Status) -> None:
        self._run.log(row.figures())

    def close(self, last: Status | None, files: list[Path]) -> None:
        for file in files:
            self._run.save(file, base_path=self._folder, policy="now", glob=False)
        self._run.finish(exit_code=int(last is None or last.state in ("failed", "running")))


TRACKERS: dict[str, type[Tracker]] = {"mlflow": Mlflow, "wandb": Wandb}


def _name_of(folder: Path) -> str:
    """With the study's name, for a run in one."""
    parts = folder.resolve().parts
    return "/".join(parts[-2:]).removeprefix("runs/")


def _place_of(file: Path) -> str | None:
    """The files keep their places, so that `load_policy` opens a download."""
    return file.parent.name if file.suffix == ".policy" else None


def _plain(name: str) -> str:
    """MLflow refuses other characters, and names that look like paths. `info` may have any."""
    parts = re.sub(r"[^\w./ -]", "_", name).split("/")
    return "/".join(part if part.strip(".") else "_" for part in parts)
