"""Records what it takes to repeat a run: its command, seeds, versions, and the user's commit."""

import json
import os
import platform
import re
import subprocess
import sys
from contextlib import suppress
from datetime import UTC, datetime
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path

from apex_mesh.common.base.credentials import masked, scrubbed
from apex_mesh.common.base.modules import is_fmu, modules_named, search_working_directory
from apex_mesh.common.base.options import COMMAND_VARIABLE
from apex_mesh.common.base.tables import Tables, flatten
from apex_mesh.common.runs.folder import write_atomically
from apex_mesh.common.runs.records import Commit, Start
from apex_mesh.learner.job import Job

GIT_SECONDS = 5
_REDIS_URL = re.compile(r"(rediss?|unix)://.*")


def record_start(job: Job, before: Tables) -> None:
    """Add a line to provenance.jsonl. `before` are the settings of a run that is being resumed."""
    old, new = (flatten(masked(tables)) for tables in (before, job.config.to_tables()))
    config, path = job.config, job.folder.provenance
    command = json.loads(os.environ.get(COMMAND_VARIABLE, "null")) or sys.orig_argv
    packages = (distribution.metadata for distribution in distributions())
    start = Start(
        time=datetime.now(UTC).isoformat(timespec="seconds"),
        command=[scrubbed(_REDIS_URL.sub(r"\1://...", word), job.asked) for word in command],
        directory=str(Path.cwd()),
        settings=masked(job.asked),
        replaced={key: value for key, value in old.items() if new.get(key) != value},
        measured=job.measured,
        seeds={"run": config.run.seed, "evaluation": config.evaluation.seed},
        git=_commit_of(_home_of(modules_named(config.to_tables()))),
        code=job.code,
        python=platform.python_version(),
        platform=platform.platform(),
        versions=dict(sorted((str(m["Name"]), str(m["Version"])) for m in packages)),
    )
    earlier = path.read_bytes() if before and path.exists() else b""
    write_atomically(path, earlier + json.dumps(start.model_dump(mode="json")).encode() + b"\n")


def _home_of(modules: list[str]) -> Path:
    """The folder of the first that is no installed package, or else the working directory."""
    for module in modules:
        if is_fmu(module):
            return Path(module).absolute().parent
        search_working_directory()
        origin = (spec := find_spec(module.partition(".")[0])) and spec.origin
        if origin and "site-packages" not in Path(origin).parts:
            return Path(origin).parent
    return Path.cwd()


def _commit_of(folder: Path) -> Commit | None:
    def git(*words: str) -> bytes:
        command = "git", "--no-optional-locks", "-C", str(folder), *words
        return subprocess.check_output(command, stderr=subprocess.DEVNULL, timeout=GIT_SECONDS)

    with suppress(OSError, subprocess.SubprocessError):  # there is no git, or no repository
        commit, changes = git("rev-parse", "HEAD"), git("status", "--porcelain", "-uno")
        return Commit(commit=commit.decode().strip(), modified=bool(changes))
    return None
