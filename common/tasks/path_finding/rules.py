"""Distances, moves and views, compiled. Places are (row, column) on a map with a wall margin."""

import numpy as np

from apex_mesh.common.base.kernels import kernel
from apex_mesh.common.protocol.wire import Array

SIGHT = 4
"""An agent sees this many cells in each direction. The margin is as wide."""
VIEW = 2 * SIGHT + 1
HEARD = 2
MOVES = np.array([[0, 0], [-1, 0], [1, 0], [0, -1], [0, 1]])
"""Stay, up, down, left, right."""
UNREACHABLE = np.iinfo(np.int32).max


@kernel()
def distances(walls: Array, row: int, column: int) -> Array:
    """The steps from each cell to (row, column), breadth first."""
    steps = np.full(walls.shape, UNREACHABLE, np.int32)
    steps[row, column] = 0
    queue, done = [(row, column)], 0
    while done < len(queue):
        row, column = queue[done]
        done += 1
        for move in range(1, len(MOVES)):
            near = row + MOVES[move, 0], column + MOVES[move, 1]
            if not walls[near] and steps[near] == UNREACHABLE:
                steps[near] = steps[row, column] + 1
                queue.append(near)
    return steps


@kernel()
def blocked_moves(walls: Array, places: Array, wanted: Array, order: Array) -> Array:
    """Which agents may not go to the places that they want. Following and rotating are legal.

    Of those who want one cell, the first in `order` gets it.
    """
    here = places[:, 0] * walls.shape[1] + places[:, 1]
    there = wanted[:, 0] * walls.shape[1] + wanted[:, 1]
    blocked: Array = walls.ravel()[there]
    for agent in order:
        for other in order:
            swap = other != agent and there[agent] == here[other] and there[other] == here[agent]
            blocked[agent] |= swap
    changed = True
    while changed:  # an agent that is held up may hold up those behind it
        changed = False
        for rank, agent in enumerate(order):
            if blocked[agent] or there[agent] == here[agent]:
                continue
            for other_rank, other in enumerate(order):
                stays = blocked[other] or there[other] == here[other]
                end = here[other] if stays else there[other]
                if end == there[agent] and (stays or other_rank < rank):
                    blocked[agent] = changed = True
    return blocked


@kernel()
def look(walls: Array, steps: Array, places: Array, views: Array, neighbours: Array) -> None:
    """Fill in each agent's view [6, VIEW, VIEW] and its nearest neighbours within that."""
    for agent in range(len(places)):
        top, left = places[agent] - SIGHT
        view, own = views[agent], steps[agent]
        for y, x in np.ndindex(VIEW, VIEW):
            row, column = top + y, left + x
            view[1, y, x] = walls[row, column]
            if not walls[row, column]:
                for move in range(1, len(MOVES)):
                    then = own[row + MOVES[move, 0], column + MOVES[move, 1]]
                    view[1 + move, y, x] = then < own[row, column]
        seen = []
        for other in range(len(places)):
            y, x = places[other, 0] - top, places[other, 1] - left
            if other != agent and 0 <= y < VIEW and 0 <= x < VIEW:
                view[0, y, x] = True
                seen.append(((y - SIGHT) ** 2 + (x - SIGHT) ** 2, y, x, other))
        for slot, (_, _, _, other) in enumerate(sorted(seen)[:HEARD]):
            neighbours[agent, slot] = other
