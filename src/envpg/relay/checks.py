"""Checks for places, lengths and zones that are probably input errors, with their likely causes."""

from collections.abc import Iterator
from typing import Any

import numpy as np
lazy import shapely

from envpg.errors import InputError, SettingError
from envpg.relay.frame import WIDEST_RADIUS, Frame, arcs
from envpg.relay.users import FAR, GRID_OFFSET, Users, corrections, shown

Places = dict[str, np.ndarray]  # the bases and the fixed relays, by the name of their setting
Lengths = dict[str, float]  # the limits on length that were given, likewise

MAX_DIAGONALS = 2  # A longer limit suggests that x and y are degrees, and the limit is in km.
UNLIMITED = 40_000  # km. A limit of the Earth's circumference or more means "no limit".
MAX_RANGE = 150  # km. A longer range on a small site was probably meant in metres.
_DEGREES = (
    "If X and Y are degrees, give --lon-column X --lat-column Y and places as LAT,LON "
    "(in Python, geographic users)"
)
_PLANAR = "If they are planar, say so with --x-column X --y-column Y (geographic=False)"


def check_geographic(users: Users, places: Places, lengths: Lengths, centre: np.ndarray) -> None:
    """Refuse mistyped places, a region too wide for one projection, and lengths that are not in km."""
    extent = _extent(users)
    for name, rows in places.items():
        for place in rows:
            nearest = _distances(users, place).min()
            # A place that is not remote is refused only if the correction would put it among the users.
            within = np.inf if _remoteness(users, place) else extent * (nearest > FAR * extent)
            if typo := _likely_typo(users, place, within):
                raise SettingError(name, f"{shown(place)} is {nearest:,.4g} km from the nearest user: {typo}")
            if nearest > WIDEST_RADIUS and extent < WIDEST_RADIUS:
                fix = "check that it is LAT,LON, and that the file's columns are not swapped"
                raise SettingError(name, f"{shown(place)} is {nearest:,.0f} km from the nearest user: {fix}")
    width = 2 * arcs(np.vstack([users.positions, *places.values()]), centre).max()
    if width > 2 * WIDEST_RADIUS:
        row = _distances(users, places["base"][0]).argmax()
        raise InputError(
            f"The region is about {width:,.0f} km wide, and past {2 * WIDEST_RADIUS:,.0f} km one "
            "projection would distort lengths by about 0.5% or more: plan it in parts. If that is a "
            f"surprise, check {users.ids[row]!r} at {shown(users.positions[row])} for a swap or a lost sign"
        )
    for name, length in lengths.items():
        if max(FAR * width, 0 if name == "min_separation" else MAX_RANGE) < length < 1_000 * width:
            fault = f"is in km, but {length:g} km is out of all proportion to a site {width:.3g} km across"
            fix = f"for {length:g} m give {length / 1000:g}, or else leave it out"
            raise SettingError(name, f"{fault}: {fix}")


def check_planar(
    users: Users, places: Places, lengths: Lengths, degrees: bool, ceiling: float | None
) -> None:
    """Refuse settings that only make sense if x and y are degrees, are swapped, or are in another unit.

    `degrees` says that x and y may be degrees. `ceiling` is given if a unit of x and y is assumed to be 1 m.
    """
    for name, rows in places.items():
        for place in rows:
            is_swapped = (remote := _remoteness(users, place)) and not _remoteness(users, place[::-1])
            if is_swapped and (degrees or abs(place).max() > GRID_OFFSET):
                fix = f"{_DEGREES}. {_PLANAR}" if degrees else "Give it as X,Y"
                raise SettingError(name, f"{shown(place)} {remote}, but is near them if swapped. {fix}")

    # A base that was given as LAT,LON must not make the site look large.
    to_base = min(_distances(users, place).min() for base in places["base"] for place in (base, base[::-1]))
    size = max(float(np.linalg.norm(np.ptp(users.positions, axis=0))), to_base)
    for name, length in lengths.items():
        if degrees and MAX_DIAGONALS * size < length < UNLIMITED:
            fault = f"{length:g} is out of all proportion to a site that is {size:.3g} across"
            raise SettingError(name, f"{fault}. {_DEGREES}. {_PLANAR}")
    if ceiling is not None and (users.unit or size < ceiling / 2):
        why = (
            f"the unit {users.unit!r} is unknown" if users.unit else f"the site would be {size:.3g} m across"
        )
        fault = f"must give the length of a unit of x and y, such as 1000 for km or 1 for m, as {why}"
        raise SettingError("unit_metres", f"{fault}. {_DEGREES}" if degrees else fault)


def check_zones(zones: Any, users: Users, frame: Frame, span: float) -> None:
    """Refuse zones that miss the site only because they are in other coordinates."""
    if zones.is_empty or _near_site(zones, frame, span):
        return
    fault, first = "has no zone near the site", "the longitude" if users.geographic else "x"
    if _near_site(shapely.transform(zones, lambda points: points[:, ::-1]), frame, span):
        raise SettingError("no_fly", f"{fault}, unless its axes are swapped: put {first} first, or omit it")
    if not users.geographic:
        low, high = np.reshape(zones.bounds, (2, 2))
        if np.linalg.norm(frame.centre - frame.centre.clip(low, high)) > FAR * max(span, *(high - low)):
            places = f"its zones are at {shown(low)} and the users at {shown(users.positions[0])}"
            raise SettingError("no_fly", f"{fault}: {places}. Give both in the same coordinates, or omit it")


def site_warnings(users: Users, bases: np.ndarray, zones: Any, frame: Frame, span: float) -> Iterator[str]:
    for base in bases:
        if remote := _remoteness(users, base):
            yield f"The base {shown(base)} {remote}: {_likely_typo(users, base) or 'check its position'}"
    if zones is not None and not _near_site(zones, frame, span):
        yield "No no-fly zone is near the site"


def _near_site(zones: Any, frame: Frame, span: float) -> bool:
    radius = 3 * (span or 1)
    return frame.shapes_in_plane(zones, radius).intersects(shapely.box(-radius, -radius, radius, radius))


def _distances(users: Users, place: np.ndarray) -> np.ndarray:
    positions = users.positions
    return arcs(positions, place) if users.geographic else np.linalg.norm(positions - place, axis=1)


def _extent(users: Users) -> float:
    """The users' diameter, to within a factor of 2."""
    return _distances(users, users.positions[0]).max()


def _remoteness(users: Users, place: np.ndarray) -> str | None:
    """Words for a message if the place is implausibly far from every user."""
    nearest, extent = _distances(users, place).min(), _extent(users)
    if users.geographic:
        remote = nearest > min(max(FAR * extent, 100), max(extent, 300))
    else:
        remote = extent > 0 and nearest > FAR * extent
    return f"is {nearest:,.4g}{' km' * users.geographic} from the nearest user" if remote else None


def _likely_typo(users: Users, place: np.ndarray, within: float = np.inf) -> str | None:
    """The swap or sign error whose correction brings a place far nearer the users, and `within` of one."""
    first, second = ("latitude", "longitude") if users.geographic else "xy"
    causes = (
        f"{first} and {second} are probably swapped, here or in the file",
        *(f"the {axis} probably has the wrong sign" for axis in (first, second)),
    )
    corrected = corrections(place)
    distances = [_distances(users, each).min() for each in corrected]
    if distances[best := np.argmin(distances)] < min(within, _distances(users, place).min() / FAR):
        return f"{causes[best]}, as {shown(corrected[best])} is near them"
    return None
