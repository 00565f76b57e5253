"""The files of a relay run."""

import csv
import json
from collections.abc import Iterator
from math import isnan
from pathlib import Path
from typing import Any

import numpy as np

from envpg.errors import SolveError
from envpg.relay.picture import save_picture
from envpg.relay.plan import LEFT_OUT, Plan, Routes
from envpg.relay.site import Site
from envpg.relay.users import could_be_degrees
from envpg.runs.folder import write_csv
from envpg.runs.solution import write_solution


def write_plan(plan: Plan, folder: Path) -> dict[str, Any]:
    """Write a plan's files into an existing folder, and return result.json's content."""
    site, relays = plan.site, _relay_rows(plan)
    write_csv(folder / "relays.csv", relays[0], (row.values() for row in relays))
    routes = ((_spreadsheet_text(name), *rest) for name, *rest in _route_rows(plan))
    write_csv(folder / "routes.csv", ["from", "to", "length", "hops", "cost", "path"], routes)
    if not plan.served.all():
        write_csv(folder / "left_out.csv", ["id", *site.frame.axes, "weight"], _left_out(plan))
    if plan.solution.status == "solved" and (breaches := _read_routes(site, folder).breaches()):
        raise SolveError(f"The plan as written breaks a limit: {'; '.join(breaches.values())}")
    _write_geojson(plan, relays, folder / "plan.geojson")
    save_picture(plan, folder / "plan.png")
    return write_solution(plan.solution, folder, site=_site_record(site), plan=_plan_record(plan, relays))


def _relay_rows(plan: Plan) -> list[dict[str, Any]]:
    """A relay's load is the share of all messages whose intended path goes through it."""
    site, weights = plan.site, plan.site.users.weights
    columns = {
        "id": plan.target_names,
        **dict(zip(site.frame.axes, plan.relays.T.tolist(), strict=True)),
        **({"altitude": plan.altitudes.tolist()} if site.air_to_ground else {}),
        "fixed": [number >= site.relays for number in range(site.all_relays)],
        "users": np.bincount(plan.user_targets[plan.served], minlength=site.all_relays).tolist(),
        "load": (plan.carried(weights) / weights.sum()).tolist(),
        "to": [plan.target_names[target] for target in plan.relay_targets],
    }
    return [{name: column[number] for name, column in columns.items()} for number in range(site.all_relays)]


def _read_routes(site: Site, folder: Path) -> Routes:
    """The plan as its files state it, so that limits are checked on what the user gets."""

    def rows(name: str) -> Iterator[dict[str, str]]:
        with (folder / name).open(newline="", encoding="utf-8") as file:
            yield from csv.DictReader(file)

    relays = list(rows("relays.csv"))
    names = [row["id"] for row in relays] + [f"base-{number + 1}" for number in range(len(site.bases))]
    numbers = {name: number for number, name in enumerate(names)} | {"": LEFT_OUT}
    targets = np.array([numbers[row["to"]] for row in rows("routes.csv")])
    places = np.array([[row[axis] for axis in site.frame.axes] for row in relays], float)
    altitudes = np.array([row.get("altitude", 0) for row in relays], float)
    return Routes(site, places, altitudes, targets[-len(relays) :], targets[: -len(relays)])


def _spreadsheet_text(name: str) -> str:
    """A user's name, marked so that a spreadsheet does not run it as a formula."""
    is_number = name[1:].replace(".", "", 1).isdecimal() and name[0] == "-"
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) and not is_number else name


def _route_rows(plan: Plan) -> Iterator[tuple]:
    """The users and then the relays, each with its first hop and the intended path from there."""
    names = plan.target_names
    paths = [" > ".join(names[target] for target in path) for path in plan.paths]
    hops = [len(path) if path[-1] >= len(plan.relays) else None for path in plan.paths]
    senders = [*plan.site.users.ids, *names[: len(plan.relays)]]
    targets = np.append(plan.user_targets, plan.relay_targets).tolist()
    lengths = np.append(plan.user_lengths, plan.relay_lengths).tolist()
    costs = np.append(plan.user_costs, plan.relay_costs).tolist()
    for sender, target, length, cost in zip(senders, targets, lengths, costs, strict=True):
        if target == LEFT_OUT:
            yield sender, None, None, None, None, None
        else:
            yield sender, names[target], length, hops[target], None if isnan(cost) else cost, paths[target]


def _left_out(plan: Plan) -> Iterator[tuple]:
    users = plan.site.users
    for row in np.flatnonzero(~plan.served):
        yield _spreadsheet_text(users.ids[row]), *users.positions[row].tolist(), users.weights[row]


