"""Delimited text as spreadsheets save it and people type it: its header, rows and numbers."""

import csv
import math
import re
import reprlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain

import numpy as np
from numpy.typing import NDArray

Row = tuple[int, list[str]]  # The line on which a row starts, and its cells.

SEPARATORS = ",;\t|"
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(?P<mark>[.,'\u2019\s])\d{3}(?:(?P=mark)\d{3})*(?P<tail>[.,]\d+)?")
_AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_DECIMAL = re.compile(r"[+-]?\d+([.,])\d+")
_ANGLES = "lat", "lon"  # These columns never have a thousands separator.


class TableError(ValueError):
    """An error in a table, with its fix. `opened` adds the file's name."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.line = line


def quote(text: str) -> str:
    """Text for a message: quoted, short and on one line."""
    shortener = reprlib.Repr()
    shortener.maxstring = 70
    return shortener.repr(text)


def possible_headers(lines: list[str]) -> Iterator[tuple[int, str, list[str]]]:
    """Each line's number with each separator that it might use, and the cells that would give."""
    declared = re.match(r'"?sep=(.)', "".join(lines[:1]), re.IGNORECASE)
    for start in range(len(lines)):
        for separator in (declared[1] if declared else "") + SEPARATORS:
            with suppress(csv.Error, ValueError):  # A title need not be valid CSV.
                cells = next(csv.reader(lines[start:], delimiter=separator, skipinitialspace=True))
                yield start + 1, separator, cells


def filled_rows(lines: Iterable[str], separator: str, first_line: int) -> Iterator[Row]:
    """The non-empty rows."""
    # Without strict, an unclosed quote would silently absorb the rows below it.
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = first_line
    try:
        for cells in reader:
            if "".join(cells).strip():
                yield line, cells
            line = first_line + reader.line_num
    except csv.Error as error:
        reason = quote(str(error))
        raise TableError(f"broken cell ({reason}): close each quote just before a separator", line) from None


def parse_numbers(
    columns: dict[str, list[str]], lines: Sequence[int], separator: str, all_cells: Iterable[str] = ()
) -> dict[str, NDArray[np.float64]]:
    """The columns as finite numbers. They come together because they share one decimal mark.

    `all_cells` are those of the whole file, which are looked at only if that mark is ambiguous.
    """
    mark = _decimal_mark(columns.values(), separator)
    ambiguous = [
        cells for name, cells in columns.items() if name not in _ANGLES and _may_be_grouped(cells, mark)
    ]
    if ambiguous and (mark, separator) != (".", ","):
        angles = (cell for name in _ANGLES for cell in columns.get(name, ()))
        proven = _proven_marks(all_cells) | {mark for cell in angles for mark in ".," if mark in cell}
        # Whole numbers beside 1.200, as in 950, suggest that the point groups thousands.
        has_whole = any(cell.strip().isdecimal() for cells in ambiguous for cell in cells)
        mark = mark if proven == {mark} or not (proven or has_whole) else None
    return {name: _parse_column(name, cells, lines, mark) for name, cells in columns.items()}


def _may_be_grouped(cells: list[str], mark: str | None) -> bool:
    marked = (cell.strip() for cell in cells if mark and mark in cell)
    first = next(marked, "")
    return all(map(_AMBIGUOUS.fullmatch, chain([first], marked)))


def _proven_marks(cells: Iterable[str]) -> set[str]:
    """The marks that some number uses unambiguously as its decimal mark."""
    numbers = (_DECIMAL.fullmatch(text) for cell in cells if not _AMBIGUOUS.fullmatch(text := cell.strip()))
    return {number[1] for number in numbers if number}


def _decimal_mark(columns: Iterable[list[str]], separator: str) -> str | None:
    """The mark to trust in a number such as 1,234, or None if the file leaves it open."""
    text = "\n".join("\n".join(cells) for cells in columns)
    if "," not in text:
        return "."
    if "." in text:
        return None
    # Spreadsheets separate with semicolons because the comma is their decimal mark.
    proven = separator == ";" or any(
        "," in cell and not _GROUPED.fullmatch(cell.strip()) for cells in columns for cell in cells
    )
    return "," if proven else None


def _parse_column(name: str, cells: list[str], lines: Sequence[int], mark: str | None) -> NDArray[np.float64]:
    if mark and "_" not in "".join(cells):
        with suppress(ValueError):  # The slower pass below reads the rarer forms or names the culprit.
            values = np.array([float(cell.replace(mark, ".")) for cell in cells])
            if np.isfinite(values).all():
                return values
    return np.array([_parse_cell(name, cell, line, mark) for cell, line in zip(cells, lines, strict=True)])


def _parse_cell(name: str, cell: str, line: int, mark: str | None) -> float:
    text = cell.strip().replace("\N{MINUS SIGN}", "-")
    if not text:
        raise TableError(f"{name} is empty: fill it in or delete the row", line)
    if mark is None and name not in _ANGLES and _AMBIGUOUS.fullmatch(text):
        raise TableError(
            f"{name} {quote(text)} is ambiguous, as its mark may be decimal or group thousands: "
            "write all numbers with a decimal point and no thousands separator",
            line,
        )
    with suppress(ValueError):
        value = float(_ungrouped(text).replace(",", "."))
        if math.isfinite(value) and "_" not in text:  # float() reads 1_2 as 12.
            return value
    if name in _ANGLES and re.search(r"\d\s*[°'NSEW]|^[NSEW]\s*\d", text.upper()):
        raise TableError(
            f"{name} {quote(text)} must be decimal degrees, negative to the south and west", line
        )
    raise TableError(f"{name} {quote(text)} is not a finite number: write a plain one, such as 1234.5", line)


def _ungrouped(text: str) -> str:
    """Drop thousands separators that cannot be anything else, as in 1 234 and 1.234,5."""
    grouped = _GROUPED.fullmatch(text)
    if grouped and (grouped["mark"] not in ".," or grouped["mark"] not in (grouped["tail"] or ".,")):
        return text.replace(grouped["mark"], "")
    return text
