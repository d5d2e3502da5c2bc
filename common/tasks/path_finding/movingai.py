"""Reads the .map and .scen files of the MovingAI benchmarks (Sturtevant 2012)."""

import numpy as np

from apex_mesh.common.base.errors import read_text
from apex_mesh.common.protocol.wire import Array

OPEN, CLOSED = ".GS", "@OTW"
MOST_SIDE = 1024
MOST_FILE_BYTES = 2**23


def read_map(path: str) -> list[str]:
    """The rows of cells."""
    words = read_text(path, MOST_FILE_BYTES).split()
    names = [word.lower() for word in words[:7:2]]
    if sorted(names) != ["height", "map", "type", "width"] or names[-1] != "map":
        raise ValueError(f"{path} does not start with the lines type, height, width and map")
    header, rows = dict(zip(names, words[1::2], strict=False)), words[7:]
    widths = sorted({len(row) for row in rows})
    if (header["height"], [header["width"]]) != (str(len(rows)), list(map(str, widths))):
        raise ValueError(
            f"{path} promises {header['height']:.9} rows of {header['width']:.9} cells, and has "
            f"{len(rows)} rows of {' or '.join(map(str, widths[:3])) or 0}"
        )
    return rows


def walls_of(rows: list[str]) -> Array:
    if not 1 <= len(rows) <= MOST_SIDE or any(
        len(r) != len(rows[0]) or len(r) > MOST_SIDE for r in rows
    ):
        raise ValueError(f"a map must be a rectangle with sides of 1 to {MOST_SIDE} cells")
    cells = np.array([list(row.upper()) for row in rows])
    if strays := set(np.unique(cells).tolist()) - set(OPEN + CLOSED):
        raise ValueError(f"the map holds {min(strays)!r}, which is none of {OPEN + CLOSED}")
    return np.isin(cells, list(CLOSED))


def read_scenario(path: str, walls: Array) -> list[list[int]]:
    """For each agent, the x and y of its start and of its goal."""
    trips, size = [], list(walls.shape[::-1])
    for number, line in enumerate(read_text(path, MOST_FILE_BYTES).splitlines(), 1):
        fields = line.split()
        if not fields or fields[0].lower() == "version":
            continue
        # Counted from the end, as a map's name may hold spaces.
        if len(fields) < 9 or not all(field.isdecimal() for field in fields[-7:-1]):
            raise ValueError(f"line {number} of {path} lacks the nine fields of a scenario")
        numbers = list(map(int, fields[-7:-1]))
        if numbers[:2] != size:
            raise ValueError(f"line {number} of {path} is for a map of {numbers[:2]}, not {size}")
        trips.append(numbers[2:])
    return trips
