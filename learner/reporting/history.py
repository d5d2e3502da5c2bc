"""A run's past: whole in metrics.jsonl and TensorBoard, and thinned for live plots."""

from contextlib import suppress
from typing import Any

import numpy as np
from pydantic import ValidationError

from apex_mesh.common.protocol.messages import History
from apex_mesh.common.protocol.status import Counters, Status
from apex_mesh.common.protocol.wire import Arrays
from apex_mesh.common.runs.folder import write_atomically, writing
from apex_mesh.learner.job import Job

MOST_POINTS = 400
MOST_ACTORS = 16


class Curves:
    """ReplayStats at even intervals over the whole run. When it is full, the interval doubles."""

    def __init__(self) -> None:
        self._points: list[dict[str, float]] = []
        self._interval = 0.25

    def add(self, status: Status) -> None:
        points = self._points
        # The last point is always the newest, and stays only once it is an interval from the rest.
        if len(points) > 1 and _seconds(points[-1]) - _seconds(points[-2]) < self._interval:
            points.pop()
        if len(points) == MOST_POINTS:
            del points[1::2]
            self._interval = _seconds(points[-1]) / len(points)
        returns = {
            f"actor/{actor.actor}": actor.mean_return for actor in status.fleet[:MOST_ACTORS]
        }
        points.append(status.figures() | {k: v for k, v in returns.items() if v is not None})

    def series(self) -> Arrays:
        """NaN stands for a figure that did not exist at a point."""
        newest_first = dict.fromkeys(name for point in reversed(self._points) for name in point)
        gone = [name for name in newest_first if name.startswith("actor/")][MOST_ACTORS:]
        return {
            name: np.array([point.get(name, np.nan) for point in self._points])
            for name in newest_first
            if name not in gone
        }


def _seconds(point: dict[str, float]) -> float:
    return point["train_seconds"]


class MetricsLog:
    """Owns metrics.jsonl, the TensorBoard files and the curves. The reporter calls it."""

    def __init__(self, job: Job) -> None:
        self._job, self._path = job, job.folder.metrics
        self._curves = Curves()
        self._board: Any = None
        self._next_row = 0.0

    def open(self, resumed_from: Counters) -> None:
        """Take up the rows so far, but for those about progress that no checkpoint holds."""
        kept = []
        for line in self._path.read_bytes().splitlines() if self._path.exists() else []:
            with suppress(ValidationError):  # a row that a kill cut short
                row = Status.model_validate_json(line)
                if 0 < row.train_seconds <= resumed_from.train_seconds:
                    kept.append(line + b"\n")
                    self._curves.add(row)
        write_atomically(self._path, b"".join(kept))
        if self._job.config.learner.tensorboard:
            from torch.utils.tensorboard import SummaryWriter

            purge_step = resumed_from.env_steps + 1
            self._board = SummaryWriter(self._job.folder.tensorboard, purge_step=purge_step)

    def add(self, status: Status, notable: bool) -> None:
        self._curves.add(status)
        if not (notable or status.train_seconds > self._next_row):
            return
        # Rows thin out as a run ages, so a week of training leaves megabytes.
        self._next_row = status.train_seconds + min(status.train_seconds / 100, 30.0)
        with writing(self._path), self._path.open("a", encoding="utf-8") as file:
            print(status.model_dump_json(exclude={"fleet"}), file=file)
        if self._board:
            for name, value in status.figures().items():
                self._board.add_scalar(name, value, status.env_steps)

    def history(self) -> History:
        config = self._job.config
        return History(env=config.env.id, agent=config.agent.name, series=self._curves.series())

    def close(self) -> None:
        if self._board:
            self._board.close()
