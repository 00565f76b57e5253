"""Files and options that could be read in more than one way."""

import csv
import json

import numpy as np
import pytest
import shapely
from pyproj import Transformer

from envpg import InputError
from envpg.cli import main
from envpg.relay import Site, Users, plan_relays, read_users, read_zones


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(name, text):
    with open(name, "w", encoding="utf-8") as file:  # noqa: PTH123
        file.write(text)
    return name


def zone_file(*shapes, code=None):
    features = [
        {"type": "Feature", "properties": {}, "geometry": shape and shapely.geometry.mapping(shape)}
        for shape in shapes
    ]
    crs = {"crs": {"type": "name", "properties": {"name": f"EPSG:{code}"}}} if code else {}
    return saved("zones.geojson", json.dumps({"type": "FeatureCollection", "features": features, **crs}))


def to_degrees(code, points):
    """Rows of latitude and longitude."""
    return np.column_stack(Transformer.from_crs(code, 4326, always_xy=True).transform(*np.transpose(points)))[
        :, ::-1
    ]


def from_degrees(code, places):
    return np.column_stack(Transformer.from_crs(4326, code, always_xy=True).transform(*places.T[::-1]))


def test_a_relay_stays_just_outside_a_zone_as_drawn_in_its_own_system():
    # In degrees, the British grid's northern edge bows 600 m away from the line between its corners.
    zone = shapely.box(250e3, 600e3, 400e3, 700e3)
    places = to_degrees(27700, [[323e3, 698e3], [327e3, 698e3], [325e3, 699.9e3]])
    zones = read_zones(zone_file(zone, code=27700), True)
    plan = plan_relays(Site(Users.at(places[:2], geographic=True), places[2], 1, no_fly=zones))
    assert plan.solution.status == "solved"
    assert 0 < from_degrees(27700, plan.relays)[0, 1] - 700e3 < 1


@pytest.mark.parametrize(
    ("code", "zone"),
    [
        (32760, shapely.box(650e3, 8_000e3, 950e3, 8_300e3) - shapely.box(780e3, 8_100e3, 860e3, 8_200e3)),
        (3832, shapely.Polygon([(-1_500e3, -2_000e3), (5_000e3, -2_500e3), (1_000e3, 1_000e3)])),
        (3413, shapely.box(-300e3, -200e3, 400e3, 500e3)),
        (3031, shapely.box(0, -100e3, 300e3, 100e3)),
        (32636, shapely.Polygon([(200e3, -300e3), (800e3, 300e3), (200e3, 300e3)])),
        (4267, shapely.box(-110, 35, -100, 45)),
    ],
    ids=["over 180°, with a hole", "wide", "round a pole", "through a pole", "equator", "another datum"],
)
def test_every_edge_keeps_its_course(code, zone):
    step = 0.05 if zone.area > 1e6 else 5e-7  # about 5 cm
    zones = read_zones(zone_file(zone, code=code), True)
    for offset in (step, -step):
        points = shapely.get_coordinates(
            shapely.line_interpolate_point(
                zone.buffer(offset).boundary, np.linspace(0.01, 0.99, 60), normalized=True
            )
        )
        latitudes, longitudes = to_degrees(code, points).T
        assert (shapely.intersects_xy(zones, longitudes, latitudes) == (offset < 0)).all()


@pytest.mark.parametrize(
    ("zone", "code", "place", "covered"),
    [
        (shapely.box(140, -10, -170, 10), None, (0, 143), True),
        (shapely.box(350, 45, 10, 55), None, (50, 2), True),
        (shapely.box(650e3, 8_000e3, 950e3, 8_300e3), 32760, (-17, -65), False),
        (shapely.box(650e3, 8_000e3, 950e3, 8_300e3), 32760, (-17, -179.9), True),
    ],
)
def test_a_zone_over_a_meridian_covers_the_same_ground_from_any_site(zone, code, place, covered):
    site = Site(
        Users.at([place], geographic=True), place, 1, no_fly=read_zones(zone_file(zone, code=code), True)
    )
    assert site.frame.shapes_in_plane(site.no_fly, 30).contains(shapely.Point(0, 0)) == covered


def test_a_zone_without_a_geometry_is_passed_over_and_a_nested_one_is_not():
    nested = shapely.GeometryCollection(
        [shapely.GeometryCollection([shapely.MultiPolygon([shapely.box(0, 0, 2, 3)])])]
    )
    assert read_zones(zone_file(None, nested, None), False).area == 6
    assert read_zones(zone_file(None, code=32632), True).is_empty


@pytest.mark.parametrize(
    ("users", "zone", "message"),
    [
        (Users.at([[512e3, 6_650e3], [515e3, 6_652e3]]), shapely.box(9, 59, 10, 61), "same coordinates"),
        (Users.at([[60, 9.5], [60.1, 9.6]], geographic=True), shapely.box(59, 9, 61, 10), "longitude first"),
        (Users.at([[0, 0], [4, 4]]), shapely.LineString([(0, 2), (4, 2)]), "no area"),
    ],
)
def test_zones_that_would_be_missed_are_refused(users, zone, message):
    with pytest.raises(InputError, match=message):
        Site(users, users.positions[0], 1, no_fly=zone)


