"""Which of a file's columns, or of a feature's properties, hold what."""

import re
from typing import NamedTuple

from envpg.errors import InputError, suggestion
from envpg.sheets.cells import TableError, possible_headers, quote
from envpg.sheets.rows import MAX_HEADER_LINE, UNIT, Header, plain_name, titled

_USUAL = {
    "x": ("x", "easting"),
    "y": ("y", "northing"),
    "lat": ("lat", "latitude"),
    "lon": ("lon", "lng", "long", "longitude"),
    "weight": ("weight", "weights"),
    "id": ("id", "ids"),
}
_OTHER_IDS = "userid", "name"
_PAIRS = ("lat", "lon"), ("x", "y")
_LIKE_WEIGHT = re.compile(r"w(ei|ie|e|i)(gh|hg)t|weig|weiht|^w(g?t)?$")
_ANGLE = re.compile(r"\b(lat|latitude|lon|lng|longitude|deg|degrees)\b|°", re.IGNORECASE)
# A title such as "Longitude (W)" means that every sign is reversed.
_SOUTH_OR_WEST = re.compile(r"(°|deg(rees)?)?\s*(s|w|south|west)", re.IGNORECASE)


class Columns(NamedTuple):
    """The titles of columns that do not have their usual names."""

    x: str | None = None
    y: str | None = None
    lat: str | None = None
    lon: str | None = None
    weight: str | None = None
    id: str | None = None

    def checked(self) -> Columns:
        if (self.x or self.y) and (self.lat or self.lon):
            raise InputError("Name the columns of x and y, or those of latitude and longitude, but not both")
        return self

    def indices(self, role: str, titles: list[str]) -> list[int]:
        """The indices of the columns that could play this role."""
        plain, given = list(map(plain_name, titles)), getattr(self, role)
        if given is not None:
            exact = [index for index, title in enumerate(titles) if title.strip() == given]
            return exact or titled(given, titles)
        taken = {plain_name(title) for title in self if title}
        choices = [_USUAL[role], *([(name,) for name in _OTHER_IDS] if role == "id" else [])]
        found = (
            [i for i, name in enumerate(plain) if name in usual and name not in taken] for usual in choices
        )
        return next(filter(None, found), [])

    def index_of(self, role: str, titles: list[str], line: int | None) -> int | None:
        indices, given = self.indices(role, titles), getattr(self, role)
        if len(indices) > 1:
            first, second = (quote(titles[index]) for index in indices[:2])
            raise TableError(f"two columns give {role}, {first} and {second}: delete or rename one", line)
        if not indices and given is not None:
            raise TableError(f"no column {given!r} for the {role}{suggestion(given, titles)}", line)
        if not indices and role == "weight":
            for title in (title for title in titles if _LIKE_WEIGHT.search(title.strip().lower())):
                raise TableError(
                    f"column {quote(title)} looks like weights: name it weight, or delete it", line
                )
        return indices[0] if indices else None

    def header(self, top: list[str]) -> Header:
        """The first of these lines that names a pair of coordinates."""
        pairs = [pair for pair in _PAIRS if any(getattr(self, role) for role in pair)] or _PAIRS
        for line, separator, titles in possible_headers(top):
            present = [pair for pair in pairs if all(self.indices(role, titles) for role in pair)]
            if len(present) > 1:
                raise TableError(
                    "has both x, y and latitude, longitude: choose with --lat-column and --lon-column, "
                    "or --x-column and --y-column",
                    line,
                )
            if present:
                indices = {role: self.index_of(role, titles, line) for role in (*present[0], "weight")}
                numeric = {role: index for role, index in indices.items() if index is not None}
                _check_units({role: titles[numeric[role]] for role in present[0]}, line)
                return Header(line, separator, titles, numeric, self.index_of("id", titles, line))
        raise self._explain_missing_header(top, pairs)

    def planar_unit(self, titles: tuple[str, ...]) -> str | None:
        """The unit in the titles of x and y; "" if they are known to be planar but have none; else None."""
        if units := [unit.strip().lower() for title in titles[:2] for unit in UNIT.findall(title)]:
            return units[0]
        return "" if self.x or self.y or plain_name(titles[0]) == "easting" else None

    def _explain_missing_header(self, top: list[str], pairs: list | tuple) -> TableError:
        if not "".join(top).strip():
            return TableError(
                "no users: start the file with the header x,y or lat,lon, and add a row for each"
            )
        for line, _, titles in possible_headers(top):
            for one, other in (order for pair in pairs for order in (pair, pair[::-1])):
                if self.indices(one, titles):
                    wanted, text = getattr(self, other) or other, quote(top[line - 1].strip())
                    return TableError(f"no column {wanted} in {text}: name it with --{other}-column", line)
        line, text = next((line, text) for line, text in enumerate(top, 1) if text.strip())
        wanted = ", or ".join(
            " and ".join(getattr(self, role) or role for role in pair) for pair in pairs[::-1]
        )
        return TableError(
            f"no columns {wanted}, in {quote(text.strip())} or below, up to line {MAX_HEADER_LINE}: "
            "name them with --lat-column and the like, or add a header and save as CSV UTF-8",
            line,
        )


def _check_units(titles: dict[str, str], line: int) -> None:
    both = " and ".join(map(quote, titles.values()))
    units = {unit.strip().lower() for title in titles.values() for unit in UNIT.findall(title)}
    if "lat" in titles:
        if any(_SOUTH_OR_WEST.fullmatch(unit) or unit.startswith("rad") for unit in units):
            raise TableError(
                f"columns {both} must hold degrees north and east: convert and rename them", line
            )
    elif any(map(_ANGLE.search, units)):
        raise TableError(f"columns {both} hold angles: name them with --lat-column and --lon-column", line)
    elif len(units) > 1:
        raise TableError(f"columns {both} differ in unit: use one unit and name them x and y", line)
