"""How far from its baseline a correction may go, by what the training episodes have shown.

A critic cannot be left to decide that. Where an action's harm comes late, or through state that is
not in view, it sees only the gain and would take the policy ever further.
"""

from math import sqrt
from statistics import fmean, stdev

from apex_mesh.common.protocol.status import Counters

FIRST_REACH, RUNG, MOST_REACH = 1.0, 0.5, 15.0
"""Before the sinh, so each rung widens the range about 1.65 times."""
ROUND_EPISODES, ROUND_STEPS = 3, 500
"""The least of each from one decision to the next."""
LUCK = 2
"""In standard errors."""


class TrustRegion:
    """Owns the counters `reach` and `trusted_return`. The training thread calls it."""

    def __init__(self, counters: Counters, cautious: bool = False) -> None:
        """With `cautious`, it grows only after a clear gain, which it then has to keep."""
        self._cautious = cautious
        self._counters, self._returns, self._began = counters, list[float](), counters.env_steps

    def add(self, returns: list[float]) -> None:
        """It shrinks after a round that is clearly worse than the first, and otherwise grows."""
        counters, own = self._counters, self._returns
        own += returns
        if len(own) < ROUND_EPISODES or counters.env_steps < self._began + ROUND_STEPS:
            return
        if counters.trusted_return is None:
            counters.trusted_return = fmean(own)
        error = stdev(own) / sqrt(len(own))
        is_worse = fmean(own) + LUCK * error < counters.trusted_return
        reach = counters.reach + (-RUNG if is_worse else RUNG)
        if self._cautious and fmean(own) - LUCK * error > counters.trusted_return:
            counters.trusted_return = fmean(own)
        elif self._cautious:
            reach = min(reach, counters.reach)
        counters.reach = min(MOST_REACH, max(FIRST_REACH, reach))
        self._returns, self._began = [], counters.env_steps
