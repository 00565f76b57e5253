"""What a planner states, checked without importing JAX."""

from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from envpg.errors import InputError
from envpg.limits import is_whole
from envpg.relay.air import TERRAINS
from envpg.relay.frame import WIDEST_RADIUS, Flat, Frame, Globe, arcs
from envpg.relay.users import Users, off_the_globe

MAX_RELAYS, MAX_BASES = 200, 100
# The exact backup holds some float64 arrays of this size.
MAX_LINKS = 45_000_000
MAX_EXPONENT = 8
# Learners square costs in float32.
COSTS = 1e-14, 1e16
LOWEST_ALTITUDE = 10.0  # m
# A base this many times as far from every user as they are spread is probably a slip.
FAR = 10


class SettingError(InputError):
    """A fault in one setting, which the command line names by its option."""

    def __init__(self, name: str, fault: str) -> None:
        super().__init__(f"{name} {fault}")
        self.name, self.fault = name, fault


@dataclass(frozen=True, eq=False)
class Site:
    """Users, bases, and the radio between them. Places are given as the users' positions are.

    Lengths are in km for geographic users, and else in the users' own unit. docs/relays.md has the details.
    """

    users: Users
    base: ArrayLike  # one place, or several
    relays: int  # how many to place
    reliability: float = 1.0  # the chance that a hop reaches its target: the paper's κ
    sharpness: float = 100.0  # a slip's weight is exp(-sharpness * length²): the paper's η
    hop_cost: float = 0.0
    _: KW_ONLY
    fixed: ArrayLike = ()  # relays already in place
    direct: bool = False  # whether users may send straight to a base
    exponent: float = 2.0
    backhaul_weight: float = 1.0
    air_to_ground: str | None = None  # a terrain, whose path loss replaces the power of the length
    ceiling: float = 120.0  # m
    frequency: float = 2.0  # GHz
    unit_metres: float = 1.0  # the length of a planar unit
    access_range: float | None = None
    backhaul_range: float | None = None
    min_separation: float | None = None
    no_fly: Any = None  # Shapely polygons, with longitude first if geographic
    partial: bool = False  # whether users out of reach may be left out

    def __post_init__(self) -> None:
        self._check_counts()
        self._check_numbers()
        if self.users.geographic:
            self._check_geography()
        if (span := self.span) and not self.air_to_ground and not COSTS[0] <= span**self.exponent <= COSTS[1]:
            least, most = np.power(COSTS, 1 / self.exponent)
            raise SettingError(
                "base",
                f"and users span {span:.3g} units, outside {least:.3g} to {most:.3g}: use another unit",
            )

    @cached_property
    def bases(self) -> np.ndarray:
        return self._places("base", self.base)

    @cached_property
    def fixed_relays(self) -> np.ndarray:
        return self._places("fixed", self.fixed)

    @property
    def all_relays(self) -> int:
        return self.relays + len(self.fixed_relays)

    @property
    def has_ranges(self) -> bool:
        return self.access_range is not None or self.backhaul_range is not None

    @property
    def has_limits(self) -> bool:
        return self.has_ranges or self.min_separation is not None or self.no_fly is not None

    @property
    def metres(self) -> float:
        """In one unit of length."""
        return 1000.0 if self.users.geographic else self.unit_metres

    @cached_property
    def frame(self) -> Frame:
        if self.users.geographic:
            return Globe.around(np.vstack([self.users.positions, self.bases, self.fixed_relays]))
        places = self._counted(self.users.positions, self.bases, self.fixed_relays)
        return Flat((places.min(axis=0) + places.max(axis=0)) / 2)

    @cached_property
    def points(self) -> np.ndarray:
        """The users in the plane."""
        return self.frame.to_plane(self.users.positions)

    @cached_property
    def anchors(self) -> np.ndarray:
        """The fixed relays and then the bases, in the plane."""
        return self.frame.to_plane(np.vstack([self.fixed_relays, self.bases]))

    @cached_property
    def corners(self) -> np.ndarray:
        """The lowest and the highest corner of the box around all that matters, in the plane."""
        places = self._counted(self.points, self.anchors)
        return np.array([places.min(axis=0), places.max(axis=0)])

    @property
    def span(self) -> float:
        return float(np.ptp(self.corners, axis=0).max())

    @property
    def decimals(self) -> int:
        """Enough to show a position to about a ten-thousandth of the site."""
        return max(0, 4 - int(np.floor(np.log10((self.span or 1) / (100 if self.users.geographic else 1)))))

    @cached_property
    def doubts(self) -> list[str]:
        """What is allowed, but probably not meant."""
        doubts = []
        for base in self.bases:
            if remote := self._remoteness(base):
                doubts.append(
                    f"The base {_shown(base)} {remote}: {self._likely_slip(base) or 'check its position'}"
                )
        if self.air_to_ground and not self.users.geographic and self.span * self.metres < self.ceiling / 2:
            doubts.append(
                f"The site is only {self.span * self.metres:.3g} m wide: set "
                "--unit-metres if x and y are not metres"
            )
        if self.no_fly is not None and not self._has_zones_near():
            doubts.append(
                "No no-fly zone is near the site: give zones in the users' "
                "coordinates, with x or longitude first"
            )
        looks_like_degrees = (
            not self.users.geographic and abs(self.users.positions).max() <= 180 and self.span > 0
        )
        if looks_like_degrees and any(doubt.startswith("The base") for doubt in doubts):
            doubts.append(
                "If x and y are degrees, give --lon-column x --lat-column y, and the base as LAT,LON"
            )
        return doubts

    def _has_zones_near(self) -> bool:
        import shapely

        reach = 3 * (self.span or 1)
        return self.frame.shapes_in_plane(self.no_fly, reach).intersects(
            shapely.box(-reach, -reach, reach, reach)
        )

    def _counted(self, users: np.ndarray, *others: np.ndarray) -> np.ndarray:
        """A user without weight matters only where it must be in range."""
        return np.vstack([users[(self.users.weights > 0) | (self.access_range is not None)], *others])

    def _places(self, name: str, given: ArrayLike) -> np.ndarray:
        form = "LAT,LON" if self.users.geographic else "X,Y"
        try:
            places = np.array(given, float, ndmin=2) if np.size(given) else np.zeros((0, 2))
        except (TypeError, ValueError):
            places = np.zeros(0)
        if places.shape[1:] != (2,) or not np.isfinite(places).all():
            raise SettingError(name, f"must be two finite numbers {form}, got {given!r}")
        if self.users.geographic and (fault := off_the_globe(places)):
            raise SettingError(name, f"is {form}, but {fault[1].partition(', or else')[0]}")
        return places

    def _check_counts(self) -> None:
        if not 0 < len(self.bases) <= MAX_BASES:
            raise SettingError("base", f"must be given 1 to {MAX_BASES} times")
        least = 0 if len(self.fixed_relays) else 1
        if not (is_whole(self.relays, least) and self.all_relays <= MAX_RELAYS):
            most = MAX_RELAYS - len(self.fixed_relays)
            raise SettingError("relays", f"must be a whole number from {least} to {most}, got {self.relays}")
        if len(self.users.ids) * (self.all_relays + len(self.bases)) > MAX_LINKS:
            raise SettingError(
                "relays",
                f"and bases, times users, may be at most {MAX_LINKS:,}: merge nearby users by weight",
            )

    def _check_numbers(self) -> None:
        def require(name: str, low: float, high: float, words: str) -> None:
            value = getattr(self, name)
            if not (isinstance(value, Real) and low <= float(value) <= high):
                raise SettingError(name, f"must {words}, got {value}")

        tiny, huge = np.finfo(float).tiny, 1e100
        require("reliability", tiny, 1, "lie in (0, 1], so that 90% is 0.9")
        require("exponent", 0.5, MAX_EXPONENT, f"lie between 0.5 and {MAX_EXPONENT}")
        require("ceiling", LOWEST_ALTITUDE, 50_000, f"be an altitude of {LOWEST_ALTITUDE:g} to 50,000 m")
        require("frequency", 0.01, 300, "be in GHz, from 0.01 to 300")
        for name in ("sharpness", "hop_cost", "backhaul_weight"):
            require(name, 0, huge, "be a finite number, 0 or more")
        for name in ("unit_metres", "access_range", "backhaul_range", "min_separation"):
            if getattr(self, name) is not None:
                require(name, tiny, huge, "be a finite number above 0")
        if self.air_to_ground not in (None, *TERRAINS):
            raise SettingError(
                "air_to_ground", f"must be one of {', '.join(TERRAINS)}, got {self.air_to_ground!r}"
            )
        if self.air_to_ground and self.exponent != 2:
            raise SettingError("exponent", "does not apply to the air-to-ground model: leave it out")
        if not (self.no_fly is None or hasattr(self.no_fly, "geom_type")):
            raise SettingError(
                "no_fly", "must be one Shapely geometry, as from read_zones or shapely.union_all"
            )
        if self.partial and self.access_range is None:
            raise SettingError("partial", "leaves out users beyond the access range, so give that too")

    def _check_geography(self) -> None:
        for name, places in (("base", self.bases), ("fixed", self.fixed_relays)):
            for place in places:
                if (remote := self._remoteness(place)) and (slip := self._likely_slip(place)):
                    raise SettingError(name, f"{_shown(place)} {remote}: {slip}")
                if (nearest := self._gaps(place).min()) > WIDEST_RADIUS:
                    raise SettingError(
                        name,
                        f"{_shown(place)} is {nearest:,.0f} km from the nearest user: check that it "
                        "is LAT,LON, and that the file's columns are not swapped",
                    )
        everything = np.vstack([self.users.positions, self.bases, self.fixed_relays])
        if (radius := arcs(everything, self.frame.centre).max()) > WIDEST_RADIUS:
            gaps = arcs(self.users.positions, self.bases[0])
            raise InputError(
                f"The region is about {2 * radius:,.0f} km wide, and past "
                f"{2 * WIDEST_RADIUS:,.0f} km one projection "
                "would distort lengths by about 0.5% or more: plan it in parts. "
                "If that is a surprise, check "
                f"{self.users.ids[gaps.argmax()]!r} at "
                f"{_shown(self.users.positions[gaps.argmax()])} for a swap or a lost sign"
            )

    def _gaps(self, place: np.ndarray) -> np.ndarray:
        positions = self.users.positions
        return arcs(positions, place) if self.users.geographic else np.linalg.norm(positions - place, axis=1)

    def _remoteness(self, place: np.ndarray) -> str | None:
        nearest, spread = self._gaps(place).min(), self._gaps(self.users.positions[0]).max()
        if self.users.geographic:
            remote = nearest > min(max(FAR * spread, 100), max(spread, 300))
        else:
            remote = spread > 0 and nearest > FAR * spread
        return f"is {nearest:,.4g}{' km' * self.users.geographic} from the nearest user" if remote else None

    def _likely_slip(self, place: np.ndarray) -> str | None:
        first, second = ("latitude", "longitude") if self.users.geographic else "xy"
        slips = {
            f"{first} and {second} are probably swapped, here or in the file": place[::-1],
            f"the {first} probably has the wrong sign": place * (-1, 1),
            f"the {second} probably has the wrong sign": place * (1, -1),
        }
        gaps = {cause: self._gaps(mended).min() for cause, mended in slips.items()}
        cause = min(gaps, key=gaps.__getitem__)
        return (
            f"{cause}, as {_shown(slips[cause])} is near them"
            if FAR * gaps[cause] < self._gaps(place).min()
            else None
        )


def _shown(place: np.ndarray) -> str:
    return ",".join(f"{number:.10g}" for number in place)
