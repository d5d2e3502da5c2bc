"""Decides whether fresh episodes bear out a score that met the target.

Of many evaluations, the first to pass is often a lucky one. So those weights play on, round after
round, until their mean is clearly above the target or falls below it.
"""

from math import ceil
from statistics import fmean

from apex_mesh.common.base.estimates import confidence_interval

FEWEST_EPISODES, MOST_EPISODES = 60, 200
"""A few episodes that all succeed would hide a failure in every tenth."""
FEWEST_ROUNDS, MOST_ROUNDS = 3, 10
"""What those come to at most, where an evaluation has few episodes."""
SLOW_ROUNDS = 1, 4


def verdict(returns: list[float], target: float, episodes: int, slow: bool) -> bool | None:
    """Whether the target is confirmed, after some rounds of `episodes`. None asks for another."""
    fewest = min(FEWEST_ROUNDS, ceil(FEWEST_EPISODES / episodes))
    most = min(MOST_ROUNDS, ceil(MOST_EPISODES / episodes))
    fewest, most = SLOW_ROUNDS if slow else (fewest, most)
    if fmean(returns) < target:
        return False
    rounds, interval = len(returns) // episodes, confidence_interval(returns)
    clear = rounds >= fewest and interval is not None and interval[0] >= target
    return True if clear or rounds >= most else None
