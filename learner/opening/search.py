"""Looks for the best constant action, and for how far from a baseline it is safe to explore."""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil, inf, sqrt
from statistics import fmean

import numpy as np

from apex_mesh.common.episodes.rules import Dithered
from apex_mesh.common.protocol.wire import Array
from apex_mesh.common.spaces.baseline import WANDERING, Baseline
from apex_mesh.common.spaces.task import TaskSpec
from apex_mesh.learner.opening.trials import Trial, Trials

GLANCE, LOOK, LONGEST = 50, 200, 300
"""The steps of a first look at a rule, of a second, and of the search's episodes."""
GLANCE_SHARE = 0.15
"""The first takes at most this share of the trials' time, since it mostly finds nothing."""
NOISY_STEPS, MOST_NOISY_EPISODES = 100, 8
AT_ONCE = 6
"""Random episodes of up to this many steps leave nothing to learn from."""
CLEARLY, RUINOUSLY = 3, 20
"""The factors by which a constant must beat random play, and by which noise may harm a baseline."""
RUNG, RUNGS, FINEST, MOST_CHOICES = 3.0, 11, 6, 8
"""Magnitudes are tried this factor apart and, if all fail at once, in steps of 2 / 2^FINEST."""
NEGLIGIBLE = 1e-4
"""A merit below this share of random play's is taken for a cost of that size."""
NO_BOUND, STAND_IN = 1e12, 1e3
"""A range that is wider than the first says nothing of what is useful, and counts as the second."""


def exceeds(ours: float, theirs: float, factor: float) -> bool:
    """Whether we earn that many times as much, or cost that many times less."""
    return ours > theirs and ours - theirs > (factor - 1) * min(abs(ours), abs(theirs))


