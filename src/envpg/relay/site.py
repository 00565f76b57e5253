"""The inputs of a relay plan, checked without importing JAX."""

from dataclasses import KW_ONLY, dataclass, fields
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from envpg.errors import SettingError
from envpg.limits import is_whole
from envpg.relay.air import TERRAINS
from envpg.relay.checks import check_geographic, check_planar, check_zones, site_warnings
from envpg.relay.frame import Flat, Frame, Globe
from envpg.relay.polygons import parts_of
from envpg.relay.users import Users, could_be_degrees, off_the_globe

MAX_RELAYS, MAX_BASES = 200, 100
# Users times targets. The exact Bellman backup holds several float64 arrays of this size.
MAX_LINKS = 45_000_000
MAX_EXPONENT = 8
# The allowed range of a hop's cost, since learners square costs in float32.
COST_RANGE = 1e-14, 1e16
LOWEST_ALTITUDE = 10.0  # m
LENGTHS = "access_range", "backhaul_range", "min_separation"
# The units that a column's title may give.
METRES = {
    name: metres
    for metres, names in (
        (1.0, "m metre metres meter meters"),
        (1000.0, "km kilometre kilometres kilometer kilometers"),
        (0.3048, "ft foot feet"),
        (1609.344, "mi mile miles"),
    )
    for name in names.split()
}


