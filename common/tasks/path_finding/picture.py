"""Draws a team on its map: each agent is a disc, and its goal a frame of the same colour."""

from colorsys import hsv_to_rgb

import numpy as np

from apex_mesh.common.protocol.wire import Array

PIXELS = 400
GOLDEN_RATIO = 0.618


def picture(walls: Array, places: Array, goals: Array) -> Array:
    cell = max(4, PIXELS // max(walls.shape))
    image = np.where(walls, np.uint8(70), np.uint8(250)).repeat(cell, 0).repeat(cell, 1)
    image = np.stack([image] * 3, axis=-1)
    y, x = np.abs(np.mgrid[:cell, :cell] + 0.5 - cell / 2) / cell
    for cells, shape in (goals, np.maximum(y, x) > 0.37), (places, np.hypot(y, x) < 0.33):
        for agent, (top, left) in enumerate(cells * cell):
            colour = 255 * np.array(hsv_to_rgb(agent * GOLDEN_RATIO % 1, 0.8, 0.85))
            image[top : top + cell, left : left + cell][shape] = colour
    return image
