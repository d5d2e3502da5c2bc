"""`apex plot`: learning curves from run folders, as one picture."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from apex_mesh.cli.pictures import AXES, CONTROLLER_STYLE, as_text, new_picture, save_picture
from apex_mesh.common.runs.folder import RunFolder
from apex_mesh.common.runs.records import read_history

Figures = list[dict[str, float]]
RETURN_HEIGHT, INFO_HEIGHT = 4.5, 1.8


def plot_runs(folders: Sequence[RunFolder], output: Path) -> None:
    """The return against steps and time, and below it a row for each number in `info`."""
    histories = {folder.path: read_history(folder) for folder in folders}
    rows = [row for history in histories.values() for row in history]
    names = list(dict.fromkeys(name for row in rows for name in row.train_info | row.eval_info))
    runs = [[row.figures() for row in history] for history in histories.values()]
    heights = [RETURN_HEIGHT] + [INFO_HEIGHT] * len(names)
    picture = new_picture("apex plot", sum(heights))
    grid = picture.add_gridspec(len(heights), 1, height_ratios=heights)
    cut = "_per_step" * any(history and bool(history[-1].cut_at) for history in histories.values())
    panels = grid[0].subgridspec(1, len(AXES)).subplots(sharey=True)
    for axes, x in zip(panels, AXES, strict=True):
        lines, rules = _draw(axes, runs, x, "{}_return" + cut)
    panels[0].set_ylabel(
        "Return per step, as episodes were cut"
        if cut
        else "Return: evaluation, and training (pale)"
    )
    for row, name in enumerate(names, start=1):
        kinds = "sum", "mean", "last"
        for axes, kind in zip(grid[row].subgridspec(1, 3).subplots(), kinds, strict=True):
            _draw(axes, runs, "env_steps", f"{{}}_info/{name}/{kind}")
            axes.set_title(f"{as_text(name)}: {kind}", fontsize=10)
    legend: list[tuple[Any, object]] = list(zip(lines, histories, strict=True))
    save_picture(picture, legend + [(rule, "controller") for rule in rules[:1]], output)


def _draw(axes: Any, runs: list[Figures], x: str, pattern: str) -> tuple[list[Any], list[Any]]:
    """`pattern` is a figure's name, with {} for its source. Returns the runs' and rules' lines."""
    lines, rules = [], []
    for number, run in enumerate(runs):
        train, scores, controller = (
            [row.get(pattern.replace("{}", source, 1)) for row in run]
            for source in ("train", "eval", "controller")
        )
        where, colour = [row[x] for row in run], f"C{number}"
        lines += axes.plot(where, scores, color=colour, drawstyle="steps-post", linewidth=2)
        axes.plot(where, train, color=colour, alpha=0.3)
        if any(value is not None for value in controller):
            rules += axes.plot(where, controller, color=colour, **CONTROLLER_STYLE)
    axes.set_xlabel(AXES[x])
    return lines, rules
