"""Read a planner's users file: a table of x and y, with an optional weight and id."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

import numpy as np
from numpy.typing import ArrayLike, NDArray

from envpg.errors import InputError
from envpg.relay.table import Row, TableError, filled_rows, parse_numbers, possible_headers, quote

MAX_USERS = 2_000_000
MAX_HEADER_LINE = 100

_NUMERIC = ("x", "y", "weight")
_ALIASES = {"weights": "weight", "ids": "id"}
_UNIT = re.compile(r"[(\[]([^()\[\]]*)[)\]]\s*$")
_LIKE_WEIGHT = re.compile(r"w(ei|ie|e|i)(gh|hg)t|weig|weiht|^w(g?t)?$")
_GEOGRAPHIC = re.compile(r"\b(lat|latitude|lon|lng|longitude|deg|degrees)\b|°|^long$", re.IGNORECASE)
_TOTAL = re.compile(r"\s*((grand |sub-?)?totals?|sum|average|mean)[\s:]*", re.IGNORECASE)
_PLANAR = "x and y must be planar coordinates, so project latitude and longitude first (to UTM, say)"


@dataclass(frozen=True)
class Users:
    """The users in file order: positions [n, 2], weights [n] as given, and ids."""

    positions: NDArray[np.float64]
    weights: NDArray[np.float64]
    ids: tuple[str, ...]

    @staticmethod
    def at(positions: ArrayLike, weights: ArrayLike | None = None) -> "Users":
        """Users from arrays, named user-1, user-2 and so on."""
        positions = np.array(positions, dtype=float)
        if positions.shape[1:] != (2,) or not positions.size or not np.isfinite(positions).all():
            raise InputError("positions must be one or more rows of two finite numbers")
        weights = np.ones(len(positions)) if weights is None else np.array(weights, dtype=float)
        if weights.shape != positions.shape[:1] or not (weights.min() >= 0 and 0 < weights.max() < np.inf):
            raise InputError("weights must be a finite number for each user, none negative and not all zero")
        return Users(positions, weights, tuple(f"user-{number + 1}" for number in range(len(weights))))


@dataclass(frozen=True)
class _Header:
    line: int
    separator: str
    titles: list[str]
    columns: dict[str, int]


def read_users(path: str | Path) -> Users:
    """Read a UTF-8 table of at most `MAX_USERS` users, or raise an `InputError` that names the fix."""
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            return _read(file)
    except TableError as error:
        place = f"{path}, line {error.line}" if error.line else path
        raise InputError(f"{place}: {error}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text: save it as CSV UTF-8") from None
    except OSError as error:
        reason = "it is a folder" if os.path.isdir(path) else error.strerror  # noqa: PTH112 (never raises)
        raise InputError(f"{path}: cannot be read ({reason}): give the path of a readable CSV file") from None


def _read(file: TextIO) -> Users:
    top = list(islice(file, MAX_HEADER_LINE))
    header = _find_header(top)
    rows = filled_rows(chain(top[header.line - 1 :], file), header.separator, header.line)
    next(rows)  # The header itself, which may span several lines.
    lines, cells = _collect(_aligned(rows, header), header)
    ids = cells.pop("id", [""] * len(lines))
    numbers = parse_numbers(cells, lines, header.separator)
    weights = numbers.get("weight", np.ones(len(lines)))
    _check_weights(weights, lines)
    _check_last_row_is_no_sum(numbers, lines)
    return Users(
        positions=np.column_stack([numbers["x"], numbers["y"]]),
        weights=weights,
        ids=tuple(name.strip() or f"user-{number}" for number, name in enumerate(ids, 1)),
    )


def _name(title: str) -> str:
    """A column's title without its case, spacing and unit: 'Weights (kg)' gives 'weight'."""
    name = re.sub(r"[\s_#:-]", "", _UNIT.sub("", title)).lower()
    return _ALIASES.get(name, name)


def _find_header(top: list[str]) -> _Header:
    for line, separator, titles in possible_headers(top):
        if {"x", "y"} <= set(map(_name, titles)):
            columns = _find_columns(titles, line)
            _check_units(titles[columns["x"]], titles[columns["y"]], line)
            return _Header(line, separator, titles, columns)
    raise _explain_missing_header(top)


def _explain_missing_header(top: list[str]) -> TableError:
    if not "".join(top).strip():
        return TableError("no users: start the file with the header x,y and add a row for each user")
    for line, _, titles in possible_headers(top):
        text, names = quote(top[line - 1].strip()), set(map(_name, titles))
        if sum(bool(_GEOGRAPHIC.search(title.strip().replace("_", " "))) for title in titles) > 1:
            return TableError(f"no columns x and y in {text}: {_PLANAR}", line)
        if names & {"x", "y"}:
            missing = "y" if "x" in names else "x"
            return TableError(f"no column {missing} in {text}: add it, or rename the one that holds it", line)
    line, text = next((line, text) for line, text in enumerate(top, 1) if text.strip())
    return TableError(
        f"no columns x and y in {quote(text.strip())} or below, up to line {MAX_HEADER_LINE}: "
        "add a header such as x,y,weight and save as CSV UTF-8",
        line,
    )


