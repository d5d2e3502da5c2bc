"""Draws the level of each env's next episode, and notes how the episodes went."""

from collections import defaultdict
from collections.abc import Collection

import numpy as np

from apex_mesh.common.envs.curriculum import Levels, Results, frontier, unlocked
from apex_mesh.common.envs.interface import EnvBatch


class LevelSampler:
    """Owns the level of each training env, and the results not yet sent. The acting thread calls
    it.
    """

    def __init__(
        self, levels: Levels, review: float, envs: EnvBatch, rng: np.random.Generator
    ) -> None:
        self._levels, self._review, self._envs, self._rng = levels, review, envs, rng
        self.counted = np.ones(envs.size, bool)
        """The envs that explore little enough for their results to count."""
        self._results: Results = defaultdict(list)
        self.follow(passed=())
        envs.levels[:] = self._draw(envs.size)

    def follow(self, passed: Collection[str]) -> None:
        self._unlocked, self._frontier = (f(self._levels, passed) for f in (unlocked, frontier))

    def next_episodes(self, ended: list[int]) -> None:
        """Call it between the last step of these envs' episodes and their reset."""
        envs = self._envs
        for env, next_level in zip(ended, self._draw(len(ended)), strict=True):
            if self.counted[env] and (level := envs.levels[env]):
                self._results[level].append(bool(envs.successes[env]))
            envs.levels[env] = next_level

    def take_results(self) -> Results:
        results, self._results = dict(self._results), defaultdict(list)
        return results

    def _draw(self, count: int) -> list[str]:
        drawn = []
        for chance, place in self._rng.random((count, 2)).tolist():
            pool = self._unlocked if chance < self._review else self._frontier
            drawn.append(pool[int(place * len(pool))])
        return drawn
