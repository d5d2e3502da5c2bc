"""Inputs that no policy decides, such as weather and prices, from a CSV file."""

from collections.abc import Collection, Sequence

import numpy as np

from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.base.sheets import Sheet
from apex_mesh.common.base.timestamps import gaps_in, read_times, usual_step
from apex_mesh.common.envs.fmu.variables import Variable

LONGEST_GAP = 5
"""So many usual steps of a regular series are bridged."""


class Series:
    """Times are in the column `time`, or else in the first. Episodes keep clear of their gaps."""

    def __init__(self, path: str, inputs: Sequence[Variable], taken: Collection[str]) -> None:
        """The inputs that are `taken` get their values from elsewhere."""
        sheet = Sheet(path, (), any_of=[own.name for own in inputs])
        free = [own for own in inputs if own.name not in taken]
        self._path, self.variables = path, [own for own in free if own.name in sheet]
        clock = "time" if "time" in sheet else sheet.names[0]
        if clock.casefold() in (own.name.casefold() for own in self.variables):
            raise ConfigError(f"{path} needs a first column of seconds or dates, named time.")
        unused = sheet.names_besides([clock, *(own.name for own in inputs)])
        if unused and (idle := [own.name for own in free if own not in self.variables]):
            raise ConfigError(
                f"{path} has the column {unused[0]!r:.60} and none for the input {idle[0]!r}. "
                "Rename the column, or put that input in fmu.actions or fmu.parameters."
            )
        if not self.variables:
            raise ConfigError(f"Take the columns of {path} out of fmu.actions and fmu.parameters.")
        times = read_times(sheet, clock)
        rows = np.flatnonzero(np.isfinite(times))[:: -1 if usual_step(times) < 0 else 1]
        if (backwards := np.diff(times := times[rows]) <= 0).any():
            raise sheet.fault(
                clock, rows[backwards.argmax() + 1], "is no later than the row before"
            )
        columns = (sheet.numbers(own.name)[rows] for own in self.variables)
        self._columns = [(times[given := np.isfinite(own)], own[given]) for own in columns]
        covered = np.all([_covers(own, times[:-1]) for own, _ in self._columns], 0)
        self._stretches = np.split(times, 1 + np.flatnonzero(~covered))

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
        columns = [
            np.interp(times, known, column)
            if own.is_real
            else column[np.searchsorted(known, times + 1e-9, "right") - 1].round().astype(int)
            for own, (known, column) in zip(self.variables, self._columns, strict=True)
        ]
        names, rows = (
            [own.name for own in self.variables],
            zip(*(c.tolist() for c in columns), strict=True),
        )
        return [dict(zip(names, row, strict=True)) for row in rows]


def _covers(known: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Whether a column with values at the `known` times has some just after each of `times`."""
    is_regular = len(known) > 2 and gaps_in(known).mean() < 0.1
    lapses = (np.diff(known) > LONGEST_GAP * usual_step(known)) & is_regular
    return np.concatenate([[False], ~lapses, [False]])[np.searchsorted(known, times, "right")]
