"""The plane in which a site is planned, and the map to it from the site's own coordinates."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
lazy import pyproj
lazy import shapely

from envpg.relay.polygons import polygons_of, repeated_around, valid_union

EARTH_RADIUS = 6_371.0  # km
# This far from its centre the projection overstates a length by 0.41%, and it never understates one.
WIDEST_RADIUS = 1_000.0
# Positions are kept to the millimetre, so that the same places anywhere in longitude give the same plan.
DECIMALS = 6
# GeoJSON's edges are straight in degrees. Cut to this length, they bend by centimetres when projected.
LONGEST_EDGE = 0.01


@dataclass(frozen=True)
class Flat:
    """Planar coordinates, centred so that large offsets lose no precision in float32."""

    centre: np.ndarray
    axes = "x", "y"
    unit = ""

    def to_plane(self, positions: ArrayLike) -> np.ndarray:
        return np.asarray(positions, float) - self.centre

    def from_plane(self, points: ArrayLike) -> np.ndarray:
        return np.asarray(points) + self.centre

    def distances(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.linalg.norm(first - second, axis=-1)

    def max_distortion(self, radius: float) -> float:
        """The largest ratio of a projected length to the true one, within `radius` of the centre."""
        return 1.0

    def shapes_in_plane(self, shapes: Any, radius: float) -> Any:
        return shapely.transform(valid_union(polygons_of(shapes)), self.to_plane)


@dataclass(frozen=True)
class Globe:
    """Latitude and longitude on WGS 84, in the azimuthal equidistant projection about their middle."""

    centre: np.ndarray
    axes = "lat", "lon"
    unit = "km"

    @staticmethod
    def around(positions: np.ndarray) -> Globe:
        """Centred on an approximate smallest enclosing cap, found with unit vectors, which do not wrap."""
        vectors = directions(positions)
        middle = vectors.mean(axis=0)
        rim = vectors[np.argsort(vectors @ middle, kind="stable")[:: max(1, len(vectors) // 2_000)]]
        for step in range(2, 200):
            middle += (rim[(rim @ middle).argmin()] - middle) / step
        x, y, z = middle
        return Globe(np.degrees([np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)]))

    @cached_property
    def _projection(self) -> Any:
        latitude, longitude = self.centre
        return pyproj.Proj(proj="aeqd", lat_0=latitude, lon_0=longitude, ellps="WGS84", units="km")

    def to_plane(self, positions: ArrayLike) -> np.ndarray:
        return _columnwise(self._projection, np.asarray(positions, float)[..., ::-1]).round(DECIMALS)

    def from_plane(self, points: ArrayLike) -> np.ndarray:
        return _columnwise(partial(self._projection, inverse=True), np.asarray(points, float))[..., ::-1]

    def distances(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Along geodesics."""
        first, second = np.broadcast_arrays(first, second)
        columns = (end[..., axis].ravel().tolist() for end in (first, second) for axis in (1, 0))
        return np.reshape(pyproj.Geod(ellps="WGS84").inv(*columns)[2], first.shape[:-1]) / 1000

    def max_distortion(self, radius: float) -> float:
        return 1 + 1.05 * (radius / EARTH_RADIUS) ** 2 / 6

    def shapes_in_plane(self, shapes: Any, radius: float) -> Any:
        """Polygons in longitude and latitude, as far as they lie within `radius` of the centre."""
        latitude, longitude = self.centre
        north = np.degrees(1.1 * radius / EARTH_RADIUS)
        poleward = abs(latitude) + north
        east = 180 if poleward >= 90 else min(180, north / np.cos(np.radians(poleward)))
        window = shapely.box(
            longitude - east, max(-90, latitude - north), longitude + east, min(90, latitude + north)
        )
        near = shapely.segmentize(repeated_around(shapes, self.centre) & window, LONGEST_EDGE)
        projected = shapely.transform(near, lambda points: self.to_plane(points[:, ::-1]))
        return valid_union(polygons_of(projected))


Frame = Flat | Globe


def directions(positions: ArrayLike) -> np.ndarray:
    """Unit vectors, for rows of latitude and longitude."""
    latitude, longitude = np.moveaxis(np.radians(positions), -1, 0)
    return np.stack(
        [np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude)], -1
    )


def arcs(positions: ArrayLike, other: ArrayLike) -> np.ndarray:
    """Rough distances in km, for judging whether places belong together."""
    chords = np.linalg.norm(directions(positions) - directions(other), axis=-1)
    return 2 * EARTH_RADIUS * np.arcsin(chords.clip(0, 2) / 2)


def _columnwise(function: Any, pairs: np.ndarray) -> np.ndarray:
    rows = pairs.reshape(-1, 2)
    rows = np.vstack([rows, rows[:1]])  # pyproj would treat an array of length 1 as a scalar.
    return np.column_stack(function(rows[:, 0], rows[:, 1]))[: pairs.size // 2].reshape(pairs.shape)
