"""Decides which weights are the run's policy: the newest, unless the incumbent beats them.

The incumbent is the weights that have scored best, head to head. Each evaluation is a generator
that yields what it wants played and is sent the episodes, so it reads from top to bottom.
"""

import secrets
from collections.abc import Callable, Generator
from statistics import fmean
from typing import Any, NamedTuple, TypeVar

from apex_mesh.common.base.estimates import confidence_interval
from apex_mesh.common.base.settings import Config
from apex_mesh.common.episodes.statistics import TEST_SEED, Episodes, leads, score
from apex_mesh.common.protocol.messages import Episode, Weights
from apex_mesh.common.protocol.status import Counters, Score, ScoreSource
from apex_mesh.learner.evaluation.budget import Budget, Plan
from apex_mesh.learner.evaluation.evidence import beats, leads_by, meets_target

T = TypeVar("T")
SMALLEST_ROUND, LARGEST_ROUND, MOST_EPISODES = 10, 100, 1000
CUT_SHORT_LEAD = 0.1
"""The least lead, as a share of the score, where only the episodes' beginnings were played."""


class Request(NamedTuple):
    """A player and its seeds."""

    weights: Weights | None
    """None is the run's controller."""
    seeds: range
    cut_at: int
    urgent: bool = False
    """Whether training should give up all its copies."""


Evaluation = Generator[Request, list[Episode], T]


class Result(NamedTuple):
    """The weights to save, and the scores of one set of episodes."""

    weights: Weights
    source: ScoreSource
    scores: dict[str, Score]
    """Of these weights as `best`, and of any of `eval`, `final` and `controller`."""
    difference: float | None = None
    difference_interval: list[float] | None = None


