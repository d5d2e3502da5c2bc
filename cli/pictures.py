"""What `apex plot` and `apex compare` share of matplotlib. Users' names are never formulas."""

from pathlib import Path
from typing import Any

from apex_mesh.common.base.errors import ConfigError, import_extra

AXES = {"env_steps": "Env steps", "train_seconds": "Seconds"}
CONTROLLER_STYLE = {"linestyle": "--", "linewidth": 1, "drawstyle": "steps-post"}


def new_picture(command: str, height: float) -> Any:
    figures = import_extra("matplotlib.figure", "matplotlib", command)
    return figures.Figure(figsize=(11, height), layout="constrained")


def as_text(name: object) -> str:
    return str(name).replace("$", r"\$")


def save_picture(picture: Any, legend: list[tuple[Any, object]], output: Path) -> None:
    for axes in picture.axes:
        axes.grid(alpha=0.2)
    if legend:
        lines, names = zip(*legend, strict=True)
        labels = list(map(as_text, names))
        columns = max(1, 110 // (max(map(len, labels)) + 8))
        picture.legend(lines, labels, loc="outside upper center", ncols=columns, frameon=False)
    try:
        picture.savefig(output, dpi=120)
    except (OSError, ValueError) as error:
        raise ConfigError(f"Cannot write {output}: {error}.") from None
