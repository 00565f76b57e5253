"""Points and polygons from GeoJSON (RFC 7946), also in the other reference systems that QGIS may save."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

import numpy as np
lazy import pyproj
lazy import shapely

from envpg.relay import users
from envpg.relay.columns import Columns
from envpg.relay.polygons import parts_of, reprojected
from envpg.sheets.cells import TableError, parse_numbers
from envpg.sheets.rows import Sheet, opened

MAX_ZONE_CORNERS = 1_000_000


def read_points(file: TextIO, columns: Columns) -> Sheet:
    if columns.x or columns.y or columns.lat or columns.lon:
        raise TableError(
            "GeoJSON gives places by their geometry: name no columns for them, or save it as CSV"
        )
    text = file.read()
    if text.count('"Feature"') > users.MAX_USERS:
        raise TableError(users.too_many_users())
    document = _parsed(text)
    features = _features(document)
    numbers = list(range(1, len(features) + 1))
    points = np.array(list(map(_point, features, numbers, strict=True)))
    longitudes, latitudes = _ReferenceSystem(document).to_degrees(points).T
    found = {"lat": latitudes, "lon": longitudes}

    properties: list[dict] = [
        feature["properties"] if isinstance(feature.get("properties"), dict) else {} for feature in features
    ]
    titles = list(dict.fromkeys(title for entries in properties for title in entries))
    weight, label = (columns.index_of(role, titles, None) for role in ("weight", "id"))
    if weight is not None:
        cells = [_text(entries.get(titles[weight])) for entries in properties]
        try:
            found |= parse_numbers({"weight": cells}, numbers, ",")
        except TableError as error:
            raise TableError(f"feature {error.line}: {error}") from None
    labels = (
        feature.get("id") if label is None else entries.get(titles[label])
        for feature, entries in zip(features, properties, strict=True)
    )
    return Sheet(numbers, found, list(map(_text, labels)))


def read_zones(path: str | Path, geographic: bool) -> Any:
    """Read no-fly zones from a GeoJSON file of polygons.

    Args:
        path: The file.
        geographic: Whether the users are. If so, the zones are converted from the file's `crs` to longitude
            and latitude. Otherwise their coordinates are kept as they are.

    Returns:
        One Shapely geometry, for the `no_fly` of a `Site`.

    Raises:
        InputError: If the file is not GeoJSON, or holds a geometry that is broken or has no area.

    Example:
        >>> from pathlib import Path
        >>> triangle = '{"type": "Polygon", "coordinates": [[[0, 0], [2, 0], [0, 2], [0, 0]]]}'
        >>> _ = Path("zones.geojson").write_text(triangle)
        >>> envpg.relay.read_zones("zones.geojson", geographic=False).area
        2.0
    """
    with opened(path) as file:
        document = _parsed(file.read())
        zones = [zone for pair in enumerate(_features(document), 1) for zone in _polygons(*pair)]
        if shapely.get_num_coordinates(zones).sum() > MAX_ZONE_CORNERS:
            raise TableError(
                f"more than {MAX_ZONE_CORNERS:,} corners: simplify the zones, or cut them to the region"
            )
        if not (geographic and zones):
            return shapely.GeometryCollection(zones)
        system = _ReferenceSystem(document)
        if fault := users.off_the_globe(system.to_degrees(shapely.get_coordinates(zones))[:, ::-1]):
            raise TableError(f"{fault[1]}. GeoJSON puts the longitude first")
        if system.transformer is not None:
            zones = reprojected(zones, system.to_degrees, system.transformer.source_crs.is_geographic)
        return shapely.GeometryCollection(zones)


def _polygons(number: int, feature: dict[str, Any]) -> list[Any]:
    """A feature's polygons. RFC 7946 allows a null geometry, which has none."""
    if feature.get("geometry", {}) is None:
        return []
    try:
        parts = parts_of(shapely.from_geojson(json.dumps(feature.get("geometry", {}))))
    except shapely.errors.GEOSException as error:
        raise TableError(f"feature {number} has a broken geometry ({error})") from None
    for part in (part for part in parts if part.geom_type != "Polygon"):
        raise TableError(f"feature {number} is a {part.geom_type}, which has no area: buffer it to a polygon")
    return parts


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise TableError(f"not JSON ({error.msg}): save it as GeoJSON", error.lineno) from None
    except RecursionError, ValueError:
        raise TableError("not GeoJSON") from None


def _features(document: Any) -> list[dict[str, Any]]:
    if not (isinstance(document, dict) and "type" in document):
        raise TableError("not GeoJSON: it must be a FeatureCollection, a Feature or a geometry")
    if document["type"] != "FeatureCollection":
        return [document if document["type"] == "Feature" else {"geometry": document}]
    features = document.get("features")
    if not (isinstance(features, list) and features and all(isinstance(each, dict) for each in features)):
        raise TableError("holds no features")
    return features


def _point(feature: dict[str, Any], number: int) -> tuple[float, float]:
    match feature.get("geometry"):
        case {"type": "Point", "coordinates": place} | {"type": "MultiPoint", "coordinates": [place]}:
            match place:
                case [int() | float() as x, int() | float() as y, *_] if abs(x) + abs(y) < 1e300:
                    return x, y
            raise TableError(f"feature {number} needs two finite numbers as its coordinates")
        case {"type": kind}:
            raise TableError(
                f"feature {number} is a {kind}: give one Point for each user, such as its centroid"
            )
    raise TableError(f"feature {number} has no geometry: give it a Point, or delete it")


class _ReferenceSystem:
    def __init__(self, document: dict[str, Any]) -> None:
        self.transformer: Any = None
        if document.get("crs"):
            with _crs_errors():
                name = document["crs"]["properties"]["name"]
                self.transformer = pyproj.Transformer.from_crs(name, "OGC:CRS84", always_xy=True)

    def to_degrees(self, points: np.ndarray) -> np.ndarray:
        """Rows of longitude and latitude."""
        if self.transformer is None:
            return points.astype(float)
        with _crs_errors():
            return np.column_stack(self.transformer.transform(*points.T.tolist(), errcheck=True))


@contextmanager
def _crs_errors() -> Iterator[None]:
    try:
        yield
    except pyproj.exceptions.ProjError, KeyError, TypeError:
        raise TableError("its crs is unknown, or does not fit its coordinates: save it in WGS 84") from None


def _text(value: Any) -> str:
    # JSON may hold half of a surrogate pair, which no file could be written with.
    return "" if value is None else str(value).strip().encode(errors="replace").decode()
