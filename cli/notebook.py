"""A run's progress in a notebook: one display, which is updated in place."""

import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from click import ClickException
from rich.console import Console

from apex_mesh.cli.progress import progress_display
from apex_mesh.common.base.process import Timer
from apex_mesh.common.base.tables import read_toml
from apex_mesh.common.runs.folder import RunFolder
from apex_mesh.common.runs.records import read_status

WIDTH = 110


class CellProgress:
    """Owns the display. The thread that runs the cell calls it."""

    def __init__(self, display: Any, resolved: Path) -> None:
        self._handle = display({"text/plain": "Starting..."}, raw=True, display_id=True)
        self._resolved, self._redraws = resolved, Timer(0.5)

    def update(self, at_the_end: bool = False) -> None:
        if not (self._redraws.due() or at_the_end):
            return
        console = Console(width=WIDTH, color_system=None, force_jupyter=False, markup=False)
        with console.capture() as text, suppress(ClickException):  # it has no status yet
            status = read_status(RunFolder(Path(read_toml(self._resolved)["folder"])))
            console.print(progress_display(status))
        if text.get() or at_the_end:
            self._handle.update({"text/plain": text.get()}, raw=True)


def cell_progress(resolved: Path) -> CellProgress | None:
    """None outside a kernel. `resolved` is the file that will name the run's folder."""
    ipython = sys.modules.get("IPython")
    if ipython is None or not hasattr(ipython.get_ipython(), "kernel"):
        return None
    return CellProgress(sys.modules["IPython.display"].display, resolved)


def is_progress(line: str) -> bool:
    return re.match(r"\S+ learner: time ", line) is not None
