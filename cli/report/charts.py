"""Small line charts as SVG, so that the report needs no library and no script."""

from collections.abc import Mapping, Sequence
from html import escape

import numpy as np

from apex_mesh.common.protocol.wire import Array

WIDTH, HEIGHT, LEFT, TOP, BOTTOM = 330, 62, 44, 14, 12
MOST_POINTS = 600
Line = tuple[Sequence[float], Sequence[float]]


def chart(title: str, lines: Mapping[str, Line], unit: str = "") -> str:
    """Each line is drawn in the style of its name, as steps. `unit` follows the last x."""
    points = {name: _thinned(np.array(line, float)) for name, line in lines.items()}
    if not (points := {name: own for name, own in points.items() if own.size}):
        return ""
    together = np.hstack(list(points.values()))
    low, high = together.min(1), together.max(1)
    scale = np.array([WIDTH - LEFT - 4, TOP + BOTTOM - HEIGHT]) / np.where(
        high > low, high - low, 1
    )
    shapes = []
    for name, own in reversed(points.items()):
        x, y = (own - low[:, None]) * scale[:, None] + [[LEFT], [HEIGHT - BOTTOM]]
        steps = "".join(f"H{right:.1f}V{level:.1f}" for right, level in zip(x, y, strict=True))
        shapes.append(f'<path class="{name}" d="M{x[0]:.1f} {y[0]:.1f}{steps}"/>')
    labels = [
        f'<text class="title" x="{LEFT}" y="9">{escape(title)}</text>',
        f'<text x="{LEFT - 4}" y="{TOP + 5}">{high[1]:.4g}</text>' * bool(high[1] > low[1]),
        f'<text x="{LEFT - 4}" y="{HEIGHT - BOTTOM}">{low[1]:.4g}</text>',
        f'<text x="{WIDTH - 4}" y="{HEIGHT - 2}">{high[0]:,.0f} {unit}</text>' * bool(unit),
    ]
    return f'<svg role="img" viewBox="0 0 {WIDTH} {HEIGHT}">{"".join(shapes + labels)}</svg>'


def _thinned(points: Array) -> Array:
    """Each stretch keeps its lowest and its highest, so that no peak is lost."""
    points = points[:, np.isfinite(points).all(0)]
    if points.shape[1] <= MOST_POINTS:
        return points
    stretches = np.array_split(np.arange(points.shape[1]), MOST_POINTS // 2)
    ends = [own[[points[1, own].argmin(), points[1, own].argmax()]] for own in stretches]
    return points[:, np.unique(ends)]
