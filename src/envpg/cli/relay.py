"""`envpg relay`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from envpg.cli.outcome import tell
from envpg.cli.shared import (
    Force,
    Json,
    Method,
    Out,
    Scheduler,
    Seed,
    Steps,
    Workers,
    compiling,
    executor_for,
)
from envpg.errors import InputError, SettingError
from envpg.relay.air import TERRAINS
lazy from envpg.relay.geojson import read_zones
lazy from envpg.relay.reading import read_users
lazy from envpg.relay.runs import carry_on_plans, open_job
lazy from envpg.relay.site import Site

Terrain = StrEnum("Terrain", {name: name for name in TERRAINS})  # type: ignore[misc]
COLUMNS, COSTS, LIMITS, RUN = "Columns with other names", "Link costs", "Limits", "The run"


def _option(panel: str, words: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=words, rich_help_panel=panel, **more)


Title = Annotated[str | None, _option(COLUMNS, "", metavar="TITLE", show_default=False)]


def relay(
    users: Annotated[
        Path,
        typer.Argument(help="CSV with x, y or lat, lon, and optionally weight and id; or GeoJSON points."),
    ],
    base: Annotated[
        list[str],
        typer.Option(metavar="X,Y|LAT,LON", help="Where messages must arrive. Repeat it for several."),
    ],
    relays: Annotated[
        str, typer.Option(metavar="N|N..M", help="How many relays to place. 3..10 plans each count.")
    ],
    out: Out,
    fixed: Annotated[
        list[str] | None,
        typer.Option(metavar="X,Y|LAT,LON", help="A relay already in place. Repeat it for several."),
    ] = None,
    direct: Annotated[bool, typer.Option("--direct", help="Let users send straight to a base.")] = False,
    x_column: Title = None,
    y_column: Title = None,
    lat_column: Title = None,
    lon_column: Title = None,
    weight_column: Title = None,
    id_column: Title = None,
    exponent: Annotated[float, _option(COSTS, "A hop costs its length to this power.")] = 2.0,
    backhaul_weight: Annotated[float, _option(COSTS, "A factor on hops that leave a relay.")] = 1.0,
    hop_cost: Annotated[float, _option(COSTS, "Paid for each hop as well.")] = 0.0,
    air_to_ground: Annotated[
        Terrain | None,
        _option(
            COSTS,
            "Pay this terrain's path loss, and choose altitudes.",
            metavar="|".join(TERRAINS),
            case_sensitive=False,
        ),
    ] = None,
    ceiling: Annotated[float, _option(COSTS, "The highest altitude, in m.")] = 120.0,
    frequency: Annotated[float, _option(COSTS, "Of the air-to-ground link, in GHz.")] = 2.0,
    unit_metres: Annotated[
        float | None, _option(COSTS, "The metres in one unit of x and y: by default as titled, or 1.")
    ] = None,
    reliability: Annotated[float, _option(COSTS, "The probability that a hop reaches its target.")] = 1.0,
    sharpness: Annotated[
        float, _option(COSTS, "How strongly a missed hop favours near targets, per squared length.")
    ] = 100.0,
    access_range: Annotated[
        float | None, _option(LIMITS, "The longest hop from a user, in km or the unit of x and y.")
    ] = None,
    backhaul_range: Annotated[float | None, _option(LIMITS, "The longest hop from a relay.")] = None,
    min_separation: Annotated[
        float | None, _option(LIMITS, "The least distance from a new relay to any other.")
    ] = None,
    no_fly: Annotated[
        Path | None, _option(LIMITS, "Polygons in which no new relay may stand.", metavar="ZONES.geojson")
    ] = None,
    partial: Annotated[
        bool, _option(LIMITS, "Serve as much weight as is in reach, and list who is left out.", "--partial")
    ] = False,
    method: Annotated[
        Method, typer.Option(help="exact uses the model; learn only samples it; paper is Algorithm 1.")
    ] = Method.exact,
    steps: Steps = None,
    seed: Seed = 0,
    workers: Workers = None,
    scheduler: Scheduler = None,
    force: Force = False,
    as_json: Json = False,
) -> int:
    """Place relays and route every user's messages to a base at the least mean cost."""
    first, last = _counts(relays)
    people = read_users(
        users, x=x_column, y=y_column, lat=lat_column, lon=lon_column, weight=weight_column, id=id_column
    )
    try:
        site = Site(
            people,
            _places("base", base, people.geographic),
            first,
            reliability,
            sharpness,
            hop_cost,
            fixed=_places("fixed", fixed or [], people.geographic),
            direct=direct,
            exponent=exponent,
            backhaul_weight=backhaul_weight,
            air_to_ground=air_to_ground and air_to_ground.value,
            ceiling=ceiling,
            frequency=frequency,
            unit_metres=unit_metres,
            access_range=access_range,
            backhaul_range=backhaul_range,
            min_separation=min_separation,
            no_fly=no_fly and read_zones(no_fly, people.geographic),
            partial=partial,
        )
        counts = None if last is None else range(first, last + 1)
        inputs = [users, *filter(None, [no_fly])]
        with (
            open_job(site, out, counts, method.value, steps, seed, force, inputs) as job,
            executor_for(workers, scheduler) as executor,
            compiling(),
        ):
            result = carry_on_plans(out, job, True, executor)
    except SettingError as error:
        raise InputError(f"--{error.name.replace('_', '-')} {error.fault}") from None
    return tell(result, out, as_json)


def _counts(text: str) -> tuple[int, int | None]:
    first, dots, last = text.partition("..")
    if not (
        first.strip().isdecimal()
        and (not dots or (last.strip().isdecimal() and int(first) <= int(last) < 10**6))
    ):
        raise InputError(f"--relays must be a whole number, or a rising range such as 3..10, got {text!r}")
    return int(first), int(last) if dots else None


def _places(option: str, texts: list[str], geographic: bool) -> list[tuple[float, float]]:
    places = []
    for text in texts:
        try:
            first, second = map(float, text.replace("\N{MINUS SIGN}", "-").strip("()[] ").split(","))
        except ValueError:
            form = "LAT,LON such as -33.9,18.4" if geographic else "X,Y such as 4,7.5"
            raise InputError(f"--{option} must be two numbers {form}, got {text!r}") from None
        places.append((first, second))
    return places
