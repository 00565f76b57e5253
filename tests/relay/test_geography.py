import csv
import json

import numpy as np
import pytest
import shapely
from pyproj import Geod, Transformer

from envpg import InputError
from envpg.cli import main
from envpg.relay import Site, Users, read_users, read_zones

TOWNS = {"Suvá": (-16.2, 20.4, 3), "b": (-16.9, 19.6, 1), "c": (-17.3, 20.5, 2), "d": (-16.6, 19.2, 1)}


def wrapped(longitude):
    return (longitude + 180) % 360 - 180


def points(features, **more):
    features = [
        {"type": "Feature", "geometry": {"type": "Point", "coordinates": place}, "properties": properties}
        for place, properties in features
    ]
    return json.dumps({"type": "FeatureCollection", "features": features, **more})


def table(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))


def planned(folder, name, shift):
    """With a zone over the middle of the towns, which straddles the 180th meridian at a shift of 160."""
    towns = [(town, lat, wrapped(lon + shift), weight) for town, (lat, lon, weight) in TOWNS.items()]
    text = "ID,Latitude,LNG,Weight\n" + "\n".join(",".join(map(str, town)) for town in towns)
    if name.endswith("json"):
        text = points(([lon, lat], {"id": town, "weight": weight}) for town, lat, lon, weight in towns)
    (folder / name).write_text(text, encoding="utf-8")
    ring = [
        [wrapped(lon + shift), lat]
        for lon, lat in [(19.7, -17), (20.45, -17), (20.45, -16.3), (19.7, -16.3), (19.7, -17)]
    ]
    (folder / "zone.json").write_text(json.dumps({"type": "Polygon", "coordinates": [ring]}))
    run = folder / f"run-{name}"
    options = (
        f"--base -16.5,{wrapped(19.5 + shift)} --relays 2 --access-range 70 "
        f"--no-fly {folder}/zone.json --out {run}"
    )
    assert main(["relay", str(folder / name), *options.split()]) == 0
    return run


def test_one_plan_from_csv_from_geojson_and_across_the_180th_meridian(tmp_path):
    runs = [planned(tmp_path, *case) for case in (("a.csv", 0), ("b.geojson", 0), ("c.csv", 160))]
    places = [
        np.array([[float(row["lat"]), float(row["lon"])] for row in table(run / "relays.csv")])
        for run in runs
    ]
    np.testing.assert_array_equal(places[0], places[1])
    np.testing.assert_allclose(wrapped(places[2] - (0, 160)), places[0], atol=1e-5)
    assert not shapely.contains_xy(shapely.box(19.7, -17, 20.45, -16.3), *places[0].T[::-1]).any()
    assert len({tuple(row["to"] for row in table(run / "routes.csv")) for run in runs}) == 1

    for (lat, lon, _), row in zip(TOWNS.values(), table(runs[0] / "routes.csv"), strict=False):
        relay = places[0][int(row["to"][-1]) - 1]
        assert Geod(ellps="WGS84").inv(lon, lat, relay[1], relay[0])[2] / 1000 == pytest.approx(
            float(row["length"])
        )
        assert float(row["length"]) <= 70
    features = json.loads((runs[2] / "plan.geojson").read_text(encoding="utf-8"))["features"]
    shapes = shapely.from_geojson([json.dumps(feature["geometry"]) for feature in features])
    assert shapely.length(shapes).max() < 2  # No link is drawn round the world.
    assert [feature["properties"]["kind"] for feature in features] == ["relay"] * 2 + ["base"] + [
        "link"
    ] * 2 + ["user"] * 4


@pytest.mark.parametrize("centre", [(0, 0), (-45, 179.9), (78, -179), (89.5, 30), (-90, 0)])
def test_lengths_in_the_plane_are_geodesic(centre):
    rng, earth = np.random.default_rng(0), Geod(ellps="WGS84")
    lons, lats, _ = earth.fwd(
        np.full(200, centre[1]), np.full(200, centre[0]), rng.uniform(0, 360, 200), rng.uniform(0, 354e3, 200)
    )
    site = Site(Users.at(np.column_stack([lats, lons]), geographic=True), centre, 1)
    true = earth.inv(lons[1:], lats[1:], lons[:-1], lats[:-1])[2] / 1000
    np.testing.assert_allclose(np.linalg.norm(np.diff(site.points, axis=0), axis=1), true, rtol=1e-3)
    assert site.frame.distances(site.frame.from_plane(site.points), site.users.positions).max() < 1e-5


