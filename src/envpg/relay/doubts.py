"""Places that are probably mistakes, and their likely causes."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from envpg.errors import InputError, SettingError
from envpg.relay.frame import WIDEST_RADIUS, arcs
from envpg.relay.users import FAR, GRID_OFFSET, Users, could_be_degrees

if TYPE_CHECKING:
    from envpg.relay.site import Site

# A length of this many diagonals of the site makes no sense there. Past the second figure it stands for
# "no limit" in km too.
DISPROPORTION, ROUND_THE_EARTH = 2, 40_000
LONGEST_RANGE = 150  # km. Past this, on a small site, metres were probably meant.
LENGTHS = "access_range", "backhaul_range", "min_separation"
_DEGREES = (
    "If X and Y are degrees, give --lon-column X --lat-column Y and places as LAT,LON "
    "(in Python, geographic users)"
)
_PLANAR = "If they are planar, say so with --x-column X --y-column Y (geographic=False)"


def check_geography(site: "Site") -> None:
    users, spread = site.users, _gaps(site.users, site.users.positions[0]).max()
    for name, places in (("base", site.bases), ("fixed", site.fixed_relays)):
        for place in places:
            nearest = _gaps(users, place).min()
            # Nearer than that, a place is only doubted if the slip would put it right among the users.
            within = np.inf if _remoteness(users, place) else spread * (nearest > FAR * spread)
            if slip := _likely_slip(users, place, within):
                raise SettingError(
                    name, f"{_shown(place)} is {nearest:,.4g} km from the nearest user: {slip}"
                )
            if nearest > WIDEST_RADIUS and spread < WIDEST_RADIUS:
                fix = "check that it is LAT,LON, and that the file's columns are not swapped"
                raise SettingError(name, f"{_shown(place)} is {nearest:,.0f} km from the nearest user: {fix}")
    everything = np.vstack([users.positions, site.bases, site.fixed_relays])
    if (radius := arcs(everything, site.frame.centre).max()) > WIDEST_RADIUS:
        row = _gaps(users, site.bases[0]).argmax()
        raise InputError(
            f"The region is about {2 * radius:,.0f} km wide, and past {2 * WIDEST_RADIUS:,.0f} km one "
            "projection would distort lengths by about 0.5% or more: plan it in parts. If that is a "
            f"surprise, check {users.ids[row]!r} at {_shown(users.positions[row])} for a swap or a lost sign"
        )
    for name in LENGTHS:
        length, least = getattr(site, name) or 0, 0 if name == "min_separation" else LONGEST_RANGE
        if 2 * radius and max(FAR * 2 * radius, least) < length < 2_000 * radius:
            fault = (
                f"is in km, but {length:g} km is out of all proportion to a site {2 * radius:.3g} km across"
            )
            raise SettingError(
                name, f"{fault}: for {length:g} m give {length / 1000:g}, or else leave it out"
            )


def check_planar(site: "Site") -> None:
    """Refuse settings that only make sense if x and y are something other than they are taken for."""
    users = site.users
    degrees = users.unit is None and site.unit_metres is None and could_be_degrees(users.positions)
    for name, places in (("base", site.bases), ("fixed", site.fixed_relays)):
        for place in places:
            is_swapped = (remote := _remoteness(users, place)) and not _remoteness(users, place[::-1])
            if is_swapped and (degrees or abs(place).max() > GRID_OFFSET):
                fix = f"{_DEGREES}. {_PLANAR}" if degrees else "Give it as X,Y"
                raise SettingError(name, f"{_shown(place)} {remote}, but is near them if swapped. {fix}")

    # A base that was given as LAT,LON must not make the site look large.
    to_base = min(_gaps(users, place).min() for base in site.bases for place in (base, base[::-1]))
    size = max(float(np.linalg.norm(np.ptp(users.positions, axis=0))), to_base)
    for name in LENGTHS if degrees else ():
        if DISPROPORTION * size < (length := getattr(site, name) or 0) < ROUND_THE_EARTH:
            fault = f"{length:g} is out of all proportion to a site that is {size:.3g} across"
            raise SettingError(name, f"{fault}. {_DEGREES}. {_PLANAR}")
    if site.air_to_ground and site.stated_metres is None and (users.unit or size < site.ceiling / 2):
        why = (
            f"the unit {users.unit!r} is unknown" if users.unit else f"the site would be {size:.3g} m across"
        )
        fault = f"must give the length of a unit of x and y, such as 1000 for km or 1 for m, as {why}"
        raise SettingError("unit_metres", f"{fault}. {_DEGREES}" if degrees else fault)


def check_zones(site: "Site") -> None:
    """Refuse zones that miss the site only because they are in other coordinates."""
    import shapely

    if site.no_fly.is_empty or _has_zones_near(site, site.no_fly):
        return
    fault, first = "has no zone near the site", "the longitude" if site.users.geographic else "x"
    if _has_zones_near(site, shapely.transform(site.no_fly, lambda points: points[:, ::-1])):
        raise SettingError("no_fly", f"{fault}, unless its axes are swapped: put {first} first, or omit it")
    if not site.users.geographic:
        low, high = np.reshape(site.no_fly.bounds, (2, 2))
        gap = np.linalg.norm(site.frame.centre - site.frame.centre.clip(low, high))
        if gap > FAR * max(site.span, *(high - low)):
            places = f"its zones are at {_shown(low)} and the users at {_shown(site.users.positions[0])}"
            raise SettingError("no_fly", f"{fault}: {places}. Give both in the same coordinates, or omit it")


def doubts_about(site: "Site") -> Iterator[str]:
    users = site.users
    remote = [(base, words) for base in site.bases if (words := _remoteness(users, base))]
    for base, words in remote:
        yield f"The base {_shown(base)} {words}: {_likely_slip(users, base) or 'check its position'}"
    if site.no_fly is not None and not _has_zones_near(site, site.no_fly):
        yield "No no-fly zone is near the site"


def _has_zones_near(site: "Site", zones: Any) -> bool:
    import shapely

    reach = 3 * (site.span or 1)
    return site.frame.shapes_in_plane(zones, reach).intersects(shapely.box(-reach, -reach, reach, reach))


def _gaps(users: Users, place: np.ndarray) -> np.ndarray:
    return (
        arcs(users.positions, place) if users.geographic else np.linalg.norm(users.positions - place, axis=1)
    )


def _remoteness(users: Users, place: np.ndarray) -> str | None:
    nearest = _gaps(users, place).min()
    spread = _gaps(users, users.positions[0]).max()
    if users.geographic:
        remote = nearest > min(max(FAR * spread, 100), max(spread, 300))
    else:
        remote = spread > 0 and nearest > FAR * spread
    return f"is {nearest:,.4g}{' km' * users.geographic} from the nearest user" if remote else None


def _likely_slip(users: Users, place: np.ndarray, within: float = np.inf) -> str | None:
    """A mistake without which a place would be far nearer to the users, and `within` this distance."""
    first, second = ("latitude", "longitude") if users.geographic else "xy"
    slips = {
        f"{first} and {second} are probably swapped, here or in the file": place[::-1],
        f"the {first} probably has the wrong sign": place * (-1, 1),
        f"the {second} probably has the wrong sign": place * (1, -1),
    }
    gaps = {cause: _gaps(users, mended).min() for cause, mended in slips.items()}
    cause = min(gaps, key=gaps.__getitem__)
    if gaps[cause] < min(within, _gaps(users, place).min() / FAR):
        return f"{cause}, as {_shown(slips[cause])} is near them"
    return None


def _shown(place: np.ndarray) -> str:
    return ",".join(f"{number:.10g}" for number in place)
