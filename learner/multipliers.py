"""Finds the price of each constraint, at which the best policy just meets it (Tessler et al. 2019).

Agents learn from the reward less each cost times its price. A price is a multiplier times the ratio
of the two spreads, so no unit matters. A PI controller moves its logarithm (Stooke et al. 2020).
It steers by the greedy policy's scores, and by training's episodes in between.
"""

from collections.abc import Sequence
from math import exp, log

import numpy as np

from apex_mesh.common.base.constraints import Constraint
from apex_mesh.common.protocol.messages import Experience
from apex_mesh.common.protocol.status import Counters, Score
from apex_mesh.common.protocol.wire import Array, Arrays
from apex_mesh.common.spaces.task import COSTS

LOWEST, HIGHEST = log(0.02), log(30)
PROPORTIONAL, FIRST_GAIN, LEAST_GAIN, MOST_GAIN = 0.1, 2.0, 0.5, 6.0
"""The gain is what a full error moves the logarithm by while the updates grow by a factor of e,
counted from SETTLING_UPDATES. The first is a share of it, which acts at once."""
SETTLING_UPDATES, NOTABLE = 3000, 0.9
SLOWER, FASTER = 0.5, 4.0
"""The gain's factor when a notable error changes sign, and its rate of growth while one lasts.
That rate falls with each such change, or a swing would keep itself going."""
RECENT_SHARE, FRESH_SHARE = 0.05, 0.15
"""Of the run's steps: those whose episodes are recent, and those for which a score stands."""
FLATTEST = 0.01
"""A spread counts as at least this share of the mean."""
MARGIN, FEW_EPISODES = 0.8, 5
"""It aims this many half-intervals inside the bound, so that fresh episodes prove it too, and one
more where a score has only so many episodes."""


class Multipliers:
    """Owns the prices. The training thread calls `add`, and the periodic tasks `note_scores`."""

    def __init__(self, constraints: Sequence[str], counters: Counters, saved: Arrays) -> None:
        self._constraints, self._counters = list(map(Constraint.parse, constraints)), counters
        count = len(constraints)
        self._sums = np.array(saved.get("sums", np.zeros((3, 1 + count))))
        """The count, sum and sum of squares of the reward and of each cost."""
        self._state = np.array(saved.get("state", np.zeros((6, count))))
        self._level, self._gain, self._side, self._trained, self._offset, self._largest = (
            self._state
        )
        """A side's size counts its swings. The last three are excesses: training's, the scores'
        over that, and the largest."""
        self._gain[self._gain == 0] = FIRST_GAIN
        self._scored, self._scored_at = np.zeros(count), 0
        self._updates, self._trained_at = counters.updates, counters.env_steps * bool(saved)

    def state(self) -> Arrays:
        return {"sums": self._sums.copy(), "state": self._state.copy()}

    def add(self, rows: Arrays, message: Experience) -> None:
        steps, own = self._counters.env_steps, np.dstack([rows["reward"], rows[COSTS]])
        own = own[~rows["first"]].astype(float)
        self._sums += [(own**power).sum(0) for power in range(3)]
        if message.info_totals:
            weight = 1 - exp((self._trained_at - steps) / (RECENT_SHARE * steps + 1))
            self._trained_at = steps
            for place, constraint in enumerate(self._constraints):
                values = [v for v in map(constraint.value_in, message.info_totals) if v is not None]
                excess = (
                    constraint.excess(float(np.mean(values))) if values else self._trained[place]
                )
                self._trained[place] += weight * (excess - self._trained[place])
        mean, square = self._sums[1:] / self._sums[0].clip(min=1)
        variances, least = square - mean**2, (FLATTEST * mean) ** 2
        spreads = np.sqrt(variances.clip(min=least))
        multipliers = self._steer(varies=(variances > least)[1:])
        prices = multipliers * (spreads[0] or 1) / np.where(spreads[1:] > 0, spreads[1:], np.inf)
        weights = np.append(1, -prices) / np.sqrt(1 + np.square(multipliers).sum())
        self._counters.reward_weights = tuple(weights.tolist())

    def note_scores(self, newest: Score) -> None:
        scored, halves = self._trained + self._offset, MARGIN + FEW_EPISODES / newest.episodes
        for place, (constraint, found) in enumerate(
            zip(self._constraints, newest.constraints, strict=True)
        ):
            if found.value is not None and (constraint.statistic == "mean" or not newest.cut_at):
                margin = halves * np.ptp(found.interval or [0]) / 2
                scored[place] = constraint.excess(found.value) + margin
        self._offset[:], self._scored = scored - self._trained, scored
        self._scored_at = self._counters.env_steps

    def _steer(self, varies: Array) -> Array:
        """Returns the multipliers. A cost that has never varied is no reason to lower one."""
        before, self._updates = self._updates, self._counters.updates
        growth = log((self._updates + SETTLING_UPDATES) / (before + SETTLING_UPDATES))
        error = (self._error() * bool(self._updates)).clip(min=np.where(varies, -np.inf, 0))
        side = np.sign(error) * (abs(error) > NOTABLE)
        turns = side * self._side < 0
        swings = abs(self._side).clip(min=1) + turns
        factor = np.where(turns, SLOWER, np.exp(FASTER / swings**2 * growth * abs(side)))
        self._gain[:] = (self._gain * factor).clip(LEAST_GAIN, MOST_GAIN)
        self._side[:] = np.where(side, side * swings, self._side)
        self._level[:] = (self._level + self._gain * growth * error).clip(LOWEST, HIGHEST)
        return np.asarray(np.exp(self._level + PROPORTIONAL * self._gain * error))

    def _error(self) -> Array:
        """It reaches 1 at a fifth of the bound, or of the largest excess so far. Beyond the bound's
        own size, it gains 1 for each factor of 10.
        """
        freshness = self._scored_at / max(1, self._counters.env_steps)
        since = self._trained + self._offset * freshness  # a young policy's says little of this one
        excess = self._scored if freshness > 1 - FRESH_SHARE else since
        self._largest[:] = np.maximum(self._largest, abs(excess))
        bounds = [abs(constraint.bound) or np.inf for constraint in self._constraints]
        share: Array = excess / np.minimum(self._largest, bounds).clip(min=1e-300)
        return np.asarray((5 * share).clip(-1, 1) + np.log10(share.clip(1, 100)))
