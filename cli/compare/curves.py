"""Draws each group's mean learning curve, against steps and against time."""

from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from apex_mesh.cli.compare.groups import Group, shown
from apex_mesh.cli.pictures import AXES, CONTROLLER_STYLE, new_picture, save_picture
from apex_mesh.common.protocol.status import Status
from apex_mesh.common.protocol.wire import Array
from apex_mesh.common.runs.records import read_history

POINTS, NAMED_SETTINGS = 200, 2


def draw_groups(groups: list[Group], output: Path) -> None:
    """Evaluation returns or, unless every run has some, training returns."""
    histories = [[read_history(run.folder) for run in group.runs] for group in groups]
    evaluated = all(any(row.eval_return is not None for row in h) for g in histories for h in g)
    y, picture = "eval_return" if evaluated else "train_return", new_picture("The picture", 4.5)
    panels, legend, rules = picture.subplots(1, len(AXES), sharey=True), [], []
    for number, (group, runs) in enumerate(zip(groups, histories, strict=True)):
        controllers = [run.status.controller_return for run in group.runs]
        for axes, x in zip(panels, AXES, strict=True):
            where, curves = on_one_grid(runs, x, y)
            line = _draw_band(axes, where, curves, colour := f"C{number}")
            if known := [value for value in controllers if value is not None]:
                rules.append(axes.axhline(fmean(known), color=colour, **CONTROLLER_STYLE))
            axes.set_xlabel(AXES[x])
        named = [f"{name}={shown(v)}" for name, v in group.settings.items()][:NAMED_SETTINGS]
        legend.append((line, ", ".join([f"Group {number + 1}", *named])))
    panels[0].set_ylabel(f"{'Evaluation' if evaluated else 'Training'} return: mean and range")
    save_picture(picture, [*legend, *((rule, "controller") for rule in rules[:1])], output)


def on_one_grid(histories: list[list[Status]], x: str, y: str) -> tuple[Array, Array]:
    """[points] and [runs, points], from where all have a score. An ended run keeps its last."""
    curves = [
        np.array([(getattr(row, x), getattr(row, y)) for row in rows]).T
        for history in histories
        if (rows := [row for row in history if getattr(row, y) is not None])
    ]
    if not curves:
        return np.empty(0), np.empty((1, 0))
    where = np.linspace(max(c[0, 0] for c in curves), max(c[0, -1] for c in curves), POINTS)
    return where, np.array([np.interp(where, *curve) for curve in curves])


def _draw_band(axes: Any, where: Array, curves: Array, colour: str) -> Any:
    axes.fill_between(where, curves.min(0), curves.max(0), color=colour, alpha=0.2, linewidth=0)
    return axes.plot(where, curves.mean(0), color=colour, marker=".", markevery=POINTS)[0]
