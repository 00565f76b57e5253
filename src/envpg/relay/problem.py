"""A site as an ordinary problem. Its design holds "relays" in the plane, and perhaps "altitudes"."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.typing import ArrayLike

from envpg import Constraint, Design, Points, Problem, Real, UntilTerminal
from envpg.relay.clusters import Crowd
from envpg.relay.network import Reach, RelayNetwork
from envpg.relay.radio import Radio, power, squared_distances
from envpg.relay.site import LOWEST_ALTITUDE, Site

# Relays may stand this share of the site's size outside it, which can steer slips.
OUTSKIRTS = 0.05
# Each limit is tightened by this share, so that neither rounding nor a finite price lets a plan pass it.
SAFETY = 2e-5
NO_RANGE = 1e15  # sites
EASING = "easing"  # the parameter of an elastic problem


class Field:
    """What all of a site's problems share."""

    def __init__(self, site: Site) -> None:
        weights = site.users.weights / site.users.weights.max()
        self.site, self.crowd = site, Crowd(site.points, weights / weights.sum())
        margin = OUTSKIRTS * site.span + (site.min_separation or 0) * site.all_relays**0.5 / 2
        self.box, self.zones = site.corners + np.array([[-margin], [margin]]), None
        if site.no_fly is not None:
            from envpg.relay.zones import Zones

            self.zones = Zones(site, self.box)
            self.box = self.zones.box

    @cached_property
    def typical_cost(self) -> float:
        """Of a message that crosses the site in even hops."""
        site, hops = self.site, self.site.all_relays**0.5 + 1
        radio, length = Radio.of(site), site.span / hops or 1.0
        link = 30 * radio.free_space * length**2 if site.air_to_ground else length**site.exponent
        return float(link * (1 + hops * site.backhaul_weight) + hops * site.hop_cost)

    @property
    def ranges(self) -> np.ndarray:
        """Of access and of backhaul."""
        site = self.site
        return np.array(
            [given or NO_RANGE * (site.span or 1) for given in (site.access_range, site.backhaul_range)]
        )

    def reach(self, firmness: float) -> Reach | None:
        """The ranges, at a price of `firmness` typical costs."""
        site = self.site
        if not site.has_ranges:
            return None
        # Serving one more user is worth more than any detour.
        unit = self.typical_cost * (100 if site.partial else 1)
        return Reach(
            self.ranges * (1 - SAFETY), np.array(firmness * unit), np.array(unit if site.partial else np.inf)
        )

    def network(self, crowd: Crowd, reach: Reach | None) -> RelayNetwork:
        site, fixed = self.site, len(self.site.fixed_relays)
        return RelayNetwork(
            users=self._raised(crowd.points, 0.0),
            shares=crowd.shares,
            anchors=self._raised(site.anchors, site.ceiling * (np.arange(len(site.anchors)) < fixed)),
            relays=int(site.all_relays),
            bases=len(site.bases),
            direct=bool(site.direct),
            radio=Radio.of(site),
            metres=np.array(site.metres, float),
            reliability=np.array(site.reliability, float) if site.reliability < 1 else None,
            sharpness=np.array(site.sharpness, float),
            reach=reach,
        )

    def routing(self, crowd: Crowd, reach: Reach | None) -> Problem:
        """Without constraints, for questions about one design."""
        return Problem(self._parameters({}), self.network(crowd, reach), UntilTerminal())

    def placing(
        self, crowd: Crowd, covered: np.ndarray, firmness: float, start: Design, elastic: bool = False
    ) -> Problem:
        """With every limit as a constraint, and these points in range.

        If `elastic`, the design also holds a factor on the ranges, which outweighs every other cost.
        """
        network = self.network(crowd, self.reach(0 if elastic else firmness))
        design = self._parameters(start)
        constraints = {
            name: Constraint(share, at_most=1) for name, share in self._limits(network, covered).items()
        }
        if not elastic:
            return Problem(design, network, UntilTerminal(), constraints=constraints)
        shortest = min(filter(None, (self.site.access_range, self.site.backhaul_range)))
        widest = np.hypot(
            np.linalg.norm(np.ptp(self.box, axis=0)),
            self.site.ceiling / self.site.metres * bool(self.site.air_to_ground),
        )
        design[EASING] = Real(1, 2 + widest / shortest, start=1)
        price = 1_000 * self.typical_cost
        return Problem(design, network, UntilTerminal(), lambda design: price * design[EASING], constraints)

    def allowed(self, places: np.ndarray) -> np.ndarray:
        """The nearest places in the box and outside the zones."""
        places = places.clip(*self.box)
        return (
            places
            if self.zones is None
            else np.array([self.zones.outside(place) for place in places]).clip(*self.box)
        )

    def _raised(self, points: np.ndarray, altitudes: Any) -> np.ndarray:
        heights = np.broadcast_to(altitudes / self.site.metres, len(points))
        return np.column_stack([points, heights]) if self.site.air_to_ground else points

    def _parameters(self, start: Design) -> dict[str, Real]:
        site = self.site
        if not site.relays:
            return {}
        design: dict[str, Real] = {
            "relays": Points(
                site.relays, self.box[0], self.box[1], start=start.get("relays"), proposal=self._promising
            )
        }
        if site.air_to_ground:
            design["altitudes"] = Real(LOWEST_ALTITUDE, site.ceiling, site.relays, start.get("altitudes"))
        return design

    @cached_property
    def _totals(self) -> np.ndarray:
        return np.cumsum(self.crowd.shares)

    def _promising(self, rng: np.random.Generator) -> np.ndarray:
        """A place on some user's way to the nearest base."""
        site, totals = self.site, self._totals
        # A range binds light users as much as heavy ones.
        by_weight = site.access_range is None or rng.random() < 0.5
        row = np.searchsorted(totals, rng.random() * totals[-1]) if by_weight else rng.integers(len(totals))
        user = site.points[row]
        if site.access_range is not None and rng.random() < 0.4:
            # Only a narrow lens may reach two users at once, and no gradient leads there from afar.
            others = site.points[rng.integers(len(totals), size=64)]
            for other in others[np.linalg.norm(others - user, axis=1) < 2 * site.access_range][:1]:
                return self.allowed(np.array([(user + other) / 2]))[0]
        bases = site.anchors[len(site.fixed_relays) :]
        way = bases[np.linalg.norm(bases - user, axis=1).argmin()] - user
        on_the_way = site.backhaul_range is not None or site.backhaul_weight > 0
        # Most of many relays stand among the users, and so do those that must reach them.
        stays = (site.relays > 5 or site.access_range is not None) and rng.random() < 0.5
        return self.allowed(np.array([user + rng.random() * way * (on_the_way and not stays)]))[0]

    def _limits(self, network: RelayNetwork, covered: np.ndarray) -> dict[str, Callable[[Design], Array]]:
        """For each limit, shares of it that must be at most 1."""
        site, limits = self.site, dict[str, Callable[[Design], Array]]()
        if not site.relays:
            return {}
        access_range, backhaul_range = self.ranges * (1 - SAFETY)
        if site.access_range is not None and not site.partial:
            ground = self._raised(covered, 0.0)
            servers = None if site.direct else site.all_relays

            def access(design: Design) -> Array:
                nearest = squared_distances(network.targets(design)[:servers], ground).min(axis=0)  # type: ignore[arg-type]
                return power(nearest, 0.5) / (access_range * design.get(EASING, 1))

            limits["access_range"] = access
        if site.backhaul_range is not None:

            def backhaul(design: Design) -> Array:
                longest = joining_hops(network.targets(design), site.all_relays)
                return longest / (backhaul_range * design.get(EASING, 1))

            limits["backhaul_range"] = backhaul
        if site.min_separation is not None and site.all_relays > 1:
            pairs = np.triu_indices(site.relays, 1, site.all_relays)
            wanted = (
                site.min_separation * (1 + SAFETY) * site.frame.stretch(np.hypot(*abs(self.box).max(axis=0)))
            )

            def separation(design: Design) -> Array:
                places = network.targets(design)[:, :2]
                return 2 - power(squared_distances(places, places)[pairs], 0.5) / wanted

            limits["min_separation"] = separation
        if (zones := self.zones) is not None and len(zones.edges):
            from envpg.relay.zones import signed_distances

            scale = 0.1 * np.ptp(self.box, axis=0).max()
            limits["no_fly"] = lambda design: (
                1 + (zones.clearance - signed_distances(design["relays"], zones.edges)) / scale
            )
        return limits


def joining_hops(targets: Array, relays: int) -> Array:
    """For each relay, the hop that joins it to the shortest forest rooted in the bases (Prim's algorithm).

    Every relay can reach a base within a range exactly when all of these are within it.
    """
    squared = squared_distances(targets, targets)
    lengths = jax.lax.stop_gradient(squared)
    joined = jnp.arange(len(targets)) >= relays

    def join(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        joined, parents = state
        relay, parent = jnp.divmod(
            jnp.where(~joined[:, None] & joined, lengths, jnp.inf).argmin(), len(joined)
        )
        return joined.at[relay].set(True), parents.at[relay].set(parent)

    _, parents = jax.lax.fori_loop(0, relays, join, (joined, jnp.zeros(relays, int)))
    return power(squared[jnp.arange(relays), parents], 0.5)


def relay_problem(site: Site, start: ArrayLike | None = None) -> Problem:
    """The whole site as one problem. `site.frame.to_plane` gives its design's coordinates."""
    field = Field(site)
    return field.placing(
        field.crowd, site.points, 30, {} if start is None else {"relays": site.frame.to_plane(start)}
    )
