"""Inputs that no policy decides, such as weather and prices, from a CSV file."""

from collections.abc import Sequence

import numpy as np

from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.base.sheets import Sheet
from apex_mesh.common.base.timestamps import gaps_in, read_times, usual_step
from apex_mesh.common.envs.fmu.variables import Variable

LONGEST_GAP = 5
"""So many usual steps of a regular series are bridged."""


class Series:
    """Times are in the column `time`, or else in the first. Episodes keep clear of their gaps."""

    def __init__(self, path: str, candidates: Sequence[Variable]) -> None:
        sheet = Sheet(path, (), any_of=[own.name for own in candidates] or ["an input of the FMU"])
        self._path, self.variables = path, [own for own in candidates if own.name in sheet]
        clock = "time" if "time" in sheet else sheet.names[0]
        if clock.casefold() in (own.name.casefold() for own in self.variables):
            raise ConfigError(f"{path} needs a first column of seconds or dates, named time.")
        table = np.array(
            [read_times(sheet, clock), *(sheet.numbers(own.name) for own in self.variables)]
        )
        rows = np.flatnonzero(np.isfinite(table).all(0))[:: -1 if usual_step(table[0]) < 0 else 1]
        self._times, *self._columns = table[:, rows]
        if (backwards := np.diff(self._times) <= 0).any():
            raise sheet.fault(
                clock, rows[backwards.argmax() + 1], "is no later than the row before"
            )
        is_regular = len(rows) > 2 and gaps_in(self._times).mean() < 0.1
        lapses = np.diff(self._times) > LONGEST_GAP * usual_step(self._times)
        self._stretches = np.split(self._times, 1 + np.flatnonzero(lapses & is_regular))

    def starts(self, step: float, duration: float) -> list[tuple[float, int]]:
        """For each stretch that is long enough, its first time and the starts that it has."""
        found = [
            (own[0], int((np.ptp(own) - duration) / step + 1 + 1e-9))
            for own in self._stretches
            if len(own)
        ]
        if not (found := [(float(first), count) for first, count in found if count > 0]):
            longest = max((np.ptp(own) for own in self._stretches if len(own)), default=0)
            raise ConfigError(
                f"{self._path} covers {longest:g} s on end, and an episode takes {duration:g} s."
            )
        return found

    def at(self, times: np.ndarray) -> list[dict[str, float]]:
        """Real values are interpolated, and others are held."""
        before = np.searchsorted(self._times, times + 1e-9, "right") - 1
        columns = [
            np.interp(times, self._times, column)
            if own.is_real
            else column[before].round().astype(int)
            for own, column in zip(self.variables, self._columns, strict=True)
        ]
        names, rows = (
            [own.name for own in self.variables],
            zip(*(c.tolist() for c in columns), strict=True),
        )
        return [dict(zip(names, row, strict=True)) for row in rows]
