"""Polygons in longitude and latitude: across the 180th meridian, round a pole, or drawn in another system."""

from collections.abc import Callable
from typing import Any

import numpy as np
lazy import shapely

# A site within this many degrees of longitude of a shape is near it: the widest region, at 70° north.
NEAR = 30
# A ring that jumps across the map once goes round a pole, if it keeps beyond this latitude.
POLAR = 45
# An edge from another reference system is bisected until it deviates from the true curve by less than this
# many degrees of arc, which is a centimetre. Relays keep ten times as far from a zone.
MAX_DEVIATION = 9e-8
MAX_BISECTIONS = 32


def polygons_of(shapes: Any) -> list[Any]:
    return [part for part in parts_of(shapes) if part.geom_type == "Polygon"]


def parts_of(shapes: Any) -> list[Any]:
    """The points, lines and polygons in some geometries, however deeply they are collected."""
    parts = shapely.get_parts(shapes)
    while (shapely.get_type_id(parts) >= shapely.GeometryType.MULTIPOINT).any():
        parts = shapely.get_parts(parts)
    return list(parts[~shapely.is_empty(parts)])


def valid_union(polygons: Any) -> Any:
    return shapely.union_all(shapely.make_valid(polygons, method="structure", keep_collapsed=False))


def repeated_around(shapes: Any, centre: np.ndarray | None) -> Any:
    """Polygons in longitude and latitude as one shape, with copies shifted by multiples of 360°.

    GeoJSON takes an edge from 179 to -179 the long way round. If the short way passes near the site's
    `centre`, that is what was meant. Without a centre, every edge goes the short way.
    """

    def area(ring: Any) -> Any:
        points = _unwrapped(shapely.get_coordinates(ring), centre)
        shifts = np.outer([-720, -360, 0, 360, 720], [1, 0])
        return valid_union([shapely.Polygon(points + shift) for shift in shifts])

    areas = [list(map(area, shapely.get_rings(polygon))) for polygon in polygons_of(shapes)]
    return shapely.union_all(
        [shell - shapely.union_all(holes) if holes else shell for shell, *holes in areas]
    )


def reprojected(
    polygons: list[Any], to_degrees: Callable[[np.ndarray], np.ndarray], angles: bool
) -> list[Any]:
    """Polygons whose edges are straight in their own coordinates, in longitude and latitude.

    `angles` says that their own coordinates are degrees too, on another datum.
    """
    rings, owners = shapely.get_rings(polygons, return_index=True)
    points, ring_numbers = shapely.get_coordinates(rings, return_index=True)
    for _ in range(MAX_BISECTIONS):
        starts, ends = points[:-1], points[1:]
        is_edge = ring_numbers[:-1] == ring_numbers[1:]
        is_edge &= ~(angles & (abs(ends - starts)[:, 0] > 180))  # `repeated_around` handles these.
        bent = np.flatnonzero(is_edge)[_deviation(starts[is_edge], ends[is_edge], to_degrees) > MAX_DEVIATION]
        if not bent.size:
            break
        points = np.insert(points, bent + 1, (starts[bent] + ends[bent]) / 2, axis=0)
        ring_numbers = np.insert(ring_numbers, bent + 1, ring_numbers[bent])
    moved = shapely.polygons(shapely.linearrings(to_degrees(points), indices=ring_numbers), indices=owners)
    return list(moved) if angles else [part for polygon in moved for part in _cut_at_meridian(polygon)]


def _deviation(starts: np.ndarray, ends: np.ndarray, to_degrees: Callable) -> np.ndarray:
    """Each edge's error in degrees, taken a third of the way along, since one may bend both ways."""
    start, end, true = map(to_degrees, (starts, ends, starts + (ends - starts) / 3))
    east, north = (_short_way(true - start) - _short_way(end - start) / 3).T
    return np.hypot(east * np.cos(np.radians(true[:, 1])), north)


def _short_way(differences: np.ndarray) -> np.ndarray:
    return differences - np.outer(360 * np.round(differences[:, 0] / 360), [1, 0])


def _cut_at_meridian(polygon: Any) -> list[Any]:
    """As RFC 7946 asks, so that no edge can later be taken the long way round."""
    west, _, east, _ = polygon.bounds
    if east - west <= 180:
        return [polygon]
    once = repeated_around(polygon, None) & shapely.box(-180, -90, 180, 90)
    return polygons_of(shapely.segmentize(once, 90))


def _unwrapped(ring: np.ndarray, centre: np.ndarray | None) -> np.ndarray:
    """A ring's corners, with longitudes that run on past 180 where its edges go the short way."""
    jumps = np.diff(ring[:, 0])
    turns = np.where((abs(jumps) > 180) & (abs(jumps) < 360), -np.sign(jumps), 0)
    points = ring + np.outer(360 * np.append(0, turns.cumsum()), [1, 0])
    if turns.sum():
        closed_already = (abs(jumps) == 360).any()
        if closed_already or (centre is not None and abs(ring[:, 1]).min() < POLAR):
            return ring
        pole = np.copysign(90, ring[:, 1].mean())
        return np.vstack([points, [points[-1, 0], pole], [points[0, 0], pole]])
    if centre is None or abs(centre[0]) > 75:  # There, all longitudes are near.
        return points
    west, east = points[:, 0].min() - NEAR, points[:, 0].max() + NEAR
    return points if (centre[1] - west) % 360 <= east - west else ring
