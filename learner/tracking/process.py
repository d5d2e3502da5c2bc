"""Starts the tracking process beside the learner, and gives it a little time at the end."""

import logging
import subprocess
import sys
from importlib.util import find_spec

from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.runs.folder import RunFolder
from apex_mesh.learner.tracking.follower import read_progress

log = logging.getLogger(__name__)
PARTING_SECONDS = 30


def require_installed(name: str) -> None:
    """Without importing it, which takes seconds."""
    if not find_spec(name):
        raise ConfigError(f"--track {name} needs {name}. Run: pip install {name}")


class Tracking:
    """Owns the tracking process, if the run has a tracker. The training thread calls it."""

    def __init__(self, folder: RunFolder, name: str | None) -> None:
        self._folder, self._name = folder, name
        self._process: subprocess.Popen[bytes] | None = None

    def start(self, resumed: bool) -> None:
        if not resumed:  # what is there was about steps that no checkpoint holds
            self._folder.tracking.unlink(missing_ok=True)
        if self._name:
            module = sys.executable, "-P", "-m", "apex_mesh.learner.tracking"
            command = *module, self._name, self._folder.path.absolute()
            self._process = subprocess.Popen(command, stdin=subprocess.PIPE)

    def catch_up(self) -> None:
        """For a run that had finished already."""
        if self._name and not read_progress(self._folder, self._name).closed:
            self.start(resumed=True)

    def close(self) -> None:
        if self._process:
            self._process.communicate()
            if self._process.returncode:
                log.warning("%s lacks a part of this run. The same command sends it.", self._name)
