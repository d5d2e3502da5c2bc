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


def _bounds(episodes: int, slow: bool) -> tuple[int, int]:
    fewest = min(FEWEST_ROUNDS, ceil(FEWEST_EPISODES / episodes))
    most = min(MOST_ROUNDS, ceil(MOST_EPISODES / episodes))
    return SLOW_ROUNDS if slow else (fewest, most)


def rounds_at_once(played: int, episodes: int, slow: bool, actors: int) -> int:
    """One for each actor, as far as they can be needed. A slow env's actors share each round."""
    return 1 if slow else max(1, min(actors, _bounds(episodes, slow)[1] - played // episodes))


def verdict(returns: list[float], target: float, episodes: int, slow: bool) -> bool | None:
    """Whether the target is confirmed, after some rounds of `episodes`. None asks for another."""
    fewest, most = _bounds(episodes, slow)
    if fmean(returns) < target:
        return False
    rounds, interval = len(returns) // episodes, confidence_interval(returns)
    clear = rounds >= fewest and interval is not None and interval[0] >= target
    return True if clear or rounds >= most else None
