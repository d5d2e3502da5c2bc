"""Adds up the numbers that an env reports in `info`, over an episode."""

from collections.abc import Collection, Iterator, Mapping
from math import isfinite
from typing import Any

import numpy as np

SUCCESS = "is_success"
MOST_KEYS, LONGEST_KEY = 32, 64
_NUMBERS = float, int, np.floating, np.integer, np.bool_

InfoTotals = dict[str, tuple[float, int, float]]
"""Of one episode so far: each number's sum, the steps that had it, and its last value."""


def numbers_in(info: Mapping[Any, Any]) -> Iterator[tuple[Any, float]]:
    for name, value in info.items():
        if isinstance(value, np.ndarray) and not value.ndim:
            value = value.item()
        if isinstance(value, _NUMBERS) and isfinite(number := float(value)):
            yield name, number


def add_step(totals: InfoTotals, info: Mapping[Any, Any], always: Collection[str] = ()) -> None:
    """It takes one key beyond the limit, so that whoever reports them can say so."""
    for name, number in numbers_in(info):
        if before := totals.get(name):
            totals[name] = before[0] + number, before[1] + 1, number
        elif name in always or (len(totals) <= MOST_KEYS and _is_reported(name)):
            totals[str(name)] = number, 1, number


def _is_reported(name: object) -> bool:
    """Success has a report of its own."""
    return isinstance(name, str) and len(name) <= LONGEST_KEY and name != SUCCESS
