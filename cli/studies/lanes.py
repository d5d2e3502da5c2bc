"""Runs several `apex train` side by side, each on cores of its own."""

import os
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

from apex_mesh.cli.children import Child, error_in, python_module, without_options
from apex_mesh.cli.launcher import SAVE_SECONDS
from apex_mesh.common.base.machine import cores
from apex_mesh.common.base.options import with_own_command
from apex_mesh.common.base.platforms import own_cores
from apex_mesh.common.base.process import Stop, Stopped, ending
from apex_mesh.common.base.tables import Tables, write_toml
from apex_mesh.common.runs.folder import RunFolder, writing
from apex_mesh.common.runs.records import read_summary
from apex_mesh.common.runs.validation import parse_identity
from apex_mesh.learner.configuration import survey
from apex_mesh.learner.options import Request

CORES_EACH, USUAL_MOST = 2, 8
"""A learner and an actor keep two cores busy. Many learners would crowd memory, or one GPU."""


def usual_lanes(request: Request) -> int:
    """A limit on the env's copies is one for the whole machine, so the runs then go one by one."""
    run = parse_identity(request.tables()).run
    each = max(CORES_EACH, 1 + (run.actors or 0))
    lanes = 1 if run.envs else min(max(1, cores() // each), USUAL_MOST)
    return 1 if lanes > 1 and survey(request, "study", resume=False).findings.crowding else lanes


class Training:
    """Owns one `apex train` and its log. The main thread calls it."""

    def __init__(self, settings: Tables, folder: RunFolder) -> None:
        self.folder, self._errors, self._files = folder, list[str](), ExitStack()
        config = Path(self._files.enter_context(tempfile.TemporaryDirectory()), "config.toml")
        write_toml(config, settings)
        with writing(folder.output):
            folder.path.mkdir(parents=True, exist_ok=True)
            self._log = self._files.enter_context(folder.output.open("a", 1, encoding="utf-8"))
        command = python_module("apex_mesh.cli", "train", f"--config={config}")
        environment = with_own_command(without_options(os.environ))
        self.child = Child(
            [*command, f"--run-dir={folder.path}"], self._note, environment, 2 * SAVE_SECONDS + 10
        )

    @property
    def failure(self) -> str | None:
        """Once it has ended: why, unless it has finished."""
        summary = read_summary(self.folder.summary)
        if not self.child.exit_status and summary and summary.state == "finished":
            return None
        return self._errors[0] if self._errors else f"It {ending(self.child.exit_status or 0)}."

    def close(self) -> None:
        self.child.stop()
        self._files.close()

    def _note(self, line: str) -> None:
        self._errors += filter(None, [error_in(line)])
        with suppress(OSError, ValueError):  # the run reports a full disk by itself
            print(line, file=self._log)


class Lanes:
    """Owns the trainings under way. The main thread calls it."""

    def __init__(self, count: int, stop: Stop) -> None:
        self._stop, self._lanes = stop, list[Training | None]([None] * count)

    @property
    def running(self) -> list[Training]:
        return [training for training in self._lanes if training]

    @property
    def has_room(self) -> bool:
        return None in self._lanes

    def start(self, settings: Tables, folder: RunFolder) -> None:
        while folder.has_a_learner:  # that of a study that was killed may still be saving
            self._pause()
        lane, count = self._lanes.index(None), len(self._lanes)
        self._lanes[lane] = training = Training(settings, folder)
        if len(own := own_cores()) >= count:
            training.child.confine(own[lane::count])

    def ended(self) -> list[Training]:
        """After a short pause. Raises `Stopped` once the study is to stop."""
        self._pause()
        ended = [training for training in self.running if training.child.exit_status is not None]
        for training in ended:
            training.close()
            self._lanes[self._lanes.index(training)] = None
        return ended

    def close(self) -> None:
        for training in self.running:  # all at once, before any is waited for
            training.child.ask_to_stop()
        for training in self.running:
            training.close()

    def _pause(self) -> None:
        self._stop.sleep(0.1)
        if self._stop.requested:
            raise Stopped
