"""What episodes prove: that one player beats another, or that a policy meets its target.

A sample may just have missed a loss that is rare and large. So both tests also take `loss`: the
furthest that a training episode has fallen below those around it.
"""

from collections.abc import Sequence
from math import sqrt
from statistics import fmean

import numpy as np

from apex_mesh.common.base.estimates import confidence_interval
from apex_mesh.common.episodes.feasibility import nearer
from apex_mesh.common.episodes.statistics import Episodes, leads, returns_of

LARGEST_LOSS = 100
"""It counts up to this many times what is at stake, or one outlier would prevent every proof."""
SHORTFALL, FIRST_RISK = 0.05, 0.027
"""A policy this far short of the target passes the k-th test with a chance of at most the second
over k squared. That adds up to under 4.5% for any number of tests."""
STAKES, STAKE_WEIGHTS = np.array([[1.0], [0.5], [0.2], [0.05]]), np.array([0.6, 0.2, 0.1, 0.1])
MOST_EPISODES = 2000


def extra_failures(ours: Episodes, theirs: Episodes) -> tuple[int, int]:
    """The seeds on which only we, and only they, made the simulator fail twice at one step."""
    flags = [(our.reproduced, their.reproduced) for our, their in zip(ours, theirs, strict=True)]
    return flags.count((True, False)), flags.count((False, True))


def leads_by(ours: Episodes, theirs: Episodes, loss: float) -> bool:
    """Whether our total lead outweighs one more `loss`, and we break the simulator no more."""
    our_failures, their_failures = extra_failures(ours, theirs)
    size = max(abs(fmean(returns_of(each))) for each in (ours, theirs))
    enough = min(loss, LARGEST_LOSS * size)
    return (their_failures, sum(leads(ours, theirs))) > (our_failures, enough)


def beats(ours: Episodes, theirs: Episodes, loss: float, constraints: Sequence[str] = ()) -> bool:
    """By more than luck, on the same seeds. Breaking the simulator less often comes first, and
    then meeting the constraints.
    """
    our_failures, their_failures = extra_failures(ours, theirs)
    if their_failures - our_failures > 2 * sqrt(their_failures + our_failures):
        return True
    if order := nearer(ours, theirs, constraints):
        return order > 0 and our_failures <= their_failures
    lowest, _ = confidence_interval(gains := leads(ours, theirs)) or (gains[0], None)
    return lowest > 0 and leads_by(ours, theirs, loss)


def meets_target(episodes: Episodes, target: float, loss: float, test: int) -> bool | None:
    """For a run's `test`-th try, counted from 1. None asks for more episodes.

    It bets, episode by episode, against the policy's falling short (Waudby-Smith and Ramdas 2024).
    If it does fall short, the winnings reach 1 / risk with a chance of at most that risk, however
    often one looks. That needs a floor under the returns, on which a failed episode is put.
    """
    size, returns = abs(target) or loss or 1.0, np.array(returns_of(episodes))
    short, mean = target - SHORTFALL * size, float(returns.mean())
    floor = min(target - size, returns.min(), mean - min(loss, LARGEST_LOSS * (mean - short)))
    returns[[episode.ending == "failed" for episode in episodes]] = floor
    if returns.mean() < target:
        return False
    with np.errstate(divide="ignore", over="ignore"):
        growth = np.log1p(STAKES * (returns - short) / (short - floor)).sum(1)
        if STAKE_WEIGHTS @ np.exp(growth) >= test**2 / FIRST_RISK:
            return True
    return None if len(episodes) < MOST_EPISODES else False