def _write_geojson(plan: Plan, relays: list[dict[str, Any]], path: Path) -> None:
    """Streamed, one feature per line, to bound memory."""
    with path.open("w", encoding="utf-8") as file:
        file.write('{"type": "FeatureCollection", "features": [')
        encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, check_circular=False).encode
        for number, (geometry, properties) in enumerate(_features(plan, relays)):
            file.write(",\n" if number else "\n")
            file.write(encode({"type": "Feature", "geometry": geometry, "properties": properties}))
        file.write("\n]}\n")


def _features(plan: Plan, relays: list[dict[str, Any]]) -> Iterator[tuple[dict, dict]]:
    site, names, geographic = plan.site, plan.target_names, plan.site.users.geographic

    def coordinates(places: np.ndarray) -> list[list[float]]:
        if geographic:  # GeoJSON puts the longitude first, from -180 to 180.
            latitudes, longitudes = places.T
            places = np.column_stack([np.where(longitudes > 180, longitudes - 360, longitudes), latitudes])
        return places.tolist()

    places = coordinates(plan.places)
    for name, place, row in zip(names, places, relays, strict=False):
        details = {key: value for key, value in row.items() if key not in ("id", *site.frame.axes)}
        yield _point(place), {"kind": "relay", "name": name, **details}
    for name, place in zip(names[len(relays) :], places[len(relays) :], strict=True):
        yield _point(place), {"kind": "base", "name": name}
    for relay, (target, length) in enumerate(
        zip(plan.relay_targets, plan.relay_lengths.tolist(), strict=True)
    ):
        link = {"kind": "link", "name": names[relay], "to": names[target], "length": length}
        yield _line(places[relay], places[target], geographic), link
    users = zip(
        coordinates(site.users.positions), site.users.weights.tolist(), _route_rows(plan), strict=False
    )
    for place, weight, (name, target, length, hops, cost, _) in users:
        details = {"name": name, "weight": weight, "to": target, "length": length, "hops": hops, "cost": cost}
        yield _point(place), {"kind": "user", **details}


def _point(place: list[float]) -> dict[str, Any]:
    return {"type": "Point", "coordinates": place}


def _line(start: list[float], end: list[float], geographic: bool) -> dict[str, Any]:
    if not geographic or abs(end[0] - start[0]) <= 180:
        return {"type": "LineString", "coordinates": [start, end]}
    # RFC 7946 cuts a line at the 180th meridian, or else a map would draw it round the world.
    side = 180.0 if start[0] > 0 else -180.0
    latitude = start[1] + (end[1] - start[1]) * (side - start[0]) / (end[0] + 2 * side - start[0] or 1)
    return {"type": "MultiLineString", "coordinates": [[start, [side, latitude]], [[-side, latitude], end]]}


def _site_record(site: Site) -> dict[str, Any]:
    """The "site" of result.json: a summary of the users and places, and every setting that applies."""
    summary = {
        "users": len(site.users.ids),
        "equal_weights": not np.ptp(site.users.weights),
        "axes": list(site.frame.axes),
        "bases": site.bases.tolist(),
        "fixed": site.fixed_relays.tolist(),
        "no_fly": site.no_fly is not None,
    }
    air = ("air_to_ground", "ceiling", "frequency", "metres")
    general = [name for name in site.settings if name not in (*summary, *air, "base", "unit_metres")]
    return summary | {
        name: getattr(site, name) for name in (*general, *(air if site.air_to_ground else air[:1]))
    }


def _assumptions(site: Site) -> Iterator[str]:
    """How the input was read, where it might have been meant otherwise."""
    users = site.users
    if not users.geographic:
        unit = f", in units of {site.metres:g} m" if site.air_to_ground else ""
        other = users.unit is None and could_be_degrees(users.positions)
        yield f"Coordinates were read as planar{unit}{': --lon-column and --lat-column read degrees' * other}"
    if site.reliability < 1 and site.sharpness == Site.sharpness:
        reach = f"{site.sharpness**-0.5:g} {site.frame.unit or 'units'}"
        yield f"A missed hop goes to the nearest other target, give or take {reach}: --sharpness sets that"
    if not np.ptp(users.weights):
        yield "All users count equally: --weight-column can name their weights"


def _plan_record(plan: Plan, relays: list[dict[str, Any]]) -> dict[str, Any]:
    weights = plan.site.users.weights
    return {
        "k_means_cost": plan.k_means_cost,
        "saving": plan.saving,
        "longest_link": plan.longest_link,
        "unit": plan.site.frame.unit,
        "left_out": int((~plan.served).sum()),
        "served_share": float(weights[plan.served].sum() / weights.sum()),
        "breaches": plan.breaches(),
        "doubts": plan.site.warnings,  # the key that saved runs have
        "assumptions": list(_assumptions(plan.site)),
        "decimals": plan.site.decimals,
        "relays": relays,
    }
