"""Decides which weights are the run's policy: the newest, unless the incumbent beats them.

The incumbent is the weights that have scored best, head to head. Before any have beaten it, it is
the run's baseline, for which None stands here. Each evaluation is a generator that yields what it
wants played and is sent the episodes, so it reads from top to bottom.
"""

import secrets
from collections import deque
from collections.abc import Callable, Generator, Iterable
from math import inf
from statistics import fmean
from typing import Any, NamedTuple, TypeVar

from apex_mesh.common.base.estimates import confidence_interval
from apex_mesh.common.base.settings import Config
from apex_mesh.common.episodes.feasibility import has_room, nearer
from apex_mesh.common.episodes.statistics import TEST_SEED, Episodes, leads, score
from apex_mesh.common.protocol.messages import Episode, Weights
from apex_mesh.common.protocol.status import Counters, Score, ScoreSource
from apex_mesh.learner.evaluation.budget import Budget, Plan
from apex_mesh.learner.evaluation.evidence import SHORTFALL, beats, leads_by, meets_target

T = TypeVar("T")
SMALLEST_ROUND, LARGEST_ROUND, MOST_EPISODES = 10, 100, 1000
RESERVES = 3
LATEST_EPISODES = 10
"""The training episodes that speak for the newest weights."""
PROOF, PROOF_SECONDS = 4, 30.0
"""With constraints, the last scores have that many times the episodes if they fit in this time."""
MOST_NARROWING = 5
"""The last score seeks an interval at most this many times narrower than a comparison's."""
LEADING_OVERTIME = 0.3
"""The share of the overtime in which weights that lead the baseline may go on to prove that."""
CUT_SHORT_LEAD = 0.1
"""The least lead, as a share of the score, where only the episodes' beginnings were played."""


class Request(NamedTuple):
    """A player and its seeds."""

    weights: Weights | None
    """None is the run's controller, or else its constant baseline."""
    seeds: range
    cut_at: int
    urgent: bool = False
    """Whether training should give up all its copies."""


Evaluation = Generator[Request, list[Episode], T]


class Result(NamedTuple):
    """The weights to save, and the scores of one set of episodes."""

    weights: Weights | None
    source: ScoreSource
    scores: dict[str, Score]
    """Of these weights as `best`, and of any of `eval`, `final` and `controller`."""
    difference: float | None = None
    difference_interval: list[float] | None = None


