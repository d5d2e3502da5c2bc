"""A mean, and how far it can be trusted."""

from collections.abc import Collection
from statistics import fmean, stdev
from typing import NamedTuple, Self


class Estimate(NamedTuple):
    """A mean and its standard error."""

    mean: float
    error: float

    @classmethod
    def of(cls, values: Collection[float]) -> Self:
        spread = stdev(values) if len(values) > 1 else 0
        return cls(fmean(values), spread / len(values) ** 0.5)


def confidence_interval(values: Collection[float]) -> list[float] | None:
    """Student's 95% interval for the mean. One value gives none."""
    from scipy.special import stdtrit  # slow to load

    if len(values) < 2:
        return None
    mean, error = Estimate.of(values)
    margin = float(stdtrit(len(values) - 1, 0.975)) * error
    return [mean - margin, mean + margin]
