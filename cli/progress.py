"""A run's progress, redrawn in place on a terminal."""

from datetime import timedelta

from rich.console import Group, RenderableType
from rich.progress_bar import ProgressBar
from rich.table import Table

from apex_mesh.common.protocol.status import Bottleneck, Status

LIMITS: dict[Bottleneck, str] = {
    "actors": "Limited by the env.",
    "learner": "Limited by the learner. More copies would not help.",
    "balanced": "The env and the learner keep pace with each other.",
    "warm-up": "Warming up: learning starts once replay.warmup steps have arrived.",
    "no-actors": "Waiting for the envs to start.",
}


def progress_display(status: Status | None) -> RenderableType:
    if status is None:
        return "Starting..."
    figures = Table(box=None, header_style="dim", padding=(0, 1), pad_edge=False)
    apart = "time", "left", "limit", *(found.constraint for found in status.constraints)
    shown = {name: value for name, value in status.headline().items() if name not in apart}
    for name in shown:
        figures.add_column(name, justify="right", no_wrap=True)
    figures.add_row(*shown.values())
    advice = (
        LIMITS[status.bottleneck] + " More copies would help (--envs)." * status.more_copies_help
    )
    return Group(_time_line(status), figures, *map(str, status.constraints), advice)


def _time_line(status: Status) -> RenderableType:
    spent, left = status.train_seconds, status.seconds_left
    if left is None:
        return f"{timedelta(seconds=round(spent))}, with no time limit. Ctrl-C saves and stops."
    line = Table.grid(padding=(0, 1))
    bar = ProgressBar(total=spent + left, completed=spent, width=40)
    line.add_row(
        str(timedelta(seconds=round(spent))), bar, f"{timedelta(seconds=round(left))} left"
    )
    return line
