"""How a race times every system: when snapshots are due, and how a peer's are scored."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
from slow_tasks import Race

EPISODES = 20
Act = Callable[[np.ndarray], np.ndarray]
"""The greedy actions for a batch of observations."""
Curve = list[list[float]]
"""The seconds, env steps and score of each snapshot."""


def next_snapshot(seconds: float) -> float:
    return seconds + max(1.0, 0.05 * seconds)


def outcome(curve: Curve, target: float, cap: float, env_steps: int) -> dict[str, Any]:
    """The snapshot from which the score holds, or else the cap and all the `env_steps` by then.

    It holds if no two snapshots in a row miss it afterwards, as one may do by chance. A peer stops
    at its first hit, which therefore counts.
    """
    hits = [point[2] >= target for point in curve]
    lapses = [place for place in range(1, len(hits)) if not (hits[place - 1] or hits[place])]
    hit = next((point for point in curve[max(lapses, default=0) :] if point[2] >= target), None)
    return {
        "seconds": hit[0] if hit else cap,
        "env_steps": hit[1] if hit else env_steps,
        "reached": hit is not None,
        "best_score": max((point[2] for point in curve), default=None),
        "cap": cap,
        "curve": curve,
    }


class Referee:
    """Scores a synchronous peer on the spot. Its copies and the clock stand still meanwhile."""

    def __init__(self, race: Race, seed: int, act: Act) -> None:
        self._race, self._act = race, act
        self._envs = [race.make(delayed=False) for _ in range(EPISODES)]
        self._seeds = np.random.default_rng(seed)
        self._curve: Curve = []
        self._started = self._due = 0.0
        self._env_steps = self._scored_updates = 0

    def start(self) -> None:
        """Call just before the first env step. Later calls do nothing."""
        self._started = self._started or time.perf_counter()

    def goes_on(self, env_steps: int, updates: int) -> bool:
        """Score the policy if it is due and has changed, and say whether to train further."""
        seconds = time.perf_counter() - self._started
        if seconds > self._race.cap:
            return False
        self._env_steps = env_steps
        if seconds >= self._due and updates > self._scored_updates:
            self._curve.append([round(seconds, 2), env_steps, round(self._score(), 2)])
            self._due, self._scored_updates = next_snapshot(seconds), updates
            self._started = time.perf_counter() - seconds
        return not self._curve or self._curve[-1][2] < self._race.target

    def result(self) -> dict[str, Any]:
        return outcome(self._curve, self._race.target, self._race.cap, self._env_steps)

    def _score(self) -> float:
        if self._race.hopeless is not None and (glance := self._mean(2)) < self._race.hopeless:
            return glance
        return self._mean(EPISODES)

    def _mean(self, episodes: int) -> float:
        envs, total = self._envs[:episodes], 0.0
        seen = [env.reset(seed=int(self._seeds.integers(2**31)))[0] for env in envs]
        while envs:
            actions = self._act(np.stack(seen))
            steps = {env: env.step(action) for env, action in zip(envs, actions, strict=True)}
            total += sum(float(step[1]) for step in steps.values())
            envs = [env for env, step in steps.items() if not (step[2] or step[3])]
            seen = [steps[env][0] for env in envs]
        return total / episodes
