"""The words of a game: the first few of the built-in list, or a user's own."""

import re
from importlib.resources import files

from apex_mesh.common.base.errors import read_text

MOST_WORDS = 20_000
MOST_FILE_BYTES = 2**20
Words = int | str | list[str] | None


def vocabulary(words: Words) -> list[str]:
    """From a count of built-in words (None for all), the path of a list, or the words."""
    if isinstance(words, str):
        return _checked(re.split(r"[\s,]+", read_text(words, MOST_FILE_BYTES)), words)
    if isinstance(words, list):
        return _checked(words, "words")
    built_in = files(__package__).joinpath("words.txt").read_text(encoding="ascii").split()
    if words is not None and not (type(words) is int and 1 <= words <= len(built_in)):
        raise ValueError(f"words must be a count from 1 to {len(built_in)}, or a file's path")
    return built_in[:words]


def _checked(entries: list[str], source: str) -> list[str]:
    entries = [str(entry).strip() for entry in entries if entry]
    for entry in entries:
        if not re.fullmatch("[A-Za-z]{5}", entry):
            raise ValueError(f"{source} holds {entry!r:.40}, which is not five letters from a to z")
    words = list(dict.fromkeys(map(str.lower, entries)))
    if not 1 <= len(words) <= MOST_WORDS:
        raise ValueError(f"{source} holds {len(words):,} words, not 1 to {MOST_WORDS:,}")
    return words