CAPE = Users.at([[-33.9, 18.4], [-34.1, 18.9]], geographic=True)


@pytest.mark.parametrize(
    ("users", "base", "message"),
    [
        (CAPE, (18.5, -34), "latitude and longitude are probably swapped"),
        (CAPE, (34, 18.5), "latitude probably has the wrong sign"),
        (CAPE, (-34, -18.5), "longitude probably has the wrong sign"),
        (CAPE, (50, 100), "km from the nearest user: check that it is LAT,LON"),
        (CAPE, (151, -34), "probably swapped"),
        (Users.at([[40, 0], [41, 1], [0, 40]], geographic=True), (40, 0), "km wide.*'user-3' at 0,40"),
    ],
)
def test_a_likely_slip_is_named(users, base, message):
    with pytest.raises(InputError, match=message):
        Site(users, base, 1)


def test_a_far_base_in_the_plane_gets_a_warning():
    users = Users.at([[500, 4000], [510, 4020]])
    assert "x and y are probably swapped" in Site(users, (4000, 500), 1).warnings[0]
    assert Site(users, (480, 4000), 1).warnings == []


def read(tmp_path, text, name="users.csv", **columns):
    (tmp_path / name).write_text(text, encoding="utf-8")
    return read_users(tmp_path / name, **columns)


def test_named_columns_and_a_spreadsheets_habits(tmp_path):
    text = "\ufeffOrte\r\n\r\nOrt;Breite;Länge;Einwohner (2020)\r\nKöln;50,938;6,96;1 084 000\r\n;;;\r\n"
    users = read(tmp_path, text, lat="breite", lon="Länge", weight="Einwohner", id="Ort")
    assert (users.positions.tolist(), users.weights.tolist(), users.ids) == (
        [[50.938, 6.96]],
        [1084000],
        ("Köln",),
    )
    assert users.geographic


def test_geojson_in_another_reference_system(tmp_path):
    place = Transformer.from_crs(4326, 32633, always_xy=True).transform(15.5, 60.25)
    crs = {"type": "name", "properties": {"name": "urn:ogc:def:crs:EPSG::32633"}}
    np.testing.assert_allclose(
        read(tmp_path, points([(place, None)], crs=crs), "a.geojson").positions, [[60.25, 15.5]]
    )


@pytest.mark.parametrize(
    ("text", "name", "message"),
    [
        ("lat,lon\n151.2,-33.9", "a.csv", "line 2: .* probably swapped"),
        ("lat,lon,x,y\n1,2,3,4", "a.csv", "has both"),
        ("lat,lon (W)\n1,2", "a.csv", "degrees north and east"),
        (
            points([([-33.9, 151.2], {})]),
            "a.geojson",
            "feature 1: .* swapped. GeoJSON puts the longitude first",
        ),
        (points([([1, 2], {"weight": 1}), ([1, 2], {})]), "a.geojson", "feature 2: weight is empty"),
        (points([([1, None], {})]), "a.geojson", "feature 1 needs two finite numbers"),
        ('{"type": "LineString", "coordinates": []}', "a.json", "feature 1 is a LineString"),
        ("[1,", "a.json", "line 1: not JSON"),
    ],
)
def test_a_bad_file_is_named(tmp_path, text, name, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text, name)


def test_a_zone_needs_an_area(tmp_path):
    (tmp_path / "zones.json").write_text(points([([1, 2], {})]))
    with pytest.raises(InputError, match="feature 1 is a Point, which has no area"):
        read_zones(tmp_path / "zones.json", True)


@pytest.mark.parametrize(
    ("place", "zone"),
    [
        ((10, 20), shapely.box(-179, -80, 179, 80)),
        ((89, 20), shapely.Polygon([(longitude, 88) for longitude in range(-180, 180, 10)])),
        ((-89, 20), shapely.box(-180, -90, 180, -88)),
        ((0, 179.9), shapely.GeometryCollection([shapely.box(-179, -1, 179, 1), shapely.Polygon()])),
    ],
    ids=["most of the world", "round a pole", "a cap", "across the meridian"],
)
def test_a_zone_that_wraps_covers_what_was_meant(place, zone):
    site = Site(Users.at([place], geographic=True), place, 1, no_fly=zone)
    assert site.frame.shapes_in_plane(zone, 30).contains(shapely.Point(0, 0).buffer(20))
    assert site.warnings == []
