"""A bound on a number in an env's `info`, as users write it."""

import re
from contextlib import suppress
from math import isfinite
from typing import NamedTuple, Self

STATISTICS = "sum", "mean", "last"
_FORM = re.compile(rf"\s*(.+?)\.({'|'.join(STATISTICS)})\s*(<=|>=)\s*(\S+)\s*")


class Constraint(NamedTuple):
    """It bounds the mean, over episodes, of one statistic of each."""

    key: str
    statistic: str
    sign: int
    """1 for an upper bound, and -1 for a lower one."""
    bound: float

    @classmethod
    def parse(cls, text: str) -> Self:
        with suppress(ValueError):
            if (found := _FORM.fullmatch(text)) and isfinite(bound := float(found[4])):
                return cls(found[1], found[2], 1 if found[3] == "<=" else -1, bound)
        raise ValueError(
            f"{text!r:.80} is no constraint. Write a key of info, then .sum, .mean or .last, then "
            '<= or >= and a number, as in "violated.mean<=0.01"'
        )

    def excess(self, value: float) -> float:
        """Above 0 where the bound is broken."""
        return self.sign * (value - self.bound)

    def value_in(self, totals: dict[str, tuple[float, int, float]]) -> float | None:
        """Of one episode. If that never had the number, only its sum exists."""
        if self.key not in totals:
            return 0.0 if self.statistic == "sum" else None
        total, steps, last = totals[self.key]
        return {"sum": total, "mean": total / steps, "last": last}[self.statistic]

    def cost_so_far(self, totals: dict[str, tuple[float, int, float]]) -> float:
        """What it grows by in a step is that step's cost."""
        total, steps, last = totals.get(self.key, (0, 0, 0))
        own = {"sum": total, "mean": total - self.bound * steps, "last": last}
        return self.sign * own[self.statistic]
