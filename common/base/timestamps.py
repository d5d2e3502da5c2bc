"""A sheet's column of times as seconds, whether it holds numbers or dates in any one spelling."""

import re
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from apex_mesh.common.base.sheets import MISSING, Sheet

Seconds = NDArray[np.float64]
LONGEST_STEP = 1.5
"""Rows that are further apart than this many usual steps have a gap between them."""
_COMPACT = re.compile(r"(19|20)\d{10}(\d\d)?")
"""A date and a time with nothing between their digits."""
_UNIX_TIMES = 1e9, 1e10


def counts_seconds(sheet: Sheet, name: str, times: Seconds) -> bool:
    """Dates and Unix times do. Other numbers may count anything."""
    is_date = any(map(_COMPACT.fullmatch, sheet.texts(name)[:9])) or not sheet.is_numeric(name)
    return is_date or _UNIX_TIMES[0] < float(np.nanmedian(times)) < _UNIX_TIMES[1]


def read_times(sheet: Sheet, name: str) -> Seconds:
    """Numbers stay as they are. Dates count from the start of the first one's year."""
    texts = ["" if text.lower() in MISSING else text for text in sheet.texts(name)]
    first, given = next(filter(None, texts), ""), np.array(texts) != ""
    if not _COMPACT.fullmatch(first) and sheet.is_numeric(name):
        return sheet.numbers(name)
    readings = [_parsed(texts, spelling) for spelling in _spellings(first)]
    if not (whole := [own for own in readings if np.isfinite(own[given]).all()]):
        row = max(
            (int(np.argmax(given & np.isnan(own))) for own in readings), default=texts.index(first)
        )
        raise sheet.fault(name, row, "is not a time" + " like the first" * bool(readings))
    best, *others = sorted(whole, key=lambda own: int(gaps_in(own).sum()))
    for other in others:
        ours, theirs = gaps_in(best), gaps_in(other)
        if ours.sum() == theirs.sum() and (ours != theirs).any():
            what = "may have the day or the month first. Save the dates as 2026-12-31"
            raise sheet.fault(name, texts.index(first), what)
    return best


def usual_step(times: Seconds) -> float:
    """It is negative where the newest row comes first."""
    steps = np.diff(times[np.isfinite(times)])
    return float(np.median(steps)) if len(steps) else 0.0


def gaps_in(times: Seconds) -> NDArray[np.bool_]:
    """For each row but the first, whether it does not follow on the one before."""
    ratios = np.diff(times) / (usual_step(times) or np.nan)
    return ~((ratios > 2 - LONGEST_STEP) & (ratios < LONGEST_STEP))


def _spellings(example: str) -> list[str]:
    from pandas.tseries.api import guess_datetime_format

    if _COMPACT.fullmatch(example):
        return ["%Y%m%d%H%M" + "%S" * (len(example) > 12)]
    if example[4:5] == "-" and np.isfinite(_parsed([example], "ISO8601")[0]):
        return ["ISO8601"]
    with warnings.catch_warnings(action="ignore"):  # it warns where a day cannot come first
        guessed = [guess_datetime_format(example, dayfirst) for dayfirst in (False, True)]
    guessed = guessed[: 1 + (not example[:4].isdigit())]  # no one writes a year and then a day
    dates = [f"%{a}{s}%{b}{s}%{y}" for a, b in ("md", "dm") for s in "/.-" for y in "Yy"]
    clocks = "%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%H:%M:%S,%f", "%I:%M %p", "%I:%M:%S %p"
    dates += "%d-%b-%y", "%d-%b-%Y", "%Y-%m-%d"
    usual = [f"{date} {clock}" for date in dates for clock in clocks]
    spellings = dict.fromkeys(filter(None, [*guessed, *usual, *clocks]))
    return [own for own in spellings if np.isfinite(_parsed([example], own)[0])]


def _parsed(texts: list[str], spelling: str) -> Seconds:
    import pandas as pd

    times: Any = pd.to_datetime(texts, format=spelling, errors="coerce", utc=True)
    if times.isna().all():
        return np.full(len(texts), np.nan)
    return np.array((times - pd.Timestamp(times.min().year, 1, 1, tz="UTC")).total_seconds())
