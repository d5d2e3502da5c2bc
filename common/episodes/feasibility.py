"""Whether some episodes meet a run's constraints, and which of two players comes nearer."""

from collections.abc import Sequence
from statistics import fmean

from apex_mesh.common.base.constraints import Constraint
from apex_mesh.common.base.estimates import confidence_interval
from apex_mesh.common.protocol.messages import Episode
from apex_mesh.common.protocol.status import Compliance

LONG_STEPS = 10_000
"""One such episode averages its own luck."""


def compliance(text: str, episodes: Sequence[Episode]) -> Compliance:
    """It holds if the whole interval is within the bound, and the episodes can prove that."""
    constraint, sound = Constraint.parse(text), [e for e in episodes if e.ending != "failed"]
    values = [v for each in sound if (v := constraint.value_in(each.info_totals)) is not None]
    if not values:
        return Compliance(constraint=text, value=None, interval=None, holds=False)
    value, interval = fmean(values), confidence_interval(values)
    rounding = 1e-9 * abs(constraint.bound)
    holds = max(map(constraint.excess, interval or [value])) <= rounding
    holds &= constraint.statistic == "mean" or all(each.ending == "whole" for each in sound)
    holds &= bool(interval) or sound[0].steps >= LONG_STEPS
    # A failed episode has no numbers, and may have failed by breaking the bound.
    holds &= 2 * len(sound) > len(episodes) and not any(each.reproduced for each in episodes)
    return Compliance(constraint=text, value=value, interval=interval, holds=holds)


def has_room(found: Compliance) -> bool:
    """Whether it would hold with an interval twice as wide, so that other episodes prove it too."""
    excess, value = Constraint.parse(found.constraint).excess, found.value or 0
    return found.holds and all(excess(2 * end - value) <= 0 for end in found.interval or [])


def nearer(ours: Sequence[Episode], theirs: Sequence[Episode], constraints: Sequence[str]) -> int:
    """1 if we come nearer to meeting all, -1 if they do, and 0 if both meet them or miss alike.

    Each constraint counts by the share of the two players' shortfalls, so its unit does not.
    """
    shares, met = 0.0, [True, True]
    for text in constraints:
        our, their = (_shortfall(compliance(text, own)) for own in (ours, theirs))
        met = [met[0] and not our, met[1] and not their]
        shares += (their - our) / (their + our) if our != their else 0
    lead = met[0] - met[1] or shares
    return (lead > 0) - (lead < 0)


def _shortfall(found: Compliance) -> float:
    if found.value is None:
        return 1e300
    excess = Constraint.parse(found.constraint).excess
    return 0 if found.holds else max(1e-300, *map(excess, found.interval or [found.value]))