@dataclass(frozen=True, eq=False)
class Site:
    """A relay planning task: users, bases, link costs and hard limits.

    Places are in the users' coordinates. Lengths are in km for geographic users, and otherwise in the users'
    own unit. docs/relays.md has the details.

    Args:
        users: The senders of messages.
        base: Where messages must arrive: one place, or several.
        relays: How many new relays to place.
        reliability: The probability that a hop reaches its target, the paper's κ. Otherwise it slips to
            another target.
        sharpness: The paper's η. A slip's probability is proportional to exp(-sharpness * length²).
        hop_cost: A cost added for every hop.
        fixed: The places of relays that already exist.
        direct: Whether users may send straight to a base.
        exponent: A hop costs its length to this power.
        backhaul_weight: A factor on the cost of hops that leave a relay.
        air_to_ground: "suburban", "urban", "dense-urban" or "high-rise". That terrain's path loss replaces
            the power of the length, and altitudes are optimised too.
        ceiling: The highest altitude in m, for `air_to_ground`.
        frequency: The carrier frequency in GHz, for `air_to_ground`.
        unit_metres: Metres per unit of x and y, for `air_to_ground`. By default as their titles say, or 1.
        access_range: The longest intended hop from a user.
        backhaul_range: The longest intended hop from a relay.
        min_separation: The least distance from a new relay to any other.
        no_fly: Shapely polygons that new relays must stay out of, longitude first if geographic.
        partial: Whether users beyond `access_range` may be left out.

    Raises:
        InputError: If a setting is invalid, or is probably mistyped or in the wrong unit.

    Example:
        >>> users = envpg.relay.Users.at([[0, 0], [4, 0], [0, 4]])
        >>> site = envpg.relay.Site(users, base=(7, 5), relays=2, fixed=[(5, 4)], access_range=3)
        >>> site.all_relays, site.warnings
        (3, [])
    """

    users: Users
    base: ArrayLike
    relays: int
    reliability: float = 1.0
    sharpness: float = 100.0
    hop_cost: float = 0.0
    _: KW_ONLY
    fixed: ArrayLike = ()
    direct: bool = False
    exponent: float = 2.0
    backhaul_weight: float = 1.0
    air_to_ground: str | None = None
    ceiling: float = 120.0
    frequency: float = 2.0
    unit_metres: float | None = None
    access_range: float | None = None
    backhaul_range: float | None = None
    min_separation: float | None = None
    no_fly: Any = None
    partial: bool = False

    def __post_init__(self) -> None:
        self._check_counts()
        self._check_numbers()
        users, places = self.users, {"base": self.bases, "fixed": self.fixed_relays}
        lengths = {name: length for name in LENGTHS if (length := getattr(self, name))}
        if users.geographic:
            check_geographic(users, places, lengths, self.frame.centre)
        else:
            degrees = users.unit is None and self.unit_metres is None and could_be_degrees(users.positions)
            assumes_metres = self.air_to_ground and not self.unit_metres and users.unit not in METRES
            check_planar(users, places, lengths, degrees, self.ceiling if assumes_metres else None)
        if self.no_fly is not None:
            check_zones(self.no_fly, users, self.frame, self.span)
        if (
            (span := self.span)
            and not self.air_to_ground
            and not COST_RANGE[0] <= span**self.exponent <= COST_RANGE[1]
        ):
            least, most = np.power(COST_RANGE, 1 / self.exponent)
            raise SettingError(
                "base",
                f"and users span {span:.3g} units, outside {least:.3g} to {most:.3g}: use another unit",
            )

    @property
    def settings(self) -> dict[str, Any]:
        """The arguments of the constructor, by name."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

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
        """Metres per unit of length."""
        return 1000.0 if self.users.geographic else self.unit_metres or METRES.get(self.users.unit or "", 1.0)

    @cached_property
    def frame(self) -> Frame:
        if self.users.geographic:
            return Globe.around(np.vstack([self.users.positions, self.bases, self.fixed_relays]))
        places = self._relevant(self.users.positions, self.bases, self.fixed_relays)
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
        """The lower and upper corner of the bounding box of users, fixed relays and bases, in the plane."""
        places = self._relevant(self.points, self.anchors)
        return np.array([places.min(axis=0), places.max(axis=0)])

    @property
    def span(self) -> float:
        return float(np.ptp(self.corners, axis=0).max())

    @property
    def decimals(self) -> int:
        """Enough to show a position to about a ten-thousandth of the site."""
        return max(0, 4 - int(np.floor(np.log10((self.span or 1) / (100 if self.users.geographic else 1)))))

    @cached_property
    def warnings(self) -> list[str]:
        """Messages about input that is valid but probably a mistake."""
        return list(site_warnings(self.users, self.bases, self.no_fly, self.frame, self.span))

    def _relevant(self, users: np.ndarray, *others: np.ndarray) -> np.ndarray:
        """The places that set the site's size. Users of weight 0 count only under an access range."""
        return np.vstack([users[(self.users.weights > 0) | (self.access_range is not None)], *others])

    def _places(self, name: str, given: ArrayLike) -> np.ndarray:
        form = "LAT,LON" if self.users.geographic else "X,Y"
        try:
            places = np.array(given, float, ndmin=2) if np.size(given) else np.zeros((0, 2))
        except TypeError, ValueError:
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
        for name in ("unit_metres", *LENGTHS):
            if getattr(self, name) is not None:
                require(name, tiny, huge, "be a finite number above 0")
        if self.air_to_ground not in (None, *TERRAINS):
            raise SettingError(
                "air_to_ground", f"must be one of {', '.join(TERRAINS)}, got {self.air_to_ground!r}"
            )
        if self.air_to_ground and self.exponent != 2:
            raise SettingError("exponent", "does not apply to the air-to-ground model: leave it out")
        for name, usual in (("ceiling", Site.ceiling), ("frequency", Site.frequency), ("unit_metres", 1)):
            if not self.air_to_ground and getattr(self, name) not in (None, usual):
                raise SettingError(
                    name, "applies only to the air-to-ground model: choose that, or leave it out"
                )
        if not (self.no_fly is None or hasattr(self.no_fly, "geom_type")):
            raise SettingError(
                "no_fly", "must be one Shapely geometry, as from read_zones or shapely.union_all"
            )
        for part in [] if self.no_fly is None else parts_of(self.no_fly):
            if part.geom_type != "Polygon":
                raise SettingError("no_fly", f"holds a {part.geom_type}, which has no area: buffer it")
        if self.partial and self.access_range is None:
            raise SettingError("partial", "leaves out users beyond the access range, so give that too")
