"""Draws the level of each env's next episode, and notes how the episodes went."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from apex_mesh.common.envs.curriculum import Results, frontier, unlocked
from apex_mesh.common.spaces.task import Levels


class LevelSampler:
    """Owns each training env's level, and the results not yet sent. The acting thread calls it."""

    def __init__(
        self, levels: Levels, review: float, playing: list[str | None], rng: np.random.Generator
    ) -> None:
        """It writes to `playing`, which the envs read when they reset."""
        self._levels, self._review, self._playing, self._rng = levels, review, playing, rng
        self._results: Results = defaultdict(list)
        self.follow(passed=())
        self.draw(range(len(playing)))

    def follow(self, passed: Collection[str]) -> None:
        self._unlocked, self._frontier = (f(self._levels, passed) for f in (unlocked, frontier))

    def note(self, successes: Mapping[int, bool]) -> None:
        """Count episodes that have just ended, before the next levels are drawn."""
        for env, success in successes.items():
            if level := self._playing[env]:
                self._results[level].append(success)

    def draw(self, envs: Sequence[int]) -> None:
        for env, (chance, place) in zip(
            envs, self._rng.random((len(envs), 2)).tolist(), strict=True
        ):
            pool = self._unlocked if chance < self._review else self._frontier
            self._playing[env] = pool[int(place * len(pool))]

    def take_results(self) -> Results:
        results, self._results = dict(self._results), defaultdict(list)
        return results
