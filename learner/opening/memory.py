"""Measures whether the past predicts an env better than the present does, and whether actions do.

It fits the next reward and the change of the observation by kernel ridge regression, and scores
each fit on stretches of steps that it has not seen.
"""

from collections.abc import Sequence

import numpy as np

from apex_mesh.common.episodes.trajectories import Trajectory
from apex_mesh.common.protocol.wire import Array
from apex_mesh.common.spaces.task import TaskSpec

FEWEST_STEPS, MOST_STEPS, MOST_INPUTS = 60, 200, 256
LONGEST_LAG, FEWEST_FRAMES, FOLDS, RIDGES = 8, 4, 10, (1e-3, 0.03, 1.0)
OBSERVATION_GAIN, REWARD_GAIN, DELAY_GAIN = 0.25, 0.5, 0.3
"""The share of the variance that an earlier step must explain, beyond what the present does. The
last is for its action alone and any one reading, since a delay may show in few of many."""
ACTION_GAIN, SMOOTH = 0.3, 0.9
"""The share that an action must explain of what the observation does not, and the correlation of a
smooth reading with the one before it."""


def frames_needed(episodes: Sequence[Trajectory], task: TaskSpec) -> int:
    """1 unless there is a clear sign of a delay, or of state that is not in view."""
    if not _can_tell(episodes, task):
        return 1
    gains = lag_gains(episodes, task) / [OBSERVATION_GAIN, REWARD_GAIN, DELAY_GAIN]
    best = [int(own.argmax()) + 1 for own in gains.T if own.max() > 1]
    return max(FEWEST_FRAMES, max(best) + 1) if best else 1


def is_sluggish(episodes: Sequence[Trajectory], task: TaskSpec) -> bool:
    """Whether the readings move smoothly, and an action shows in none of them for several steps."""
    if not _can_tell(episodes, task):
        return False
    seen, taken, targets, ages = _table(episodes, task)
    later = np.flatnonzero(ages)
    moves = np.square(seen[later] - seen[later - 1])[:, seen.any(0)]
    if not moves.size or 1 - np.median(moves.mean(0)) / 2 < SMOOTH:
        return False
    present = 1 + _similarity(seen)
    errors = _errors(present**2, targets)
    for lag in range(LONGEST_LAG + 1):
        _, acted = _earlier(seen, taken, ages, lag)
        aided = _errors(present * (present + 2 * _similarity(acted)), targets)
        if (aided < (1 - ACTION_GAIN) * errors).any():
            return False
    return True


def lag_gains(episodes: Sequence[Trajectory], task: TaskSpec) -> Array:
    """[lags, 3]: what each earlier step adds for the observation and the reward, and its action."""
    seen, taken, targets, ages = _table(episodes, task)
    varies, now = np.asarray(targets.any(0)), np.hstack([seen, taken])
    present = (1 + _similarity(now)) ** 2
    errors, gains = _errors(present, targets), []
    for lag in range(1, LONGEST_LAG + 1):
        saw, acted = _earlier(seen, taken, ages, lag)
        past = _similarity(acted) + _similarity(saw) * (1 + _similarity(taken))
        gain = errors - _errors(present + 2 * past, targets)
        delayed = errors - _errors(present + 2 * _similarity(acted), targets)
        gains.append([gain[:-1].sum() / max(1, varies[:-1].sum()), gain[-1], delayed.max()])
    return np.array(gains)


def _earlier(seen: Array, taken: Array, ages: Array, lag: int) -> tuple[Array, Array]:
    """Before an episode's start stand its first observation and no action."""
    rows = np.arange(len(ages)) - np.minimum(lag, ages)
    return seen[rows], taken[rows] * (ages >= lag)[:, None]


def _can_tell(episodes: Sequence[Trajectory], task: TaskSpec) -> bool:
    steps = sum(len(episode.rewards) for episode in episodes)
    return steps >= FEWEST_STEPS and task.flat_observation.size + task.values.width <= MOST_INPUTS


def _table(episodes: Sequence[Trajectory], task: TaskSpec) -> tuple[Array, Array, Array, Array]:
    """Each step's observation, action and what followed, all standardised, and its number."""
    parts = zip(*(_columns(each, task) for each in episodes if each.rewards), strict=True)
    seen, taken, targets, ages = (np.concatenate(part)[:MOST_STEPS] for part in parts)
    return _standardised(seen), _standardised(taken), _standardised(targets), ages


def _columns(episode: Trajectory, task: TaskSpec) -> tuple[Array, Array, Array, Array]:
    rows, count = episode.rows(task), len(episode.rewards)
    seen = np.nan_to_num(rows["obs"].reshape(count + 1, -1).astype(float), posinf=0, neginf=0)
    taken = np.array([task.values.features(task.values.of(a)) for a in episode.actions])
    targets = np.column_stack([np.diff(seen, axis=0), episode.rewards])
    return seen[:-1], taken, targets, np.arange(count)


def _standardised(columns: Array) -> Array:
    """Outliers, such as a reward at an episode's end, are clipped first."""
    columns = columns.clip(*np.quantile(columns, [0.03, 0.97], axis=0))
    spread = columns.std(0)
    varies = spread > 1e-7 * abs(columns).max(0)
    scaled: Array = varies * (columns - columns.mean(0)) / np.where(varies, spread, 1)
    return scaled


def _similarity(features: Array) -> Array:
    products: Array = features @ features.T / max(1, features.any(0).sum())
    return products


def _errors(kernel: Array, targets: Array) -> Array:
    """For each target, the share of its variance that the best ridge leaves unexplained."""
    shares = [targets.any(0) * 1.0]
    for ridge in RIDGES:
        inverse = np.linalg.inv(kernel + ridge * np.eye(len(kernel)))
        weights, folds = inverse @ targets, np.array_split(np.arange(len(kernel)), FOLDS)
        held_out = [np.linalg.solve(inverse[np.ix_(own, own)], weights[own]) for own in folds]
        shares.append(np.square(np.concatenate(held_out)).mean(0))
    least: Array = np.min(shares, axis=0)
    return least
