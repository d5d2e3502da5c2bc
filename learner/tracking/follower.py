"""Sends what is new in a run folder to a tracker, and remembers how far it has got."""

import logging
from contextlib import suppress

from pydantic import BaseModel, ValidationError

from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.base.process import Timer
from apex_mesh.common.base.tables import flatten, read_toml
from apex_mesh.common.runs.folder import RunFolder, write_atomically
from apex_mesh.common.runs.records import read_history, read_summary
from apex_mesh.learner.tracking.trackers import TRACKERS, Tracker

log = logging.getLogger(__name__)
COMPLAINT_SECONDS = 600


class Progress(BaseModel):
    """As tracking.json holds it."""

    tracker: str
    id: str | None = None
    train_seconds: float = -1.0
    """Of the last row that was sent."""
    closed: bool = False


class Follower:
    """Owns the tracker and tracking.json. One thread calls it."""

    def __init__(self, folder: RunFolder, name: str) -> None:
        self._folder = folder
        self._tracker: Tracker | None = None
        self._progress = read_progress(folder, name)
        self._described, self._complaints = False, Timer(COMPLAINT_SECONDS, due_now=True)

    def step(self, is_last: bool = False) -> bool:
        """Returns whether all has been sent. What has not is sent by a later call."""
        try:
            self._send(is_last)
        except Exception as error:
            if self._complaints.due():
                lead = f"Cannot reach {self._progress.tracker}: "
                log.warning("%s%.300s", lead * (not isinstance(error, ConfigError)), error)
            return False
        return True

    def _send(self, is_last: bool) -> None:
        folder, progress, tracker = self._folder, self._progress, self._connected()
        for row in read_history(folder):
            if row.train_seconds > progress.train_seconds and row.state == "running":
                tracker.log(row)
                self._note(train_seconds=row.train_seconds)
        if is_last:
            if last := read_summary(folder.summary):
                tracker.log(last)
            files = folder.config, folder.summary, folder.best, folder.final
            tracker.close(last, [file for file in files if file.exists()])
            self._note(closed=True)

    def _connected(self) -> Tracker:
        if self._tracker is None:
            self._note(closed=False)
            self._tracker = TRACKERS[self._progress.tracker](self._progress.id, self._folder.path)
            self._note(id=self._tracker.id)
        if not self._described:
            self._tracker.describe(flatten(read_toml(self._folder.config)))
            self._described = True
        return self._tracker

    def _note(self, **changes: object) -> None:
        for name, value in changes.items():
            setattr(self._progress, name, value)
        write_atomically(self._folder.tracking, self._progress.model_dump_json().encode(), False)


def read_progress(folder: RunFolder, name: str) -> Progress:
    with suppress(OSError, ValidationError):
        if (saved := Progress.model_validate_json(folder.tracking.read_bytes())).tracker == name:
            return saved
    return Progress(tracker=name)
