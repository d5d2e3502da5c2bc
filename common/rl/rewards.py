"""Rewards as agents learn from them: in a unit of their own, and with outliers brought nearer.

Rewards are stored as they came and changed when they are read, so the replay stays consistent as
the counts grow. Sizes with no wide gap between them are a group, and usually there is just one.
Each further group is scaled down as a whole, so no reward changes its sign or its rank.
"""

from collections.abc import Sequence
from functools import reduce
from itertools import pairwise
from math import inf, isqrt, sqrt
from operator import or_
from typing import NamedTuple

import numpy as np

from apex_mesh.common.protocol.wire import Array, Arrays
from apex_mesh.common.spaces.task import COSTS

OCTAVES, LOWEST_OCTAVE = 280, -150
"""Those of float32."""
GAP = 10
"""Sizes that are further apart than this factor, with none between them, are of two groups."""
NEAREST, NEAREST_ENDING = 30, 300
"""What a gap is narrowed to at first. It doubles on each further occasion, so that a reward that
recurs gets its true size. One that ends an episode has to outweigh all that would have come."""
DOMINANCE = 3
"""A loss is large enough once it weighs this many times all the rewards below it."""
UNSEEN = 1000
"""A reward that has not been counted is at most this many times the largest that has."""
_SAVED = "sums", "occasions"
RECURRENT, FREQUENT = 3, 0.02
"""The occasions from which a loss is no accident, and a share of all rewards."""


class Narrowing(NamedTuple):
    """A rising function from a reward's size to what is learned from, by its corners."""

    sizes: list[float]
    narrowed: list[float]
    large_loss: float = inf
    """The least size of the losses that recur, and are far beyond the other rewards."""

    @property
    def one_step(self) -> bool:
        """Whether a return of several steps would charge such losses to the actions before them."""
        return self.large_loss < inf


class RewardSizes:
    """Owns the counts of the rewards that were not 0, by the octave of their size.

    Each constraint's costs have counts of their own. One thread adds to them, and any may call
    the other methods.
    """

    def __init__(self, narrows: bool, costs: int = 0) -> None:
        self._narrows, self.narrowing = narrows, Narrowing([], [])
        self._sums, self._occasions = np.zeros((5, OCTAVES)), np.zeros(OCTAVES, np.int64)
        """Counts, sizes, squares, losses and endings. The second has a bit for each occasion."""
        self.unit = 1.0
        """The root mean square, after the narrowing."""
        self._of_costs = [RewardSizes(narrows) for _ in range(costs)]

    @property
    def count(self) -> int:
        return int(self._sums[0].sum())

    def add(self, rows: Arrays, env_steps: int) -> None:
        """An occasion lasts 250 steps at step 1,000, and 2,500 at step 100,000."""
        rewards, ends = rows.get("rewards", rows["reward"]), rows.get("terminal", rows["last"])
        for place, sizes in enumerate(self._of_costs):
            sizes.add({"reward": rows[COSTS][..., place], "last": ends}, env_steps)
        if len((paid := np.nonzero(rewards))[0]):
            own = rewards[paid].astype(float)
            octaves = np.frexp(own)[1] - LOWEST_OCTAVE
            each = None, abs(own), own**2, own < 0, ends[paid[: ends.ndim]]
            self._sums += [np.bincount(octaves, weights, OCTAVES) for weights in each]
            self._occasions[octaves] |= 1 << isqrt(env_steps) // 4 % 63
            self._settle()

    def presume(self, count: int, size: float) -> None:
        """For a checkpoint that has only the unit."""
        self._sums[:3, np.frexp(size)[1] - LOWEST_OCTAVE] += count * size ** np.arange(3)
        self._settle()

    def state(self) -> Arrays:
        every = self, *self._of_costs
        return {name: np.stack([getattr(own, f"_{name}") for own in every]) for name in _SAVED}

    def restore(self, state: Arrays) -> None:
        for place, own in enumerate([self, *self._of_costs]):
            own._sums[:], own._occasions[:] = (state[name][place] for name in _SAVED)
            own._settle()

    def narrow(self, rewards: Array) -> Array:
        sizes, narrowed, _ = self.narrowing
        if not sizes:
            return rewards
        own = np.interp(abs(rewards), sizes, narrowed)
        return np.asarray(np.copysign(own, rewards), rewards.dtype)

    def for_learning(self, rows: Arrays, unit: float, weights: Sequence[float] = ()) -> Arrays:
        """`weights` are those of the reward and of each constraint's cost."""
        own = {name: self.narrow(rows[name]) for name in rows.keys() & {"reward", "rewards"}}
        if self._of_costs:
            costs = [sizes.narrow(rows[COSTS][..., n]) for n, sizes in enumerate(self._of_costs)]
            rows = rows | {COSTS: np.stack(costs, -1)}
        if weights:
            own["reward"] = weights[0] * own["reward"] + rows[COSTS] @ np.array(weights[1:], "f")
        return rows | {name: rewards / unit for name, rewards in own.items()}

    def _settle(self) -> None:
        if not len(octaves := np.flatnonzero(self._sums[0])):
            return
        sums, count = self._sums[:, octaves], self.count
        means, ceilings = sums[1] / sums[0], 2.0 ** (octaves + LOWEST_OCTAVE)
        is_gap = (means[1:] > GAP * means[:-1]) & (sums[0].cumsum()[:-1] >= count / 4)
        starts = [0, *np.flatnonzero(is_gap & self._narrows) + 1, len(octaves)]
        corners, factor, mass, squares, large = [(0.0, 0.0)], 1.0, 0.0, 0.0, inf
        for start, stop in pairwise(starts):
            number, total, square, losses, endings = sums[:, start:stop].sum(1).tolist()
            if start:
                occasions = reduce(or_, self._occasions[octaves[start:stop]].tolist()).bit_count()
                is_loss, is_ending = losses > number / 2, endings > number / 2
                least = factor * (NEAREST_ENDING if is_ending else NEAREST) * means[start - 1]
                least /= means[start]
                enough = max(least, DOMINANCE * mass / total) if is_loss else inf
                factor = min(factor, least * 2 ** max(0, occasions - 1), enough)
                corners.append((ceilings[start] / 2, factor * ceilings[start] / 2))
                spreads = not is_ending or number > FREQUENT * count
                if is_loss and spreads and occasions >= RECURRENT:
                    large = min(large, float(ceilings[start]) / 2)
            corners.append((ceilings[stop - 1], factor * ceilings[stop - 1]))
            mass, squares = mass + factor * total, squares + factor**2 * square
        self.unit = sqrt(squares / count)
        if self._narrows:
            corners.append((UNSEEN * corners[-1][0], UNSEEN * corners[-1][1]))
            self.narrowing = Narrowing([x for x, _ in corners], [y for _, y in corners], large)
