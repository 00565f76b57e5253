"""The places that must be served."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from envpg.errors import InputError

MAX_USERS = 2_000_000


@dataclass(frozen=True)
class Users:
    """In file order. Positions are rows of x and y or, if `geographic`, of latitude and longitude."""

    positions: NDArray[np.float64]
    weights: NDArray[np.float64]
    ids: tuple[str, ...]
    geographic: bool = False

    @staticmethod
    def at(
        positions: ArrayLike,
        weights: ArrayLike | None = None,
        ids: Sequence[str] | None = None,
        *,
        geographic: bool = False,
    ) -> "Users":
        """Users from arrays. Those without an id are user-1, user-2 and so on."""
        positions = np.array(positions, dtype=float)
        if positions.shape[1:] != (2,) or not positions.size or not np.isfinite(positions).all():
            raise InputError("positions must be one or more rows of two finite numbers")
        if len(positions) > MAX_USERS:
            raise InputError(too_many_users())
        if geographic and (fault := off_the_globe(positions)):
            raise InputError(f"user {fault[0] + 1}: {fault[1]}")
        weights = np.ones(len(positions)) if weights is None else np.array(weights, dtype=float)
        if weights.shape != positions.shape[:1] or not (weights.min() >= 0 and 0 < weights.max() < np.inf):
            raise InputError("weights must be a finite number for each user, none negative and not all zero")
        if ids is not None and len(ids) != len(weights):
            raise InputError("ids must hold one name for each user")
        given = [""] * len(weights) if ids is None else map(str, ids)
        return Users(
            positions, weights, tuple(name or f"user-{n}" for n, name in enumerate(given, 1)), geographic
        )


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
