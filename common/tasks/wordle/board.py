"""A game's guesses in their colours, for a terminal or as a picture."""

import numpy as np

from apex_mesh.common.base.errors import import_extra
from apex_mesh.common.protocol.wire import Array
from apex_mesh.common.tasks.wordle.rules import GUESSES, LENGTH

Rows = list[tuple[str, list[int]]]
"""Each guess, and the colours of its letters."""
TILE = 48
# By colour: grey, yellow, green.
_TERMINAL = "\x1b[97;100m", "\x1b[30;43m", "\x1b[30;42m"
_FILLS = "#7b7f85", "#d1a926", "#4d9a51"


def text(rows: Rows) -> str:
    return "\n".join(
        "".join(
            f"{_TERMINAL[c]} {letter} " for letter, c in zip(word.upper(), colours, strict=True)
        )
        + "\x1b[0m"
        for word, colours in rows
    )


def picture(rows: Rows) -> Array:
    import_extra("PIL", "pillow", "A picture of Wordle")
    from PIL import Image, ImageDraw

    image = Image.new("RGB", (LENGTH * TILE, GUESSES * TILE), "white")
    pen = ImageDraw.Draw(image)
    for row, place in np.ndindex(GUESSES, LENGTH):
        x, y = (place + 0.5) * TILE, (row + 0.5) * TILE
        letter, fill = "", "#eeeeee"
        if row < len(rows):
            letter, fill = rows[row][0][place].upper(), _FILLS[rows[row][1][place]]
        half = TILE / 2 - 2
        pen.rectangle((x - half, y - half, x + half, y + half), fill)
        pen.text((x, y), letter, "white", anchor="mm", font_size=0.6 * TILE)
    return np.array(image)
