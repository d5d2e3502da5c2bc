"""Draws each group's mean learning curve, against steps and against time."""

from pathlib import Path
from typing import Any

import numpy as np

from apex_mesh.cli.compare.groups import Group, shown
from apex_mesh.cli.pictures import AXES, CONTROLLER_STYLE, new_picture, save_picture
from apex_mesh.common.protocol.wire import Array
from apex_mesh.common.runs.records import read_history

POINTS, NAMED_SETTINGS = 200, 2
CURVES = {
    "eval_return": "Evaluation return",
    "eval_return_per_step": "Evaluation return per step, as episodes were cut",
    "train_return": "Training return",
}


def draw_groups(groups: list[Group], output: Path) -> None:
    """Of the first kind that every run has."""
    histories = [
        [[row.figures() for row in read_history(r.folder)] for r in g.runs] for g in groups
    ]
    every = [history for runs in histories for history in runs]
    y = next((y for y in CURVES if all(any(y in row for row in h) for h in every)), "train_return")
    picture = new_picture("The picture", 4.5)
    panels, legend, rules = picture.subplots(1, len(AXES), sharey=True), [], []
    for number, (group, runs) in enumerate(zip(groups, histories, strict=True)):
        for axes, x in zip(panels, AXES, strict=True):
            line = _draw_band(axes, *on_one_grid(runs, x, y), colour := f"C{number}")
            where, controller = on_one_grid(runs, x, y.replace("eval", "controller"))
            if len(where) and y != "train_return":
                rules += axes.plot(where, controller.mean(0), color=colour, **CONTROLLER_STYLE)
            axes.set_xlabel(AXES[x])
        named = [f"{name}={shown(v)}" for name, v in group.settings.items()][:NAMED_SETTINGS]
        legend.append((line, ", ".join([f"Group {number + 1}", *named])))
    panels[0].set_ylabel(f"{CURVES[y]}: mean and range")
    save_picture(picture, [*legend, *((rule, "controller") for rule in rules[:1])], output)


def on_one_grid(histories: list[list[dict[str, float]]], x: str, y: str) -> tuple[Array, Array]:
    """[points] and [runs, points], from where all have a score. An ended run keeps its last."""
    curves = [
        np.array([(row[x], row[y]) for row in rows]).T
        for history in histories
        if (rows := [row for row in history if y in row])
    ]
    if not curves:
        return np.empty(0), np.empty((1, 0))
    where = np.linspace(max(c[0, 0] for c in curves), max(c[0, -1] for c in curves), POINTS)
    return where, np.array([np.interp(where, *curve) for curve in curves])


def _draw_band(axes: Any, where: Array, curves: Array, colour: str) -> Any:
    axes.fill_between(where, curves.min(0), curves.max(0), color=colour, alpha=0.2, linewidth=0)
    return axes.plot(where, curves.mean(0), color=colour, marker=".", markevery=POINTS)[0]
