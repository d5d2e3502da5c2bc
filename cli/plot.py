"""`apex plot`: learning curves from run folders, as one picture."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import ValidationError

from apex_mesh.common.base.errors import ConfigError, import_extra
from apex_mesh.common.protocol.status import Status
from apex_mesh.common.runs.folder import RunFolder

AXES = {"env_steps": "Env steps", "train_seconds": "Seconds"}


def read_history(folder: RunFolder) -> list[Status]:
    try:
        # What follows the last line break is a row that a live learner is still writing.
        lines = folder.metrics.read_bytes().split(b"\n")[:-1]
    except OSError as error:
        raise ConfigError(f"Cannot read {folder.metrics}: {error.strerror}.") from None
    history = []
    for number, line in enumerate(lines, start=1):
        try:
            history.append(Status.model_validate_json(line))
        except ValidationError:
            raise ConfigError(
                f"Line {number} of {folder.metrics} is not a row of metrics."
            ) from None
    return history


def plot_runs(folders: Sequence[RunFolder], output: Path) -> None:
    histories = {folder.path: read_history(folder) for folder in folders}
    figures = import_extra("matplotlib.figure", "matplotlib", "apex plot")
    picture = figures.Figure(figsize=(11, 4.5), layout="constrained")
    panels = picture.subplots(1, len(AXES), sharey=True)
    for axes, (field, title) in zip(panels, AXES.items(), strict=True):
        for number, history in enumerate(histories.values()):
            x, colour = [getattr(row, field) for row in history], f"C{number}"
            scores = [row.eval_return for row in history]
            axes.plot(x, scores, color=colour, drawstyle="steps-post", linewidth=2)
            axes.plot(x, [row.train_return for row in history], color=colour, alpha=0.3)
        axes.set_xlabel(title)
        axes.grid(alpha=0.2)
    panels[0].set_ylabel("Return: evaluation, and training (pale)")
    names = [str(path).replace("$", r"\$") for path in histories]  # $ would start a formula
    picture.legend(panels[0].lines[::2], names, loc="outside upper center", ncols=3, frameon=False)
    try:
        picture.savefig(output, dpi=120)
    except (OSError, ValueError) as error:
        raise ConfigError(f"Cannot write {output}: {error}.") from None