class Search:
    """Owns what has been found so far. It stops wherever the trials' budget does."""

    def __init__(self, trials: Trials, task: TaskSpec, step_seconds: float) -> None:
        self._glance = int(np.clip(GLANCE_SHARE * trials.seconds / step_seconds, 10, GLANCE))
        self._trials, self._task, self._values = trials, task, (values := task.values)
        self._count, self._nothing = values.continuous, values.held(np.zeros_like(values.low))
        limit = np.where(values.high - values.low > NO_BOUND, STAND_IN, inf)
        self._low = np.maximum(values.low, self._nothing - limit)
        self._high = np.minimum(values.high, self._nothing + limit)
        self._middle = self._box((self._low + self._high) / 2)
        self._halves = ((self._high - self._low) / 2)[: self._count]
        self._is_scaled = self._count > 0 and abs(np.hstack([self._low, self._high])).max() <= 1
        self._is_unscaled, self._negligible = self._count > 0 and not self._is_scaled, 0.0
        self._tried: dict[tuple[float, ...], Trial] = {}
        self.noisy: list[Trial] = []
        """The latest play with noise, which shows how the env answers to actions."""

    def around(self, controller: str) -> Baseline:
        played = self._trials.play([Dithered(controller)], self._affordable(LOOK))
        taken = [self._values.of(action) for trial in played for action in trial.steps.actions]
        spans = self._spans(controller, np.array(taken or [self._nothing]), played)
        return Baseline(controller, spans=spans)

    def constant(self) -> Baseline | None:
        """None unless one does clearly better than random play, which is then no place to start."""
        if not (self._is_promising() and self._is_confirmed()):
            return None
        chance = _merit(random := self.noisy)
        # Actions within [-1, 1] were scaled to what is useful, and no reward is nothing to go by.
        is_safe = self._is_scaled and fmean(t.episode.steps for t in random) > AT_ONCE
        if is_safe or not any(self._tried[self._best()].steps.rewards):
            return Baseline(constant=list(map(float, self._best())))
        self._negligible = NEGLIGIBLE * abs(chance)
        if self._count:
            self._improve(chance)
        calm = [self._tried[best := self._best()]]
        if calm[0].timed_out:  # a short episode may have been lucky
            self._play_noisy(Dithered(best), calm[0].episode.steps, first_seed=1, spare=NOISY_STEPS)
            calm, self.noisy = calm + self.noisy, random
            if not exceeds(_merit(calm), chance, CLEARLY):
                return None
        return Baseline(None, list(map(float, best)), self._spans(best, np.array([best]), calm))

    def see_an_end(self, baseline: Baseline | None) -> None:
        """Two episodes tell whether they have one length."""
        rule = Dithered(baseline.controller or (*(baseline.constant or ()),)) if baseline else None
        for seed in range(2):
            ended = [trial for trial in self._trials.played if trial.episode.ending == "whole"]
            if len(ended) == seed and not any(trial.timed_out for trial in ended):
                self._trials.play([rule or self._random], LOOK, [seed + 1])

    def _is_promising(self) -> bool:
        horizon, first = self._affordable(self._glance), []
        if not self._task.masked:
            first = list(dict.fromkeys(map(tuple, [self._nothing, self._middle, *self._choices()])))
        seeds = range(min(MOST_NOISY_EPISODES, ceil(NOISY_STEPS / horizon)))
        rules = [replace(self._random, seed=seed) for seed in seeds] + list(map(Dithered, first))
        played = self._trials.play(rules, horizon, [*seeds, *[0] * len(first)])
        self._tried = dict(zip(first, played[len(seeds) :], strict=False))
        chance = self._play_noisy(self._random, horizon, played=played[: len(seeds)])
        if not self._tried or chance == -inf:
            return False
        cheap = all(trial.stopped for trial in self._tried.values())
        blind = all(trial.merit == chance for trial in self._tried.values())
        shares = list(1 / RUNG ** np.arange(1, RUNGS)) if self._count and (cheap or blind) else []
        shares += [odd / 2**n for n in range(1, FINEST) for odd in range(1, 2**n, 2)] * bool(shares)
        for share in shares:
            if self._trials.spent.env_steps < 2 * LOOK and not self._leads(chance):
                self._try([self._along(share), self._along(-share)], horizon)
        # In a range that nobody scaled, a fatal overdose may well pay better at first.
        lasts = self._lasts(-inf if self._is_unscaled else chance)
        return self._leads(chance) or (lasts and any(trial.stopped for trial in self.noisy))

    def _is_confirmed(self) -> bool:
        """An idle start is often cheaper than a random one, and may end no better."""
        tried, random = self._tried, self.noisy
        if tried[self._best()].timed_out:
            return True
        best = max(tried, key=lambda key: (not tried[key].stopped, tried[key].merit))
        self._try([np.array(best)], horizon := self._look_further(LOOK))
        if not all(trial.stopped for trial in random):
            self._play_noisy(self._random, horizon)
        chance = _merit([trial._replace(horizon=horizon) for trial in self.noisy])
        # Where random play ends every episode in a range that nobody scaled, to last is enough.
        is_fatal = self._is_unscaled and all(trial.stopped for trial in self.noisy)
        return self._leads(chance) or (is_fatal and self._lasts(chance))

    def _improve(self, chance: float) -> None:
        """Down a ladder of magnitudes, then between its rungs, and then one entry at a time."""
        first, known = self._best(), self._tried
        horizon, shares = self._look_further(LONGEST), dict[tuple[float, ...], float]()
        self._try([np.array(first)] * any(first) + [self._middle], horizon)

        def rung(share: float) -> Trial | None:
            shares[key := tuple(self._along(share))] = share
            self._try([np.array(key)], horizon, keep=NOISY_STEPS)
            return None if key == tuple(self._nothing) else self._tried.get(key)

        for sign in 1, -1:
            before, share, skips, stopped = -inf, sign / RUNG, False, False
            while abs(share) > RUNG**-RUNGS and (trial := rung(share)):
                if skips and stopped and not trial.stopped:
                    rung(share * RUNG)  # the most that the env bears may lie between them
                if trial.merit < before and exceeds(before, chance, CLEARLY) and not trial.stopped:
                    break
                skips = not exceeds(trial.merit, chance, 1.2) and first == tuple(self._nothing)
                is_near_the_edge = 2 * trial.episode.steps > horizon and (stopped or trial.stopped)
                skips &= not is_near_the_edge
                before, stopped, share = trial.merit, trial.stopped, share / RUNG ** (1 + skips)
        self._try([np.array(first)], horizon, keep=NOISY_STEPS)
        for power in 0.5, 0.25, 0.125:
            if self._tried and (share := shares.get(self._best(), 0)):
                nearby = share * RUNG ** np.array([-power, power])
                shares |= {tuple(self._along(near)): near for near in nearby}
                self._try(list(map(self._along, nearby)), horizon, keep=NOISY_STEPS)
        if first not in self._tried and all(trial.stopped for trial in self._tried.values()):
            self._tried = known
        for entry in range(self._count) if self._count > 1 else ():
            best = np.array(self._best())
            step = (np.arange(len(best)) == entry) * self._first_spans(best[None])[entry]
            self._try([self._box(best + step), self._box(best - step)], horizon, 2 * NOISY_STEPS)

    def _look_further(self, steps: int) -> int:
        """Returns the new horizon, at which only the episodes that have ended still count."""
        horizon, tried = self._affordable(steps), self._tried.items()
        ended = {key: trial for key, trial in tried if trial.episode.ending != "cut"}
        self._tried = {key: trial._replace(horizon=horizon) for key, trial in ended.items()}
        whole = [t.episode.steps for t in ended.values() if t.timed_out]
        return min([horizon, *whole])

    def _spans(self, base: str | tuple[float, ...], taken: Array, calm: list[Trial]) -> list[float]:
        """From the size of the baseline's actions, and narrowed while such noise ruins it."""
        spans, horizon = self._first_spans(taken), self._affordable(NOISY_STEPS)
        rewards = [reward for trial in calm for reward in trial.steps.rewards[:horizon]]
        lasts, merit = len(rewards) / max(1, len(calm)), self._notable(fmean(rewards or [0]))
        horizon = min([horizon, *(t.episode.steps for t in calm if t.timed_out)])
        if rewards and not any(rewards):
            spans = self._halves
        while rewards:
            rule = Dithered(base, (*spans,), WANDERING / max(1, len(self._values.layout.sizes)))
            noisy = self._play_noisy(rule, horizon, hopeless=merit)
            stops = fmean(trial.episode.steps for trial in self.noisy or calm) < lasts / 2
            ruined = exceeds(merit, noisy, CLEARLY if stops else RUINOUSLY)
            if not (ruined and self.noisy and self._count and merit):
                break
            spans = spans / np.clip(sqrt(abs(noisy / merit) / RUINOUSLY) * 2, 2, 30)
        least = np.where(self._values.whole[: self._count], 1, np.finfo(np.float32).tiny)
        return list(map(float, np.maximum(spans, least)))

    def _first_spans(self, taken: Array) -> Array:
        own = taken[:, : self._count]
        # Where a range leaves out 0, as a set-point's does, an action's size may dwarf it.
        most = np.where(self._nothing[: self._count], self._halves / 5, inf)
        sizes = np.maximum(2 * own.std(0), np.minimum(abs(own).mean(0) / 2, most))
        best = self._notable(max((trial.merit for trial in self._tried.values()), default=-inf))
        harmful = [
            key for key, trial in self._tried.items() if exceeds(best, trial.merit, RUINOUSLY)
        ]
        distances = (abs(np.array(key)[: self._count] - own[0]).max(initial=0) for key in harmful)
        unknown = np.minimum(self._halves / 5, min(filter(None, distances), default=inf))
        spans: Array = np.where(sizes > 0, np.minimum(sizes, self._halves), unknown)
        return np.maximum(spans, self._halves / 5) if self._is_scaled and self._tried else spans

    def _notable(self, merit: float) -> float:
        return merit if abs(merit) > self._negligible else -self._negligible

    def _play_noisy(
        self,
        rule: Dithered,
        horizon: int,
        first_seed: int = 0,
        hopeless: float = -inf,
        spare: int = 0,
        played: Sequence[Trial] = (),
    ) -> float:
        """Returns the mean merit. It stops once that is ruinously below `hopeless`, or before it
        would leave fewer steps than `spare`.
        """
        self.noisy = played = list(played)
        while (missing := NOISY_STEPS - sum(trial.episode.steps for trial in played)) > 0:
            if self._trials.steps_left - horizon < spare or len(played) >= MOST_NOISY_EPISODES:
                break
            each = played[-1].episode.steps if played else horizon
            count = min(self._trials.copies, ceil(missing / max(1, each)))
            seeds = range(first := first_seed + len(played), first + count)
            rules = [replace(rule, seed=seed) for seed in seeds]
            played += (more := self._trials.play(rules, horizon, seeds))
            if not more:
                break
            if hopeless and exceeds(hopeless, _merit(played), RUINOUSLY):
                break
        return _merit(played)

    def _try(self, constants: list[Array], horizon: int, keep: int = 0) -> None:
        """Unless that would leave fewer steps than `keep`."""
        new = [key for key in dict.fromkeys(map(tuple, constants)) if key not in self._tried]
        new = new[: max(0, self._trials.steps_left - keep) // horizon]
        played = self._trials.play(list(map(Dithered, new)), horizon)
        self._tried |= dict(zip(new, played, strict=False))

    def _best(self) -> tuple[float, ...]:
        return max(self._tried, key=lambda key: self._tried[key].merit)

    def _leads(self, merit: float) -> bool:
        return merit > -inf and any(exceeds(t.merit, merit, CLEARLY) for t in self._tried.values())

    def _lasts(self, merit: float) -> bool:
        return any(not trial.stopped and trial.merit > merit for trial in self._tried.values())

    def _affordable(self, horizon: int) -> int:
        return max(1, min(horizon, self._trials.budget // 3))

    @property
    def _random(self) -> Dithered:
        return Dithered((*self._middle,), (*self._halves,), wandering=1)

    def _choices(self) -> list[Array]:
        """The same choice in every discrete part."""
        discrete = np.arange(len(self._nothing)) >= self._count
        most = min(MOST_CHOICES, self._values.layout.sizes.max(initial=0))
        return [self._values.held(np.where(discrete, n, self._nothing)) for n in range(1, most)]

    def _along(self, share: float) -> Array:
        """That share of the way from doing nothing to the upper bounds, or to the lower."""
        far = self._high if share > 0 else self._low
        return self._box(self._nothing + abs(share) * (far - self._nothing))

    def _box(self, values: Array) -> Array:
        """With the discrete parts at their first choices."""
        return self._values.held(values * (np.arange(len(values)) < self._count))


def _merit(trials: list[Trial]) -> float:
    """A failure may be chance, so it counts only if there is nothing else."""
    return fmean([trial.merit for trial in trials if trial.merit > -inf] or [-inf])