VALLEY = "X,Y\n36.80,-1.29\n37.07,-1.03\n36.65,-1.11\n"


def relay(text, options):
    return main(f"relay {saved('users.csv', text)} --relays 1 --out run --force {options}".split())


@pytest.mark.parametrize(
    "options",
    [
        "--base 36.8,-1.2 --access-range 30",
        "--base 36.8,-1.2 --backhaul-range 8",
        "--base 36.8,-1.2 --min-separation 5",
        "--base -1.2,36.8",
    ],
)
def test_degrees_under_x_and_y_are_refused_with_both_readings(options, capsys):
    assert relay(VALLEY, options) == 2
    message = capsys.readouterr().err
    assert "--lon-column X --lat-column Y" in message
    assert "--x-column X --y-column Y" in message


def test_either_reading_can_be_chosen_and_the_summary_says_which(capsys):
    assert relay(VALLEY, "--base -1.2,36.8 --access-range 30 --lon-column X --lat-column Y") == 0
    assert "planar" not in capsys.readouterr().out
    with open("run/routes.csv", encoding="utf-8") as file:  # noqa: PTH123
        assert 25 < max(float(row["length"]) for row in csv.DictReader(file)) <= 30
    assert relay(VALLEY, "--base 36.8,-1.2 --access-range 30 --x-column X --y-column Y") == 0
    assert "Coordinates were read as planar" in capsys.readouterr().out


def test_arrays_of_degrees_are_refused_unless_vouched_for():
    places = [[48.1, 11.5], [48.3, 11.7]]
    with pytest.raises(InputError, match="geographic=False"):
        Site(Users.at(places), places[0], 1, access_range=12)
    assert Site(Users.at(places, geographic=False), places[0], 1, access_range=12).span == pytest.approx(0.2)


def test_a_swapped_base_on_a_national_grid_is_refused():
    with pytest.raises(InputError, match="Give it as X,Y"):
        Site(Users.at([[512e3, 6_650e3], [515e3, 6_652e3]]), (6_651e3, 513e3), 1)


def test_air_to_ground_takes_the_unit_from_the_title_or_asks_for_it():
    def site(header, **options):
        users = read_users(saved("users.csv", f"{header}\n1,1\n4,5\n"))
        return Site(users, (2, 2), 1, air_to_ground="urban", **options)

    assert site("x (km),y (km)").metres == site("x,y", unit_metres=1000).metres == 1000
    for header in ("x,y", "x (leagues),y (leagues)"):
        with pytest.raises(InputError, match="unit_metres must give"):
            site(header)


@pytest.mark.parametrize(
    "text",
    [
        "lat,lon\n6.45,3.39\n0.0,0.0\n7.38,3.9\n9.06,7.49\n",
        "x,y\n409154,435528\n0,0\n411000,436683\n405000,431000\n",
        "x,y\n3100,4200\n0,0\n3300,4100\n3200,4400\n",
        "X,Y\n36.80,-1.29\n0,0\n37.07,-1.03\n36.65,-1.11\n",
    ],
)
def test_a_failed_geocode_is_refused_by_its_line(text):
    with pytest.raises(InputError, match="line 3: 0,0 is far from all other users"):
        read_users(saved("users.csv", text))


@pytest.mark.parametrize(
    ("row", "cause"),
    [("0,3.4", "missing value"), ("3.4,6.5", "swapped"), ("-6.5,3.4", "lost a sign"), ("12,8.5", None)],
)
def test_one_far_row_is_refused_if_a_slip_explains_it(row, cause):
    path = saved("users.csv", f"lat,lon\n6.45,3.39\n6.6,3.35\n{row}\n6.52,3.5\n")
    if cause is None:
        assert len(read_users(path).ids) == 4
        return
    with pytest.raises(InputError, match=f"line 4: .* far from all other users, .*{cause}"):
        read_users(path)


def test_a_real_user_at_the_origin_is_kept():
    for text in ("x,y\n0,0\n10,10\n11,10\n10,11\n", "lat,lon\n0,0\n0.1,0\n0,0.2\n"):
        assert read_users(saved("users.csv", text)).positions[0].tolist() == [0, 0]
    with pytest.raises(InputError, match="user 2: 0,0"):
        Users.at([[6.45, 3.39], [0, 0]], geographic=True)


TOWN = Users.at([[51.74, -0.47], [51.76, -0.45], [51.75, -0.49]], geographic=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"base": (51.75, 0.47)}, "longitude probably has the wrong sign"),
        ({"access_range": 400}, "for 400 m give 0.4"),
        ({"min_separation": 80}, "for 80 m give 0.08"),
        ({"ceiling": 60}, "only to the air-to-ground model"),
    ],
)
def test_settings_that_cannot_be_meant_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        Site(TOWN, **{"base": (51.75, -0.47), "relays": 2} | options)


def test_a_far_base_and_a_generous_range_are_allowed():
    assert Site(TOWN, (51.5, 0.1), 2, access_range=100, backhaul_range=1e6).warnings == []


def test_geojson_takes_no_columns_for_its_places():
    path = saved("users.json", json.dumps({"type": "Point", "coordinates": [5, 52]}))
    with pytest.raises(InputError, match="by their geometry"):
        read_users(path, lat="newlat", lon="newlon")
