"""Reads named columns from a CSV file, as historians and spreadsheets save one."""

import csv
import re
import unicodedata
from collections.abc import Collection, Iterator
from functools import cached_property
from itertools import chain, islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from apex_mesh.common.base.errors import ConfigError, unknown

MOST_BYTES, MOST_TITLE_LINES = 2**29, 50
MISSING = {
    *("", "-", "--", "?", "na", "n/a", "#n/a", "#nv", "nan", "null", "none", "inf", "-inf"),
    *("#div/0!", "#value!", "#ref!", "#num!"),
    *("bad", "bad input", "no data", "i/o timeout", "comm fail", "shutdown"),
}
SWITCHES = dict.fromkeys(["true", "on", "yes"], "1") | dict.fromkeys(["false", "off", "no"], "0")
_GAPS = " '\u00a0\u202f"


def _number(point: str, groups: str) -> str:
    whole = rf"(\d+|[1-9]\d?\d?([{groups}{_GAPS}]\d\d\d)+)"
    return rf"[-+]?({whole}([{point}]\d*)?|[{point}]\d+)([eE][-+]?\d+)?"


_NOT_A_NUMBER = {
    point: re.compile(rf"^(?!({_number(point, groups)}|nan)$).*", re.MULTILINE)
    for point, groups in (".,", ",.")
}


