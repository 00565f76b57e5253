"""Finding a table's header, and collecting the columns that are wanted below it."""

import gc
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np
from numpy.typing import NDArray

from envpg.errors import InputError, suggestion
from envpg.sheets.cells import (
    SEPARATORS,
    Row,
    TableError,
    filled_rows,
    parse_numbers,
    possible_headers,
    quote,
)

MAX_HEADER_LINE = 100
ROUNDED_TOTAL = 0.005  # how far a total may be from the sum of its rounded parts, as a share
UNIT = re.compile(r"[(\[]([^()\[\]]*)[)\]]\s*$")
_TOTAL = re.compile(r"\s*((grand |sub-?)?totals?|sum|average|mean)[\s:]*", re.IGNORECASE)
_SUM_WORD = re.compile(r"\b(sub)?totals?\b|\bsum\b", re.IGNORECASE)
_TOTAL_WORD = re.compile(r"(totals?|sum|average|mean)\b")


class Header(NamedTuple):
    line: int
    separator: str
    titles: list[str]
    numeric: dict[str, int]  # the index of each column of numbers that is wanted
    label: int | None = None  # that of the column which names the rows

    @property
    def has_commas(self) -> bool:
        """Whether the file is comma-separated, in which case points do not group thousands."""
        return self.separator == "," and len(self.titles) > 1


class Sheet(NamedTuple):
    lines: Sequence[int]
    numbers: dict[str, NDArray[np.float64]]
    labels: list[str]
    titles: tuple[str, ...] = ()  # of the columns of numbers, as the file has them
    width: int = 0  # how many columns it has in all


@contextmanager
def opened(path: str | Path) -> Iterator[TextIO]:
    """A UTF-8 file, whose faults are raised as an `InputError` with its name."""
    collecting = gc.isenabled()
    gc.disable()  # Garbage collection of millions of new objects takes longer than reading them.
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            yield file
    except TableError as error:
        place = f"{path}, line {error.line}" if error.line else path
        raise InputError(f"{place}: {error}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text: save it as CSV UTF-8, or as GeoJSON") from None
    except OSError as error:
        reason = "it is a folder" if os.path.isdir(path) else error.strerror  # noqa: PTH112 (never raises)
        raise InputError(f"{path}: cannot be read ({reason}): give the path of a readable file") from None
    finally:
        if collecting:
            gc.enable()


def plain_name(title: str) -> str:
    """A column's title without its case, spacing and unit: 'Peak load (kW)' gives 'peakload'."""
    return re.sub(r"[\s_#:.-]", "", UNIT.sub("", title)).casefold()


def titled(name: str, titles: list[str]) -> list[int]:
    """The columns with this title. What it has in brackets, a unit or a year, must not differ from theirs."""

    def bracketed(title: str) -> str:
        return "".join(UNIT.findall(title)).replace(" ", "").casefold()

    places = [index for index, title in enumerate(titles) if plain_name(title) == plain_name(name)]
    exact = [index for index in places if bracketed(titles[index]) == bracketed(name)]
    return exact or [index for index in places if not (bracketed(name) and bracketed(titles[index]))]


def read_sheet(file: TextIO, find_header: Callable[[list[str]], Header]) -> Sheet:
    """Read the columns that `find_header` picks from the file's first lines."""
    top = list(islice(file, MAX_HEADER_LINE))
    header = find_header(top)
    text = [*top[header.line - 1 :], *file]
    sheet = _plain_sheet(text, header) or _checked_sheet(text, header)
    return sheet._replace(
        titles=tuple(header.titles[index] for index in header.numeric.values()), width=len(header.titles)
    )


def _plain_sheet(text: list[str], header: Header) -> Sheet | None:
    """A fast path through NumPy, over twice as fast. None if any cell needs interpreting."""
    whole, wanted = "".join(text[1:]).lower(), set(header.numeric.values())
    words = len(wanted) < len(header.titles) and _TOTAL_WORD.search(whole)
    is_quoted = '"' in whole or text[0].count('"') % 2
    is_full = header.titles[-1].strip() and whole.strip()
    if is_quoted or words or not is_full or header.separator not in SEPARATORS:
        return None
    kinds = ["f8" if i in wanted else "O" if i == header.label else "U1" for i in range(len(header.titles))]
    try:
        rows = np.loadtxt(text[1:], [("", kind) for kind in kinds], None, header.separator, ndmin=1)
    except ValueError, TypeError:
        return None
    numbers = {name: rows[f"f{index}"].copy() for name, index in header.numeric.items()}
    if len(rows) < len(text) - 1 or header.label in wanted or not np.isfinite(list(numbers.values())).all():
        return None
    if not header.has_commas and any(_looks_grouped(values, whole) for values in numbers.values()):
        return None
    labels = [""] * len(rows) if header.label is None else list(map(str.strip, rows[f"f{header.label}"]))
    return Sheet(range(header.line + 1, header.line + len(text)), numbers, labels)


def _looks_grouped(values: NDArray[np.float64], text: str) -> bool:
    """Whether these could be whole numbers such as 1.200, whose point was misread as a decimal one."""
    fractions = values[values % 1 != 0]
    has_three_decimals = (abs(fractions) >= 1).all() and (fractions.round(3) == fractions).all()
    return bool(has_three_decimals and (fractions.size or ".000" in text))


