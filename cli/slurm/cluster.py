"""What the jobs of one run share: their names, their files, and Slurm's commands."""

import hashlib
import os
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from apex_mesh.common.base.errors import ConfigError, RunError
from apex_mesh.common.base.tables import Tables

Role = Literal["learner", "actor"]
MEDDLING = (
    *("SQUEUE_", "SCANCEL_", "SLURM_ARRAY_", "SLURM_JOB_GPUS", "SLURM_GPUS_ON_NODE"),
    *("SBATCH_ARRAY_INX", "SBATCH_EXPORT", "SBATCH_NO_REQUEUE", "SBATCH_WAIT"),
)
"""Variables that would hide our jobs, undo how they work, or pass for their own."""


def slurm(*command: str) -> str:
    kept = {name: value for name, value in os.environ.items() if not name.startswith(MEDDLING)}
    try:
        done = subprocess.run(
            command, env=kept, capture_output=True, text=True, stdin=subprocess.DEVNULL
        )
    except FileNotFoundError:
        raise ConfigError(f"{command[0]} is not on the PATH. Run this on a login node.") from None
    if done.returncode:
        raise RunError(f"{command[0]} failed: {done.stderr.strip()}")
    return done.stdout.strip()


def own_id(variables: Mapping[str, str]) -> str:
    """One task of an array has the array's own id as its plain one, which would name them all."""
    if array := variables.get("SLURM_ARRAY_JOB_ID"):
        return f"{array}_{variables['SLURM_ARRAY_TASK_ID']}"
    return variables["SLURM_JOB_ID"]


def device_option(settings: Tables, variables: Mapping[str, str]) -> list[str]:
    """A job that holds a GPU fails if it cannot use that."""
    holds_one = variables.get("SLURM_JOB_GPUS") or variables.get("SLURM_GPUS_ON_NODE")
    return ["--device=cuda"] if holds_one and "device" not in settings.get("run", {}) else []


@dataclass(frozen=True)
class Jobs:
    """Those of the run in one folder, which all nodes can reach."""

    run_dir: Path

    @property
    def folder(self) -> Path:
        return self.run_dir / "slurm"

    @property
    def settings(self) -> Path:
        return self.folder / "settings.toml"

    @property
    def address(self) -> Path:
        """It holds the options of `apex-actor` that lead to the present learner."""
        return self.folder / "address.json"

    def name(self, role: Role) -> str:
        return f"apex-{role}-{hashlib.sha256(bytes(self.run_dir)).hexdigest()[:8]}"

    def queued(self, role: Role) -> list[str]:
        """The ids of those that run or wait."""
        return slurm(
            "squeue", "--all", "--me", "--noheader", "--format=%F", f"--name={self.name(role)}"
        ).split()

    def cancel(self, role: Role) -> None:
        slurm("scancel", "--me", f"--name={self.name(role)}")