def _key(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


class Sheet:
    """Its header is the first line that has the columns `wanted`, or with none `any_of` them."""

    def __init__(self, path: str, wanted: Collection[str], any_of: Collection[str] = ()) -> None:
        self.path = path
        try:
            if (file := Path(path).expanduser()).stat().st_size > MOST_BYTES:
                raise ConfigError(
                    f"{path} is larger than {MOST_BYTES // 2**20} MiB. Keep less of it."
                )
            with file.open(encoding="utf-8-sig", errors="replace", newline="") as text:
                top = list(islice(text, MOST_TITLE_LINES))
                start, self._delimiter, self.names = self._find_header(top, wanted, any_of)
                self._rows, self.lines = self._read(chain(top[start:], text), start)
        except OSError as error:
            raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
        if not self._rows:
            raise ConfigError(f"{path} has no rows below its header.")

    def __contains__(self, name: str) -> bool:
        return _key(name) in map(_key, self.names)

    def names_besides(self, names: Collection[str]) -> list[str]:
        return [own for own in self.names if own and _key(own) not in map(_key, names)]

    def texts(self, name: str) -> list[str]:
        places = [n for n, own in enumerate(self.names) if _key(own) == _key(name)]
        if len(places) > 1 and len(places := [n for n in places if self.names[n] == name]) != 1:
            raise ConfigError(f"{self.path} has several columns with the name {name!r}.")
        return [row[places[0]].strip() for row in self._rows]

    def numbers(self, name: str) -> NDArray[np.float64]:
        """NaN stands for a missing value."""
        text = self._spelled(name)
        is_plain = "," not in text and self._delimiter != ";"
        strays = {point: _NOT_A_NUMBER[point].search(text) for point in ".,"[: 2 - is_plain]}
        if not (marks := [point for point, stray in strays.items() if not stray]):
            place = max(stray.start() for stray in strays.values() if stray)
            raise self.fault(name, text.count("\n", 0, place), "is not a number like the others")
        point = marks[0] if len(marks) == 1 else self._decimal_mark(name, text)
        plain = text.translate(str.maketrans(point, ".", _GAPS + ".,".replace(point, "")))
        numbers = np.array(plain.split("\n"), np.float64)
        return np.where(abs(numbers) < np.finfo(np.float32).max, numbers, np.nan)

    def is_numeric(self, name: str) -> bool:
        text = self._spelled(name)
        return not all(pattern.search(text) for pattern in _NOT_A_NUMBER.values())

    def fault(self, name: str, row: int, what: str) -> ConfigError:
        place = f"In line {self.lines[row]} of {self.path}, column {name!r}"
        return ConfigError(f"{place}, {self.texts(name)[row]!r:.40} {what}.")

    def _spelled(self, name: str) -> str:
        """A line for each cell, with digits or `nan` for the words that stand for them."""
        words = dict.fromkeys(MISSING, "nan") | SWITCHES
        cells = (words.get(cell.lower(), cell).replace("\n", " ") for cell in self.texts(name))
        return "\n".join(cells).replace("\u2212", "-")

    def _decimal_mark(self, name: str, text: str) -> str:
        """For a column of numbers like 1,234 or 1.234, which either mark would allow."""
        if not (marked := re.search(r"[.,]", text)):
            return "."
        if mark := self._mark_elsewhere or (self._delimiter + marked[0] == ";," and ","):
            return mark
        what = "may have a decimal mark or one for thousands. Save the numbers without grouping"
        raise self.fault(name, text.count("\n", 0, marked.start()), what + ", or with more digits")

    @cached_property
    def _mark_elsewhere(self) -> str | None:
        """The only one that numbers in the first rows show beyond doubt, if any."""
        cells = {cell.strip() for row in self._rows[:1000] for cell in row}
        allowed = [{p for p in ".," if not _NOT_A_NUMBER[p].search(cell)} for cell in cells]
        marks = set[str]().union(*(own for own in allowed if len(own) == 1))
        return marks.pop() if len(marks) == 1 else None

    def _find_header(
        self, top: list[str], wanted: Collection[str], any_of: Collection[str]
    ) -> tuple[int, str, list[str]]:
        sought = set(map(_key, [*wanted, *any_of]))
        candidates = [
            (
                number + 1,
                delimiter,
                [
                    name.strip()
                    for name in next(
                        csv.reader([line[: 10**5]], delimiter=delimiter, skipinitialspace=True), []
                    )
                ],
            )
            for number, line in enumerate(top)
            for delimiter in ",;\t|"
        ]
        best = max(
            candidates,
            key=lambda own: (len(sought & set(map(_key, own[2]))), len(own[2])),
            default=(0, ",", []),
        )
        found = set(map(_key, best[2]))
        if (
            absent := [name for name in wanted if _key(name) not in found]
            or [*any_of][: not sought & found]
        ):
            if not "".join(top).strip():
                raise ConfigError(f"{self.path} is empty.")
            if "\ufffd" in "".join(top):
                raise ConfigError(f"{self.path} is not UTF-8 text. Save it as CSV UTF-8.")
            raise unknown(f"column of {self.path},", absent[0], best[2])
        while not best[2][-1]:
            best[2].pop()
        return best

    def _read(self, text: Iterator[str], start: int) -> tuple[list[list[str]], list[int]]:
        """Empty rows, a row of units and repeats of the header are passed over. A last row that
        is too short may have been cut off, so its values count as missing.
        """
        reader = csv.reader(text, delimiter=self._delimiter, skipinitialspace=True, strict=True)
        rows, lines, width, short = list[list[str]](), list[int](), len(self.names), None
        try:
            for row in reader:
                if not "".join(row).strip() or row[:width] == self.names:
                    continue
                if short or any(cell.strip() for cell in row[width:]):
                    line, count = short or (start + reader.line_num, len(row))
                    raise ConfigError(
                        f"Line {line} of {self.path} has {count} values, and not {width}."
                    )
                if len(row) < width:
                    short, row = (start + reader.line_num, len(row)), [""] * width
                if rows or any(re.fullmatch(r"\s*[-+]?[\d.,\s]*\d(e.+)?\s*", c, re.I) for c in row):
                    rows.append(row)
                    lines.append(start + reader.line_num)
        except csv.Error as error:
            raise ConfigError(
                f"Cannot read line {start + reader.line_num} of {self.path}: {error}."
            ) from None
        return rows, lines