def _find_columns(titles: list[str], line: int) -> dict[str, int]:
    names = [_name(title) for title in titles]
    if "id" not in names:
        names = ["id" if name == "userid" else name for name in names]
    columns: dict[str, int] = {}
    for index, name in enumerate(names):
        title = quote(titles[index])
        if name in columns:
            first = quote(titles[columns[name]])
            raise TableError(f"two columns give {name}, {first} and {title}: delete or rename one", line)
        if name in (*_NUMERIC, "id"):
            columns[name] = index
        elif "weight" not in names and _LIKE_WEIGHT.search(titles[index].strip().lower()):
            raise TableError(f"column {title} looks like weights: name it weight, or delete it", line)
    return columns


def _check_units(x_title: str, y_title: str, line: int) -> None:
    both = f"{quote(x_title)} and {quote(y_title)}"
    units = {unit.strip().lower() for unit in _UNIT.findall(x_title) + _UNIT.findall(y_title)}
    if any(map(_GEOGRAPHIC.search, units)):
        raise TableError(f"columns {both} hold angles: {_PLANAR}", line)
    if len(units) > 1:
        raise TableError(f"columns {both} differ in unit: use one unit and name them x and y", line)


def _aligned(rows: Iterator[Row], header: _Header) -> Iterator[Row]:
    """The rows, padded to the header's width. None may have cells that slid out of their columns."""
    width = max(index for index, title in enumerate(header.titles, 1) if title.strip())
    # An unquoted 1,5 can push an empty last cell out, which looks like a trailing separator.
    # The two differ in that a trailing separator is on every row.
    can_slide = header.separator == "," and _name(header.titles[width - 1]) not in _NUMERIC
    first = None
    for row in rows:
        line, cells = row
        first = first or row
        if len(cells) > width and "".join(cells[width:]).strip():
            raise _too_wide(row, header)
        if can_slide and len(cells) != len(first[1]):
            wider = max(first, row, key=lambda each: len(each[1]))
            if len(wider[1]) > len(header.titles):
                raise _too_wide(wider, header)
        yield row if len(cells) >= width else (line, cells + [""] * (width - len(cells)))


def _too_wide(row: Row, header: _Header) -> TableError:
    line, cells = row
    return TableError(
        f"{quote(header.separator.join(cells))} has more cells than the header names: delete or name the "
        "extra ones, quote text that holds a separator, and write numbers as 1234.5",
        line,
    )


def _collect(rows: Iterator[Row], header: _Header) -> tuple[list[int], dict[str, list[str]]]:
    """Each user's line, and the cells of the columns that matter."""
    lines: list[int] = []
    columns: dict[str, list[str]] = {name: [] for name in header.columns}
    targets = [(columns[name], index) for name, index in header.columns.items()]
    id_index = header.columns.get("id", 0)
    for line, cells in rows:
        if len(lines) == MAX_USERS:
            raise TableError(f"more than {MAX_USERS:,} users: merge nearby ones and add their weights", line)
        label = cells[id_index] or next(filter(None, cells))
        if total := _TOTAL.fullmatch(label) or (id_index and _TOTAL.fullmatch(cells[0])):
            raise TableError(f"{quote(total[0])} marks a totals row: delete it, or rename the user", line)
        lines.append(line)
        for column, index in targets:
            column.append(cells[index])
    if not lines:
        raise TableError("no users below the header: add a row for each user", header.line)
    return lines, columns


def _check_weights(weights: NDArray[np.float64], lines: list[int]) -> None:
    if (weights < 0).any():
        first = int(np.argmax(weights < 0))
        raise TableError(f"weight {weights[first]:.15g} is negative: make it zero or more", lines[first])
    if not weights.any():
        raise TableError("all weights are 0: make one positive, or delete the weight column", lines[0])


def _check_last_row_is_no_sum(numbers: dict[str, NDArray[np.float64]], lines: list[int]) -> None:
    """Catch a totals row that has no label, or one in another language."""
    # A few points on a grid often add up by chance, such as the corners of a square.
    if len(lines) < (3 if "weight" in numbers else 6) or not (numbers["x"][-1] or numbers["y"][-1]):
        return
    if all(np.isclose(values[:-1].sum(), values[-1], rtol=1e-6, atol=0) for values in numbers.values()):
        sums = ", ".join(f"{name} {values[-1]:.15g}" for name, values in numbers.items())
        raise TableError(
            f"looks like a totals row, as it sums the rows above ({sums}): delete it, or move a real user up",
            lines[-1],
        )
