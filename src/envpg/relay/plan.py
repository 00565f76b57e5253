"""A plan, and what follows from its places and routes alone. Nothing here imports JAX."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
lazy import shapely

from envpg.relay.polygons import polygons_of, repeated_around
from envpg.relay.site import Site
lazy from envpg import Solution

LEFT_OUT = -1
MAX_NAMES = 5  # names in one message


@dataclass(frozen=True, eq=False)
class Routes:
    """Targets are numbered from 0: the new relays, the fixed ones, and then the bases."""

    site: Site
    relays: np.ndarray  # new and fixed, in the site's own coordinates
    altitudes: np.ndarray  # in m, and 0 without the air-to-ground model
    relay_targets: np.ndarray  # each intended hop
    user_targets: np.ndarray  # LEFT_OUT for a user who is not served

    @property
    def target_names(self) -> list[str]:
        relays = (f"relay-{number + 1}" for number in range(self.site.all_relays))
        return [*relays, *(f"base-{number + 1}" for number in range(len(self.site.bases)))]

    @property
    def places(self) -> np.ndarray:
        """The positions of all targets."""
        return np.vstack([self.relays, self.site.bases])

    @property
    def served(self) -> np.ndarray:
        return self.user_targets != LEFT_OUT

    @cached_property
    def user_lengths(self) -> np.ndarray:
        """The length of each user's first hop: geodesic on a geographic site, NaN if it is left out."""
        lengths = self._lengths(self.site.users.positions, 0.0, self.user_targets)
        return np.where(self.served, lengths, np.nan)

    @cached_property
    def relay_lengths(self) -> np.ndarray:
        return self._lengths(self.relays, self.altitudes, self.relay_targets)

    @cached_property
    def paths(self) -> list[list[int]]:
        """From each target, the intended hops as far as a base, or up to where they would loop."""
        paths = [[target] for target in range(len(self.places))]
        for path in paths:
            while path[-1] < len(self.relays) and (onward := int(self.relay_targets[path[-1]])) not in path:
                path.append(onward)
        return paths

    def carried(self, amounts: np.ndarray) -> np.ndarray:
        """For each target, the sum over the users whose intended path goes through it."""
        first = np.bincount(self.user_targets[self.served], amounts[self.served], len(self.places))
        totals = np.zeros(len(first))
        for path, amount in zip(self.paths, first, strict=True):
            totals[path] += amount
        return totals

    def breaches(self) -> dict[str, str]:
        """Each limit that is not met, and by whom. This check is independent of the search's code."""
        site, names, found = self.site, self.target_names, {}
        new, unit = self.relays[: site.relays], f" {site.frame.unit}".rstrip()
        for limit, lengths, senders in (
            ("access_range", self.user_lengths, site.users.ids),
            ("backhaul_range", self.relay_lengths, names),
        ):
            if (most := getattr(site, limit)) is not None and len(beyond := np.flatnonzero(lengths > most)):
                worst = beyond[np.argsort(-lengths[beyond], kind="stable")]
                found[limit] = (
                    f"{_listed([senders[row] for row in worst])} out of reach at {most:g}{unit}: "
                    f"--{limit.replace('_', '-')} {_rounded_up(lengths[worst[0]]):g} would do"
                )
        if site.min_separation is not None:
            gaps = site.frame.distances(new[:, None], self.relays)
            gaps[np.tri(*gaps.shape, dtype=np.bool)] = np.inf  # Each pair counts once.
            if len(close := np.argwhere(gaps < site.min_separation)):
                pairs = [f"{names[one]} and {names[other]}" for one, other in close]
                least = f"the least gap is {gaps.min():.3g}{unit}"
                found["min_separation"] = (
                    f"{_listed(pairs)} closer than {site.min_separation:g}{unit}: {least}"
                )
        if site.no_fly is not None and len(inside := np.flatnonzero(self._in_zones(new))):
            culprits = _listed([names[row] for row in inside])
            found["no_fly"] = f"{culprits} in a no-fly zone, with no free place found"
        return found

    def _in_zones(self, places: np.ndarray) -> np.ndarray:
        if self.site.users.geographic:
            zones = repeated_around(self.site.no_fly, self.site.frame.centre)
            return shapely.intersects_xy(zones, places[:, 1], places[:, 0])
        zones = shapely.make_valid(np.array(polygons_of(self.site.no_fly), object), method="structure")
        return shapely.intersects_xy(zones[:, None], *places.T).any(axis=0)

    def _lengths(self, senders: np.ndarray, altitudes: np.ndarray | float, targets: np.ndarray) -> np.ndarray:
        rise = np.append(self.altitudes, np.zeros(len(self.site.bases)))[targets] - altitudes
        return np.hypot(self.site.frame.distances(senders, self.places[targets]), rise / self.site.metres)


@dataclass(frozen=True, eq=False)
class Plan(Routes):
    """The result of `plan_relays`. Targets are numbered from 0: new relays, fixed ones, and then bases.

    Attributes:
        relays: The positions of the new and the fixed relays, in the site's own coordinates.
        altitudes: Their altitudes in m, which are 0 without the air-to-ground model.
        relay_targets: Each relay's intended target.
        user_targets: Each user's intended target, or -1 if the user is left out.
        solution: The underlying `Solution`, with its design in the site's own coordinates.
        relay_costs: The expected cost of delivering a message from each relay.
        user_costs: The same from each user.
        k_means_cost: The cost of weighted k-means with optimal routes, ignoring the limits.
    """

    solution: Solution
    relay_costs: np.ndarray
    user_costs: np.ndarray
    k_means_cost: float

    @property
    def cost(self) -> float:
        """The mean cost of delivering one message of a user who is served."""
        return self.solution.cost

    @property
    def saving(self) -> float:
        """The saving against k-means, as a share of its cost."""
        return 1 - self.cost / self.k_means_cost if self.k_means_cost > 0 else 0.0

    @property
    def longest_link(self) -> float:
        return float(np.nanmax(np.append(self.user_lengths, self.relay_lengths)))


def _listed(names: list[str]) -> str:
    """Some names as the subject of a sentence, with its verb."""
    shown = [name if name.isprintable() else repr(name) for name in names[:MAX_NAMES]]
    more = f" and {len(names) - MAX_NAMES:,} more" if len(names) > MAX_NAMES else ""
    return f"{', '.join(shown)}{more} {'is' if len(names) == 1 and ' and relay' not in names[0] else 'are'}"


def _rounded_up(length: float) -> float:
    """Up to three significant digits, with 0.2% of slack so that a search at this range is feasible."""
    step = 10 ** (np.floor(np.log10(length)) - 2)
    return float(np.ceil(1.002 * length / step) * step)