def _checked_sheet(text: list[str], header: Header) -> Sheet:
    rows = filled_rows(text, header.separator, header.line)
    next(rows)  # The header itself, which may span several lines.
    lines, labels, named_total = list[int](), [], []
    columns: dict[str, list[str]] = {name: [] for name in header.numeric}
    targets = [(columns[name], index) for name, index in header.numeric.items()]
    label, may_total = header.label or 0, _TOTAL_WORD.search("".join(text[1:]).lower())
    for line, cells in _aligned(rows, header):
        first = cells[label] or next(filter(None, cells))
        if total := _TOTAL.fullmatch(first) or (label and _TOTAL.fullmatch(cells[0])):
            raise TableError(f"{quote(total[0])} marks a totals row: delete it, or rename it", line)
        if may_total and any(map(_SUM_WORD.search, cells)):
            named_total.append(len(lines))
        lines.append(line)
        labels.append("" if header.label is None else cells[label].strip())
        for column, index in targets:
            column.append(cells[index])
    if not lines:
        raise TableError("no rows below the header", header.line)
    all_cells = (cell for _, cells in filled_rows(text, header.separator, header.line) for cell in cells)
    numbers = parse_numbers(columns, lines, header.separator if len(header.titles) > 1 else "", all_cells)
    _refuse_named_totals(numbers, lines, named_total)
    return Sheet(lines, numbers, labels)


def _refuse_named_totals(numbers: dict[str, NDArray], lines: list[int], rows: list[int]) -> None:
    """A row such as "North Total" may be a real place, unless it sums those above or all the others."""
    for name, values in numbers.items() if 0 < len(rows) <= len(lines) / 2 else ():
        above = values.cumsum() - values
        for row in rows:
            sums = [above[row]] * (row > 1) + [values.sum() - values[row]] * (len(values) > 2)
            if values[row] and np.isclose(sums, values[row], rtol=ROUNDED_TOTAL, atol=0).any():
                fault = f"looks like a totals row, as its {name} sums other rows: delete it, or rename it"
                raise TableError(fault, lines[row])


def read_columns(path: str | Path, *names: str) -> list[NDArray[np.float64]]:
    """Read columns of numbers from a CSV file, whatever its separator, decimal mark and title rows.

    Args:
        path: A UTF-8 text file.
        *names: The titles of the columns. Case, spacing and a unit in brackets may be left out.

    Returns:
        An array of floats for each name, in the order of the names.

    Raises:
        InputError: If a column is missing, a number is invalid or ambiguous, or a row is a total.

    Example:
        >>> from pathlib import Path
        >>> _ = Path("load.csv").write_text("Hour;Load (kW)\\n0;1,5\\n1;2,25\\n")
        >>> (load,) = envpg.sheets.read_columns("load.csv", "load")
        >>> load.tolist()
        [1.5, 2.25]
    """

    def find_header(top: list[str]) -> Header:
        seen: list[str] = []
        headers = []
        for line, separator, titles in possible_headers(top):
            places = {name: titled(name, titles) for name in names}
            if all(places.values()):
                for name in (name for name in names if len(places[name]) > 1):
                    raise TableError(f"two columns are {name!r}: rename one", line)
                headers.append(Header(line, separator, titles, {name: places[name][0] for name in names}))
            seen += titles if {*map(plain_name, names)} & {*map(plain_name, titles)} else []
        if not headers:
            missing = next((name for name in names if not titled(name, seen)), names[0])
            raise TableError(f"no column {missing!r}{suggestion(missing, seen) if seen else ''}")
        # A title above the table may be the very name of one of its columns.
        return next((header for header in headers if len(header.titles) > 1), headers[0])

    with opened(path) as file:
        sheet = read_sheet(file, find_header)
        if len(sheet.lines) > 5:
            refuse_unlabelled_total(sheet)
        if sheet.width == 1 and len(set(gaps := np.diff(sheet.lines).tolist())) > 1:
            line = sheet.lines[next(row for row, gap in enumerate(gaps) if gap > min(gaps))] + 1
            raise TableError(
                "in a single column, an empty row may be a missing value: fill or delete it", line
            )
        return [sheet.numbers[name] for name in names]


def refuse_unlabelled_total(sheet: Sheet) -> None:
    """Catch a totals row that has no label, or one in another language."""
    columns = sheet.numbers.values()
    if any(values[-1] for values in columns) and all(
        np.isclose(values[:-1].sum(), values[-1], rtol=1e-6, atol=0) for values in columns
    ):
        sums = ", ".join(f"{name} {values[-1]:.15g}" for name, values in sheet.numbers.items())
        raise TableError(
            f"looks like a totals row, as it sums the rows above ({sums}): delete it, or move a real row up",
            sheet.lines[-1],
        )


def _aligned(rows: Iterator[Row], header: Header) -> Iterator[Row]:
    """The rows, padded to the header's width. None may have cells shifted into other columns."""
    width = max(index for index, title in enumerate(header.titles, 1) if title.strip())
    # An unquoted 1,5 can push an empty last cell out, which looks like a trailing separator.
    # The two differ in that a trailing separator is on every row.
    can_slide = header.separator == "," and width - 1 not in header.numeric.values()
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


def _too_wide(row: Row, header: Header) -> TableError:
    line, cells = row
    return TableError(
        f"{quote(header.separator.join(cells))} has more cells than the header names: delete or name the "
        "extra ones, quote text that holds a separator, and write numbers as 1234.5",
        line,
    )
