"""Random maps, and random starts and goals on them."""

from typing import NamedTuple

import numpy as np

from apex_mesh.common.protocol.wire import Array
from apex_mesh.common.tasks.path_finding.rules import SIGHT, UNREACHABLE, distances

TRIES = 100


class Instance(NamedTuple):
    walls: Array
    """With a margin of `SIGHT` walls all around, which places count too."""
    starts: Array
    goals: Array


def with_margin(walls: Array) -> Array:
    return np.pad(walls, SIGHT, constant_values=True)


def place_team(walls: Array, agents: int, rng: np.random.Generator) -> Instance | None:
    """Distinct starts and goals, each pair in one region. None if the map has no room for them."""
    free, pairs = ~walls, []
    for start in rng.permutation(np.argwhere(free)):
        if free[tuple(start)]:
            free[tuple(start)] = False
            if len(goals := np.argwhere(free & (distances(walls, *start) < UNREACHABLE))):
                goal = goals[rng.integers(len(goals))]
                free[tuple(goal)] = False
                pairs.append((start, goal))
        if len(pairs) == agents:
            return Instance(walls, *np.stack(pairs, axis=1))
    return None


def random_instance(size: int, density: float, agents: int, rng: np.random.Generator) -> Instance:
    for _ in range(TRIES):
        if instance := place_team(with_margin(rng.random((size, size)) < density), agents, rng):
            return instance
    raise ValueError(f"{agents} agents do not fit on {size}x{size} cells at density {density:.2g}")
