"""The places that must be served."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from envpg.errors import InputError

MAX_USERS = 2_000_000
# No land lies within five degrees of 0,0, so a row at 0,0 is an error if the others are this far away.
OPEN_SEA = 3.0
# In metres on a national grid, real places are farther than this from the origin.
GRID_OFFSET = 10_000.0
# A place this many times as far from every user as the users' own extent is probably a mistake.
FAR = 10


@dataclass(frozen=True)
class Users:
    """The senders of messages. `Users.at` and `read_users` build them from checked input.

    Args:
        positions: A row for each user: x and y or, if `geographic`, latitude and longitude.
        weights: How often each user sends, relative to the others.
        ids: A name for each user.
        geographic: Whether positions are in degrees.
        unit: The unit of x and y. "" means planar in an unknown unit, and None that they may be degrees.

    Example:
        >>> envpg.relay.Users.at([[0, 0], [4, 0]], weights=[2, 1]).ids
        ('user-1', 'user-2')
    """

    positions: NDArray[np.float64]
    weights: NDArray[np.float64]
    ids: tuple[str, ...]
    geographic: bool = False
    unit: str | None = None

    @staticmethod
    def at(
        positions: ArrayLike,
        weights: ArrayLike | None = None,
        ids: Sequence[str] | None = None,
        *,
        geographic: bool | None = None,
    ) -> Users:
        """Build users from arrays.

        Args:
            positions: A row of two coordinates for each user.
            weights: How often each user sends. By default they are equal.
            ids: Names. Users without one are user-1, user-2 and so on.
            geographic: True for latitude and longitude. Otherwise positions are planar, and False also
                turns off the checks for planar coordinates that look like degrees.

        Returns:
            The users, in the order given.

        Example:
            >>> envpg.relay.Users.at([[51.5, -0.1]], ids=["Mill"], geographic=True).weights.tolist()
            [1.0]
        """
        positions = np.array(positions, dtype=float)
        if positions.shape[1:] != (2,) or not positions.size or not np.isfinite(positions).all():
            raise InputError("positions must be one or more rows of two finite numbers")
        if len(positions) > MAX_USERS:
            raise InputError(too_many_users())
        if geographic and (fault := off_the_globe(positions) or stray_user(positions, True)):
            raise InputError(f"user {fault[0] + 1}: {fault[1]}")
        weights = np.ones(len(positions)) if weights is None else np.array(weights, dtype=float)
        if weights.shape != positions.shape[:1] or not (weights.min() >= 0 and 0 < weights.max() < np.inf):
            raise InputError("weights must be a finite number for each user, none negative and not all zero")
        if ids is not None and len(ids) != len(weights):
            raise InputError("ids must hold one name for each user")
        given = [""] * len(weights) if ids is None else map(str, ids)
        names = tuple(name or f"user-{n}" for n, name in enumerate(given, 1))
        return Users(positions, weights, names, bool(geographic), None if geographic is None else "")


def too_many_users() -> str:
    return f"more than {MAX_USERS:,} users: merge nearby ones and add their weights"


def off_the_globe(positions: NDArray[np.float64]) -> tuple[int, str] | None:
    """The first row of latitude and longitude that is impossible, with the likely cause."""
    latitudes, longitudes = positions.T
    for row in np.flatnonzero((abs(latitudes) > 90) | (longitudes < -180) | (longitudes > 360))[:1]:
        latitude, longitude = positions[row]
        what = f"latitude {latitude:.10g} and longitude {longitude:.10g} are not on the globe"
        if abs(longitude) <= 90 and abs(latitude) <= 360:
            return int(row), f"{what}: they are probably swapped"
        return int(row), f"{what}: give degrees, with a decimal point, or else name the columns x and y"
    return None


def could_be_degrees(points: NDArray[np.float64]) -> bool:
    """Whether rows of x and y might be longitude and latitude, in either order. Integers suggest a grid."""
    sizes = np.sort(abs(points).max(axis=0))
    return bool(sizes[0] <= 90 and sizes[1] <= 360 and (points % 1).any())


def stray_user(positions: NDArray[np.float64], geographic: bool) -> tuple[int, str] | None:
    """The first row that lies far from the others because of a mistake, and that mistake."""
    return _failed_geocode(positions, geographic) or _mistyped_outlier(positions, geographic)


def _failed_geocode(positions: NDArray[np.float64], geographic: bool) -> tuple[int, str] | None:
    is_zero = (positions[:, 0] == 0) & (positions[:, 1] == 0)
    if not is_zero.any() or len(positions) == 1:
        return None
    others = positions[~is_zero]
    gap = np.linalg.norm(others, axis=1).min(initial=np.inf)
    extent = np.ptp(others, axis=0).max() if len(others) else 0.0
    if geographic:
        is_stray = gap > OPEN_SEA or (extent and gap > 3 * extent)
    elif len(others) < 3:
        is_stray = False
    else:
        is_stray = gap > max(GRID_OFFSET, 2 * extent) or (could_be_degrees(others) and gap > FAR * extent > 0)
    what = (
        "0,0 is far from all other users, and is how a failed geocode or an empty cell is often written: "
        "correct it or delete it. If someone is really there, write 0.000001,0"
    )
    return (int(is_zero.argmax()), what) if is_stray else None


def _mistyped_outlier(positions: NDArray[np.float64], geographic: bool) -> tuple[int, str] | None:
    """One outlier that has a 0, or would lie among the others if it were swapped or had another sign."""
    if len(positions) < 4:
        return None
    columns = np.ascontiguousarray(positions.T)  # NumPy reduces along them many times as fast.
    row = int(np.maximum(*abs(columns - columns.mean(axis=1, keepdims=True))).argmax())
    others = np.delete(columns, row, axis=1)
    place, low, high = positions[row], others.min(axis=1), others.max(axis=1)
    extent, gaps = (high - low).max(), abs(place - place.clip(low, high))
    # Across the 180th meridian, a neighbour has the other sign. On a small grid, any place may be meant.
    min_gap, max_gap = (1, 300) if geographic else (GRID_OFFSET / FAR, np.inf)
    if not max(FAR / 2 * extent, min_gap) < gaps.max() < max_gap:
        return None
    swapped, *negated = (abs(corrections(place) - (low + high) / 2) < extent).all(axis=1)
    for applies, cause in (
        (swapped, "its coordinates are probably swapped"),
        (any(negated), "it has probably lost a sign"),
        (place[gaps.argmax()] == 0, "its 0 probably stands for a missing value"),
    ):
        if applies:
            return row, f"{shown(place)} is far from all other users, and {cause}"
    return None


def corrections(place: NDArray[np.float64]) -> NDArray[np.float64]:
    """The place with its coordinates swapped, with the first negated, and with the second negated."""
    return np.array([place[::-1], place * (-1, 1), place * (1, -1)])


def shown(place: NDArray[np.float64]) -> str:
    return f"{place[0]:.10g},{place[1]:.10g}"
