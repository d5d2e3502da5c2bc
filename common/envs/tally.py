"""Adds up the numbers that an env reports in `info`, over an episode and over many."""

import logging
from collections.abc import Collection, Mapping
from functools import cache
from math import isfinite
from statistics import fmean
from typing import Any

import numpy as np

log = logging.getLogger(__name__)
SUCCESS = "is_success"
MOST_KEYS, LONGEST_KEY = 32, 64
RECENT_EPISODES = 100
"""How many training episodes a status describes."""
_NUMBERS = float, int, np.floating, np.integer, np.bool_

Tally = dict[str, tuple[float, int, float]]
"""Of one episode so far: each number's sum, the steps that had it, and its last value."""


def add_step(tally: Tally, info: Mapping[Any, Any]) -> None:
    """It takes one key beyond the limit, so that whoever reports them can say so."""
    for name, value in info.items():
        if isinstance(value, np.ndarray) and not value.ndim:
            value = value.item()
        if not (isinstance(value, _NUMBERS) and isfinite(number := float(value))):
            continue
        if before := tally.get(name):
            tally[name] = before[0] + number, before[1] + 1, number
        elif len(tally) <= MOST_KEYS and _is_reported(name):
            tally[str(name)] = number, 1, number


def info_figures(tallies: Collection[Tally]) -> dict[str, dict[str, float]]:
    """Means over episodes. One that never had a number counts for its sum alone, with 0."""
    names = list(dict.fromkeys(name for tally in tallies for name in tally))
    if len(names) > MOST_KEYS:
        _warn_of_excess()
    figures = {}
    for name in names[:MOST_KEYS]:
        had = [tally[name] for tally in tallies if name in tally]
        figures[name] = {
            "sum": sum(total for total, _, _ in had) / len(tallies),
            "mean": fmean(total / steps for total, steps, _ in had),
            "last": fmean(last for _, _, last in had),
        }
    return figures


def _is_reported(name: object) -> bool:
    """Success has a report of its own."""
    return isinstance(name, str) and len(name) <= LONGEST_KEY and name != SUCCESS


@cache
def _warn_of_excess() -> None:
    log.warning("The env's info holds more than %d numbers. The rest are left out.", MOST_KEYS)
