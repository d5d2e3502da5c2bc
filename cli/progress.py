"""A run's progress, redrawn in place on a terminal."""

from rich.console import RenderableType
from rich.table import Table

from apex_mesh.common.protocol.status import Status


def progress_table(status: Status | None) -> RenderableType:
    if status is None:
        return "Starting..."
    table = Table(box=None, header_style="dim", padding=(0, 1), pad_edge=False)
    for name in status.headline():
        table.add_column(name, justify="right", no_wrap=True)
    table.add_row(*status.headline().values())
    return table