class Selection:
    """Owns the incumbent, the latest result and the counter `target_tests`. It does no I/O."""

    def __init__(
        self, config: Config[Any], counters: Counters, budget: Budget, incumbent: Weights | None
    ) -> None:
        self._config, self._counters, self._budget = config, counters, budget
        self._controlled = config.run.controller is not None
        self.incumbent, self.reached_target = incumbent, False
        self.holds = incumbent is not None
        """Whether the incumbent won the latest comparison, or awaits its score after a resume."""
        self.result: Result | None = None

    def players(self, compared: bool = True) -> int:
        return 1 + self._controlled + (compared and self.incumbent is not None)

    def compare(self, newest: Weights, plan: Plan) -> Evaluation[None]:
        """While the run trains."""
        seeds = self._seeds(plan.episodes, self._config.evaluation.seed)
        played = yield Request(newest, seeds, plan.cut_at)
        if not (yield from self._test_target(newest, played)):
            kept = yield from self._choose(newest, played, seeds, plan.cut_at)
            if self.holds and self.incumbent:
                yield from self._test_target(self.incumbent, kept)

    def conclude(self, final: Weights, left: Callable[[], float], spare: float) -> Evaluation[None]:
        """At the run's end, in the seconds that are `left`. A close call may take `spare` more."""
        within = self._budget.within
        if self.reached_target and (result := self.result):
            known = result.scores["best"]
            if result.weights.updates == final.updates:
                result.scores["final"] = known
            elif within(left(), 1, known.episodes):
                seeds = range(known.seed, known.seed + known.episodes)
                result.scores["final"] = score((yield Request(final, seeds, self._budget.limit)))
            return
        both = self._budget.seconds_for(players := self.players() + self.players(compared=False))
        plan = within(left(), players) or within(left(), self.players())
        if plan and self.incumbent and (self.holds or 0 < both <= left()):
            seeds = self._seeds(plan.episodes, self._config.evaluation.seed)
            played = yield Request(final, seeds, plan.cut_at)
            deadline = max(left() - spare, both)
            yield from self._choose(final, played, seeds, plan.cut_at, lambda: left() - deadline)
        chosen = self.incumbent if self.holds and self.incumbent else final
        if plan := within(left(), self.players(compared=chosen is not final)):
            seeds = range(TEST_SEED, TEST_SEED + plan.episodes)
            best = last = yield Request(chosen, seeds, plan.cut_at)
            if chosen is not final:
                last = yield Request(final, seeds, plan.cut_at)
            yield from self._report(chosen, "evaluation", plan.cut_at, best, eval=last, final=last)

    def _choose(
        self,
        newest: Weights,
        played: list[Episode],
        seeds: range,
        cut_at: int,
        spare: Callable[[], float] = lambda: 0.0,
    ) -> Evaluation[list[Episode]]:
        """Returns the chosen weights' episodes. A close call plays on for `spare` seconds."""
        incumbent = self.incumbent
        if incumbent is None or incumbent.has_values_of(newest):
            self.incumbent, self.holds = newest, False
            yield from self._report(newest, "evaluation", cut_at, played, eval=played)
            return played
        ours, theirs = played, (kept := (yield Request(incumbent, seeds, cut_at)))
        while not (wins := beats(theirs, ours, loss := self._loss(theirs, cut_at))):
            settled = beats(ours, theirs, loss) or not any(leads(ours, theirs))
            if (
                settled
                or len(ours) > MOST_EPISODES
                or not self._budget.within(spare(), 2, len(ours))
            ):
                break
            more = self._seeds(len(ours))
            ours = ours + (yield Request(newest, more, cut_at))
            theirs = theirs + (yield Request(incumbent, more, cut_at))
        if not wins and (leads_by(ours, theirs, loss) or not any(leads(ours, theirs))):
            self.incumbent = newest
        chosen, best = (incumbent, kept) if wins else (newest, played)
        yield from self._report(chosen, "selection", cut_at, best, eval=played)
        self.holds = wins
        return best

    def _test_target(self, weights: Weights, screening: Episodes) -> Evaluation[bool]:
        """Weights that seem to meet the target play fresh episodes until that is decided."""
        target, counters, limit = (
            self._config.stop.target_return,
            self._counters,
            self._budget.limit,
        )
        if target is None or score(screening).mean_return < target:
            return False
        counters.target_tests += 1
        size = max(SMALLEST_ROUND, len(screening), min(self._budget.copies, LARGEST_ROUND))
        seeds, played, passed = self._seeds(size), list[Episode](), None
        while passed is None:
            played += yield Request(weights, seeds, limit, urgent=True)
            passed = meets_target(played, target, counters.largest_loss, counters.target_tests)
            seeds = range(seeds.stop, seeds.stop + size * (1 + len(played) // (4 * size)))
        if passed:
            yield from self._report(weights, "evaluation", limit, played, eval=played)
            self.incumbent, self.holds, self.reached_target = weights, True, True
        return passed

    def _report(
        self, weights: Weights, source: ScoreSource, cut_at: int, best: Episodes, **others: Episodes
    ) -> Evaluation[None]:
        """The controller plays the very same episodes."""
        beside, gains = [episode for each in others.values() for episode in each], []
        if self._controlled:
            seeds = range(best[0].seed, best[-1].seed + 1)
            others["controller"] = its = yield Request(None, seeds, cut_at)
            beside, gains = [*beside, *its], leads(best, its)
        scores = {
            name: score(own, [*best, *beside]) for name, own in (others | {"best": best}).items()
        }
        difference = fmean(gains) if gains else None
        self.result = Result(weights, source, scores, difference, confidence_interval(gains))

    def _loss(self, episodes: Episodes, cut_at: int) -> float:
        """Early weights may be a little better at the start of a year, and know nothing else."""
        short = cut_at < self._budget.limit and any(each.ending == "cut" for each in episodes)
        least = CUT_SHORT_LEAD * short * abs(sum(episode.total for episode in episodes))
        return max(self._counters.largest_loss, least)

    @staticmethod
    def _seeds(count: int, fixed: int | None = None) -> range:
        first = 2**29 + secrets.randbelow(2**29) if fixed is None else fixed
        return range(first, first + count)
