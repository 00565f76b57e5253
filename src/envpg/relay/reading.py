"""Reading a planner's users, from a table or from GeoJSON."""

from dataclasses import replace
from itertools import repeat
from pathlib import Path
from typing import TextIO

import numpy as np

from envpg.relay import geojson, users
from envpg.relay.columns import Columns
from envpg.relay.users import Users, off_the_globe, stray_user, too_many_users
from envpg.sheets.cells import SEPARATORS, TableError
from envpg.sheets.rows import MAX_HEADER_LINE, Sheet, opened, read_sheet, refuse_unlabelled_total

MAX_BYTES = 1_000_000_000


def read_users(path: str | Path, **columns: str | None) -> Users:
    """Read users from a CSV file or from GeoJSON points.

    Args:
        path: A UTF-8 table, or a file that ends in .geojson or .json.
        **columns: The titles of columns that do not have their usual names, under the keywords `x`, `y`,
            `lat`, `lon`, `weight` and `id`.

    Returns:
        The users in file order. They are geographic if the file gives latitude and longitude.

    Raises:
        InputError: If the file is invalid or ambiguous. The message names the line and the fix.

    Example:
        >>> from pathlib import Path
        >>> _ = Path("users.csv").write_text("name,lat,lon,homes\\nMill,51.5,-0.1,3\\nFarm,51.6,-0.2,1\\n")
        >>> users = envpg.relay.read_users("users.csv", weight="homes")
        >>> users.ids, users.weights.tolist(), users.geographic
        (('Mill', 'Farm'), [3.0, 1.0], True)
    """
    named = Columns(**columns).checked()
    with opened(path) as file:
        if (size := Path(path).stat().st_size) > MAX_BYTES:
            raise TableError(
                f"larger than {MAX_BYTES // 10**9} GB: drop other columns, or merge nearby users"
            )
        if Path(path).suffix.lower() in (".geojson", ".json"):
            return _checked(geojson.read_points(file, named), named, is_geojson=True)
        if file.seekable() and size > 4 * users.MAX_USERS:  # A row takes at least four bytes.
            _refuse_long(file)
        sheet = read_sheet(file, named.header)
        # A few points on a grid often add up by coincidence, such as the corners of a square.
        min_rows = 3 if "weight" in sheet.numbers else 6
        if len(sheet.lines) >= min_rows and any(values[-1] for values in list(sheet.numbers.values())[:2]):
            refuse_unlabelled_total(sheet)
        return _checked(sheet, named, is_geojson=False)


def _refuse_long(file: TextIO) -> None:
    """Counting lines takes a fraction of the time that reading them would."""
    blank = f"{SEPARATORS} \n"
    if sum(map(bool, map(str.lstrip, file, repeat(blank)))) > users.MAX_USERS + MAX_HEADER_LINE:
        raise TableError(too_many_users())
    file.seek(0)


def _checked(sheet: Sheet, columns: Columns, is_geojson: bool) -> Users:
    def fault(row: int, message: str) -> TableError:
        place = sheet.lines[row]
        return TableError(f"feature {place}: {message}") if is_geojson else TableError(message, place)

    if len(sheet.lines) > users.MAX_USERS:
        raise TableError(too_many_users())
    geographic = "lat" in sheet.numbers
    weights = sheet.numbers.get("weight", np.ones(len(sheet.lines)))
    positions = np.column_stack([sheet.numbers[role] for role in (("lat", "lon") if geographic else "xy")])
    if geographic and (off := off_the_globe(positions)):
        raise fault(off[0], off[1] + (". GeoJSON puts the longitude first" if is_geojson else ""))
    if stray := stray_user(positions, geographic):
        raise fault(*stray)
    for row in np.flatnonzero(weights < 0)[:1]:
        raise fault(row, f"weight {weights[row]:.15g} is negative: make it zero or more")
    if not weights.any():
        raise fault(0, "all weights are 0: make one positive, or delete the weight column")
    unit = "" if geographic else columns.planar_unit(sheet.titles)
    # Set afterwards, or `Users.at` would repeat the geographic checks above.
    return replace(Users.at(positions, weights, sheet.labels), geographic=geographic, unit=unit)