class Selection:
    """Owns the incumbent, the latest result and the counter `target_tests`. It does no I/O."""

    def __init__(
        self,
        config: Config[Any],
        counters: Counters,
        budget: Budget,
        incumbent: Weights | None,
        has_baseline: bool,
        training_returns: Iterable[float],
    ) -> None:
        self._training_returns, self._constraints = training_returns, config.run.constraints
        self._config, self._counters, self._budget = config, counters, budget
        self._controlled, self._has_baseline = config.run.controller is not None, has_baseline
        self.incumbent, self.reached_target, self.comparisons = incumbent, False, 0
        self._won = incumbent is not None
        """Whether the incumbent won the latest comparison, or awaits its score after a resume."""
        self._rising = True
        """Whether the newest weights led in the latest comparison, so that later ones may too."""
        self._reserves = deque[Weights](maxlen=RESERVES)
        """The latest saved weights that met the constraints with room to spare, newest first."""
        self.result: Result | None = None
        self._rules_episodes: dict[tuple[int, int], Episode] = {}

    @property
    def unbeaten(self) -> bool:
        """Whether the baseline is the incumbent."""
        return self._has_baseline and self.incumbent is None

    @property
    def holds(self) -> bool:
        """Whether newer weights have to play before they are saved."""
        guarded = self.unbeaten or (self._has_baseline and self._controlled)
        guarded |= bool(self._constraints and self.incumbent)
        return self._won or guarded or not (self._rising and self._training_does_better())

    def players(self, compared: bool = True) -> int:
        rule = self._controlled or self.unbeaten
        return 1 + rule + (compared and self.incumbent is not None)

    def compare(self, weights_now: Callable[[], Weights], plan: Plan) -> Evaluation[None]:
        """While the run trains. The rule plays first, since the weights improve meanwhile."""
        self.comparisons += 1
        seeds = self._seeds(plan.episodes, self._config.evaluation.seed)
        if self._controlled or self.unbeaten:
            yield from self._play(None, seeds, plan.cut_at)
        played = yield Request(newest := weights_now(), seeds, plan.cut_at)
        if self._has_baseline or not (yield from self._test_target(newest, played)):
            chosen, best = yield from self._choose(newest, played, seeds, plan.cut_at)
            if self._has_baseline or chosen is not newest:
                yield from self._test_target(chosen, best)

    def conclude(
        self, final: Weights, left: Callable[[], float], spare: float, overtime: float = 0
    ) -> Evaluation[None]:
        """At the run's end, in the seconds that are `left`. A close call, and each score that wants
        more episodes, may take `spare` of them. The least comparison that lets the final weights be
        saved may take `overtime`.
        """
        within = self._budget.within
        if self.reached_target and (result := self.result):
            known = result.scores["best"]
            if result.weights and result.weights.updates == final.updates:
                result.scores["final"] = known
            elif within(left(), 1, known.episodes):
                seeds = range(known.seed, known.seed + known.episodes)
                result.scores["final"] = self._score(
                    (yield Request(final, seeds, self._budget.limit))
                )
            return
        both = self._budget.seconds_for(players := self.players() + self.players(compared=False))
        plan = within(left(), players) or within(left(), self.players())
        if self.holds and not plan:
            plan = within(left() + overtime, self.players(), self._budget.fewest_episodes)
        chosen: Weights | None = self.incumbent if self.holds else final
        if plan and (self.holds or (self.incumbent and 0 < both <= left())):
            plan = (self.unbeaten and not both and within(left(), self.players())) or plan
            plan = self._for_proof(plan, left() / 3, spare, self.players())
            plan = self._budget.uncut(plan) if self.unbeaten else plan  # a cut one proves nothing
            seeds = self._seeds(plan.episodes, self._config.evaluation.seed)
            played = yield Request(final, seeds, plan.cut_at)
            deadline = 0 if self.unbeaten else max(left() - spare, both)
            extra = LEADING_OVERTIME * overtime * self.unbeaten
            chosen, _ = yield from self._choose(
                final, played, seeds, plan.cut_at, lambda ahead: left() - deadline + extra * ahead
            )
            assert self.result
            self.result.scores["final"] = self.result.scores["eval"]
        plan = within(left(), players := self.players(compared=chosen is not final))
        plan = plan and self._for_proof(plan, left(), spare, players, self._to_see_a_loss())
        plan = plan and self._budget.enlarged(plan, self._to_show_the_lead(), left() / 2, players)
        if plan and not (self.result and plan.cut_at < self._steps_scored(self.result)):
            seeds = range(TEST_SEED, TEST_SEED + plan.episodes)
            best = last = yield from self._play(chosen, seeds, plan.cut_at)
            if chosen is not final:
                last = yield Request(final, seeds, plan.cut_at)
            yield from self._report(chosen, "evaluation", plan.cut_at, best, eval=last, final=last)

    def _choose(
        self,
        newest: Weights,
        played: list[Episode],
        seeds: range,
        cut_at: int,
        spare: Callable[[bool], float] = lambda _: 0.0,
    ) -> Evaluation[tuple[Weights | None, list[Episode]]]:
        """Returns the choice and its episodes. A close call plays on for `spare` seconds, which
        may depend on whether the newest weights are ahead.
        """
        incumbent, unbeaten = self.incumbent, self.unbeaten
        if incumbent.has_values_of(newest) if incumbent else not unbeaten:
            self.incumbent, self._won = newest, False
            return (yield from self._report(newest, "evaluation", cut_at, played, eval=played))
        ours, theirs = played, (kept := (yield from self._play(incumbent, seeds, cut_at)))
        while True:
            loss, short = self._loss(theirs, cut_at), self._are_short([*ours, *theirs], cut_at)
            lost, won = (
                beats(*pair, loss, self._constraints) for pair in [(theirs, ours), (ours, theirs)]
            )
            settled = lost or won or not any(leads(ours, theirs)) or len(ours) > MOST_EPISODES
            seconds = spare(sum(leads(ours, theirs)) > 0)
            if settled or not (plan := self._budget.within(seconds, 2, len(ours))):
                break
            more = self._seeds(plan.episodes)
            ours = ours + (yield Request(newest, more, cut_at))
            theirs = theirs + (yield from self._play(incumbent, more, cut_at))
        if unbeaten:  # a good January proves nothing of the year
            lost = short or not won
        elif self._has_baseline and self._controlled and not lost:
            its = yield from self._play(None, seeds, cut_at)
            lead = sum(leads(played, its))
            lost = (nearer(played, its, self._constraints), lead) < (0, 0)
        if not lost and (won or leads_by(ours, theirs, loss) or not any(leads(ours, theirs))):
            self.incumbent = newest
        chosen, best = (incumbent, kept) if lost else (newest, played)
        self._won, self._rising = lost, sum(leads(ours, theirs)) > 0
        return (yield from self._report(chosen, "selection", cut_at, best, eval=played))

    def _test_target(self, weights: Weights | None, screening: Episodes) -> Evaluation[bool]:
        """A player that seems to meet the target plays fresh episodes until that is decided."""
        target, counters = self._config.stop.target_return, self._counters
        seeming = self._score(screening)
        if target is None or seeming.mean_return < target or not seeming.feasible:
            return False
        counters.target_tests, limit = counters.target_tests + 1, self._budget.limit
        size = max(SMALLEST_ROUND, len(screening), min(self._budget.copies, LARGEST_ROUND))
        seeds, played, passed = self._seeds(size), list[Episode](), None
        while passed is None:
            played += yield from self._play(weights, seeds, limit, urgent=True)
            passed = meets_target(played, target, counters.largest_loss, counters.target_tests)
            seeds = range(seeds.stop, seeds.stop + size * (1 + len(played) // (4 * size)))
        if passed := passed and self._score(played).feasible:
            chosen, _ = yield from self._report(weights, "evaluation", limit, played, eval=played)
            self.incumbent, self._won, self.reached_target = chosen, True, True
        return passed

    def _report(
        self,
        weights: Weights | None,
        source: ScoreSource,
        cut_at: int,
        best: list[Episode],
        **others: Episodes,
    ) -> Evaluation[tuple[Weights | None, list[Episode]]]:
        """The controller plays the very same episodes, and takes its place back if it wins."""
        beside, gains = [episode for each in others.values() for episode in each], []
        seeds = range(best[0].seed, best[-1].seed + 1)
        if self._reserves and (self._controlled or "final" in others):
            weights, best = yield from self._or_reserve(weights, best, seeds, cut_at)
        if self._controlled:
            others["controller"] = its = yield from self._play(None, seeds, cut_at)
            counts = self._has_baseline and not self._are_short(its, cut_at)
            if counts and beats(its, best, 0, self._constraints):
                weights, best, self.incumbent = None, its, None
            beside, gains = [*beside, *its], leads(best, its)
        scores = {
            name: self._score(own, [*best, *beside])
            for name, own in (others | {"best": best}).items()
        }
        is_new = all(weights is not reserve for reserve in self._reserves)
        is_safe = self._constraints and all(map(has_room, scores["best"].constraints))
        if weights and is_new and is_safe:
            self._reserves.appendleft(weights)
        difference = fmean(gains) if gains else None
        self.result = Result(weights, source, scores, difference, confidence_interval(gains))
        return weights, best

    def _or_reserve(
        self, weights: Weights | None, played: list[Episode], seeds: range, cut_at: int
    ) -> Evaluation[tuple[Weights | None, list[Episode]]]:
        """Weights near a bound pass by luck, and may then fail. That must not cost all the gain."""
        if not (weights and self._score(played).feasible):
            for reserve in (own for own in self._reserves if own is not weights):
                if self._score(its := (yield Request(reserve, seeds, cut_at))).feasible:
                    self.incumbent = reserve
                    return reserve, its
        return weights, played

    def _play(
        self, weights: Weights | None, seeds: range, cut_at: int, urgent: bool = False
    ) -> Evaluation[list[Episode]]:
        """The rule does not change, so it plays no episode twice."""
        if weights:
            return (yield Request(weights, seeds, cut_at, urgent))
        known = self._rules_episodes
        if any((seed, cut_at) not in known for seed in seeds):
            played = yield Request(None, seeds, cut_at, urgent)
            latest = list(known.items())[-2 * MOST_EPISODES :]
            self._rules_episodes = known = dict(latest) | {(e.seed, cut_at): e for e in played}
        return [known[seed, cut_at] for seed in seeds]

    def _score(self, episodes: Episodes, beside: Episodes = ()) -> Score:
        return score(episodes, beside, self._constraints)

    def _training_does_better(self) -> bool:
        """Whether any of its latest episodes has beaten the saved score, where that can be told."""
        best = self.result.scores["best"] if self.result else None
        latest = list(self._training_returns)[-LATEST_EPISODES:]
        return best is None or bool(best.cut_at) or max(latest, default=inf) > best.mean_return

    def _for_proof(
        self, plan: Plan, seconds: float, spare: float, players: int, wanted: int = 0
    ) -> Plan:
        """Constraints need narrow intervals, or a policy that just meets them would be lost."""
        enlarged = self._budget.enlarged
        if self._constraints:
            plan = enlarged(plan, PROOF * plan.episodes, min(seconds, PROOF_SECONDS), players)
            wanted = MOST_EPISODES
        return enlarged(plan, wanted, min(seconds, spare), players)

    def _to_see_a_loss(self) -> int:
        """The episodes among which one loss that they missed would hardly change the score."""
        size = abs(self.result.scores["best"].mean_return) if self.result else 0
        return int(min(MOST_EPISODES, self._counters.largest_loss / (SHORTFALL * size or inf)))

    def _to_show_the_lead(self) -> int:
        """The episodes that would narrow its interval to half of the latest lead over the rule."""
        if not ((result := self.result) and result.weights and result.difference_interval):
            return 0
        low, high = result.difference_interval
        lead, error = (high + low) / 2, (high - low) / 2
        narrowing = min(MOST_NARROWING, 2 * error / lead) if lead > 0 else MOST_NARROWING
        return min(MOST_EPISODES, int(result.scores["best"].episodes * narrowing**2))

    def _are_short(self, episodes: Episodes, cut_at: int) -> bool:
        """Whether any was cut for want of time."""
        return cut_at < self._budget.limit and any(each.ending == "cut" for each in episodes)

    @staticmethod
    def _steps_scored(result: Result) -> float:
        """By the closing comparison, which a shorter test would not improve on."""
        return result.scores["final"].mean_steps if "final" in result.scores else 0

    def _loss(self, episodes: Episodes, cut_at: int) -> float:
        """Early weights may be a little better at the start of a year, and know nothing else."""
        short = self._are_short(episodes, cut_at)
        least = CUT_SHORT_LEAD * short * abs(sum(episode.total for episode in episodes))
        return max(self._counters.largest_loss, least)

    @staticmethod
    def _seeds(count: int, fixed: int | None = None) -> range:
        first = 2**29 + secrets.randbelow(2**29) if fixed is None else fixed
        return range(first, first + count)
