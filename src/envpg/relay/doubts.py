"""Places that are probably mistakes, and their likely causes."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from envpg.errors import InputError, SettingError
from envpg.relay.frame import WIDEST_RADIUS, arcs
from envpg.relay.users import Users

if TYPE_CHECKING:
    from envpg.relay.site import Site

# A base this many times as far from every user as they are spread is probably a slip.
FAR = 10


def check_geography(site: "Site") -> None:
    users = site.users
    for name, places in (("base", site.bases), ("fixed", site.fixed_relays)):
        for place in places:
            if (remote := _remoteness(users, place)) and (slip := _likely_slip(users, place)):
                raise SettingError(name, f"{_shown(place)} {remote}: {slip}")
            if (nearest := _gaps(users, place).min()) > WIDEST_RADIUS:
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


def doubts_about(site: "Site") -> Iterator[str]:
    users, width = site.users, site.span * site.metres
    remote = [(base, words) for base in site.bases if (words := _remoteness(users, base))]
    for base, words in remote:
        yield f"The base {_shown(base)} {words}: {_likely_slip(users, base) or 'check its position'}"
    if site.air_to_ground and not users.geographic and width < site.ceiling / 2:
        yield f"The site is only {width:.3g} m wide: set --unit-metres if x and y are not metres"
    if site.no_fly is not None and not _has_zones_near(site):
        yield "No no-fly zone is near the site: give zones in the users' coordinates, x or longitude first"
    if remote and not users.geographic and abs(users.positions).max() <= 180:
        yield "If x and y are degrees, give --lon-column x --lat-column y, and the base as LAT,LON"


def _has_zones_near(site: "Site") -> bool:
    import shapely

    reach = 3 * (site.span or 1)
    return site.frame.shapes_in_plane(site.no_fly, reach).intersects(
        shapely.box(-reach, -reach, reach, reach)
    )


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


def _likely_slip(users: Users, place: np.ndarray) -> str | None:
    first, second = ("latitude", "longitude") if users.geographic else "xy"
    slips = {
        f"{first} and {second} are probably swapped, here or in the file": place[::-1],
        f"the {first} probably has the wrong sign": place * (-1, 1),
        f"the {second} probably has the wrong sign": place * (1, -1),
    }
    gaps = {cause: _gaps(users, mended).min() for cause, mended in slips.items()}
    cause = min(gaps, key=gaps.__getitem__)
    if FAR * gaps[cause] < _gaps(users, place).min():
        return f"{cause}, as {_shown(slips[cause])} is near them"
    return None


def _shown(place: np.ndarray) -> str:
    return ",".join(f"{number:.10g}" for number in place)
