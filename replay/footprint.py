"""How much memory a full replay takes. Nothing slow is imported here."""

from math import ceil

import numpy as np
from rich.filesize import decimal

from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.base.machine import machine_bytes
from apex_mesh.common.base.settings import ReplaySettings
from apex_mesh.common.protocol.layout import Column, Layout

FRAME_POINTER = np.dtype("V16")
"""Stands in for a frame: the int64 addresses of its key frame and of its changes, or 0 for none."""


def is_image(column: Column) -> bool:
    """Whether the replay packs these observations."""
    return column.dtype in ("uint8", "bool") and column.nbytes >= 1024


def image_bytes(layout: Layout) -> int:
    """The raw size of one segment's images."""
    observation = layout.rows["obs"]
    return layout.segment_rows * observation.nbytes * is_image(observation)


def row_record(layout: Layout) -> np.dtype[np.void]:
    fields = [
        (name, FRAME_POINTER)
        if name == "obs" and is_image(column)
        else (name, column.dtype, column.shape)
        for name, column in layout.rows.items()
    ]
    return np.dtype(fields, align=True)


def slot_bytes(layout: Layout) -> int:
    """What a segment takes besides its images."""
    per_window = sum(column.nbytes for column in layout.windows.values())
    return layout.segment_rows * row_record(layout).itemsize + layout.segment * per_window


def tree_shape(leaves: int) -> tuple[int, int]:
    """Where a sum-tree's leaves start, and how many nodes it has in all."""
    first_leaf, width = 8, 8
    while width < leaves:
        first_leaf, width = first_leaf + width, 8 * width
    return first_leaf, first_leaf + 8 * ceil(leaves / 8)


def replay_bytes(layout: Layout, settings: ReplaySettings) -> tuple[int, int]:
    """The least and the most. They differ where images are compressed."""
    slots = ceil(settings.capacity / layout.segment_steps)
    tree = 8 * tree_shape(slots * layout.segment)[1]
    fixed, images = slots * slot_bytes(layout) + tree, slots * image_bytes(layout)
    return fixed + (images // layout.segment_rows if settings.compress else images), fixed + images


def describe_need(layout: Layout, settings: ReplaySettings) -> str:
    least, most = map(decimal, replay_bytes(layout, settings))
    return least if least == most else f"{least} to {most}, as its images compress"


def refuse_too_large(needed: int) -> None:
    if needed > (present := machine_bytes()):
        raise ConfigError(
            f"A full replay would take {decimal(needed)}, and this machine or container has "
            f"{decimal(present)}. Lower replay.capacity."
        )
