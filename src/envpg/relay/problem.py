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
from envpg.relay.clusters import Demand
from envpg.relay.network import RangeLimits, RelayNetwork
from envpg.relay.radio import Radio, power, squared_distances
from envpg.relay.site import LOWEST_ALTITUDE, Site
lazy from envpg.relay.zones import Zones, signed_distances

# Relays may stand this share of the site's size outside its box, which can change where failed hops land.
BOX_PADDING = 0.05
# Each limit is tightened by this share, so that neither rounding nor a finite penalty lets a plan pass it.
MARGIN = 2e-5
NO_RANGE = 1e15  # stands for a range that was not given, in multiples of the site's size
EASING = "easing"  # the extra parameter of an elastic problem: a factor on the ranges
SINGLE_STAGE_PENALTY = 30  # of `relay_problem`, whose penalty cannot rise in stages as the planner's does


class Builder:
    """Builds a site's optimisation problems, and holds what they share."""

    def __init__(self, site: Site) -> None:
        weights = site.users.weights / site.users.weights.max()
        self.site, self.demand = site, Demand(site.points, weights / weights.sum())
        margin = BOX_PADDING * site.span + (site.min_separation or 0) * site.all_relays**0.5 / 2
        self.box, self.zones = site.corners + np.array([[-margin], [margin]]), None
        if site.no_fly is not None:
            self.zones = Zones(site, self.box)
            self.box = self.zones.box

    @cached_property
    def typical_cost(self) -> float:
        """The cost of a message that crosses the site in equal hops, which sets the scale of penalties."""
        site, hops = self.site, self.site.all_relays**0.5 + 1
        radio, length = Radio.of(site), site.span / hops or 1.0
        link = 30 * radio.free_space * length**2 if site.air_to_ground else length**site.exponent
        return float(link * (1 + hops * site.backhaul_weight) + hops * site.hop_cost)

    @property
    def ranges(self) -> np.ndarray:
        """The access range and the backhaul range."""
        unlimited = NO_RANGE * (self.site.span or 1)
        return np.array([self.site.access_range or unlimited, self.site.backhaul_range or unlimited])

    def range_limits(self, penalty: float) -> RangeLimits | None:
        """The ranges as a penalty: exceeding one by its own length costs `penalty` typical costs."""
        site = self.site
        if not site.has_ranges:
            return None
        # Serving one more user is worth more than any detour.
        unit = self.typical_cost * (100 if site.partial else 1)
        max_user_cost = np.array(unit if site.partial else np.inf)
        return RangeLimits(self.ranges * (1 - MARGIN), np.array(penalty * unit), max_user_cost)

    def network(self, demand: Demand, limits: RangeLimits | None) -> RelayNetwork:
        site, fixed = self.site, len(self.site.fixed_relays)
        return RelayNetwork(
            users=self._with_heights(demand.points, 0.0),
            shares=demand.shares,
            anchors=self._with_heights(site.anchors, site.ceiling * (np.arange(len(site.anchors)) < fixed)),
            relays=int(site.all_relays),
            bases=len(site.bases),
            direct=bool(site.direct),
            radio=Radio.of(site),
            metres=np.array(site.metres, float),
            reliability=np.array(site.reliability, float) if site.reliability < 1 else None,
            sharpness=np.array(site.sharpness, float),
            limits=limits,
        )

    def routing(self, demand: Demand, limits: RangeLimits | None) -> Problem:
        """The problem without constraints, for routing at a fixed design."""
        return Problem(self._parameters({}), self.network(demand, limits), UntilTerminal())

    def placement(
        self, demand: Demand, covered: np.ndarray, penalty: float, start: Design, elastic: bool = False
    ) -> Problem:
        """The placement problem, with every limit as a constraint. `covered` must be in access range.

        If `elastic`, the design also holds a factor on the ranges, whose cost dominates the objective.
        """
        network = self.network(demand, self.range_limits(0 if elastic else penalty))
        design = self._parameters(start)
        limits = self._constraints(network, covered)
        constraints = {name: Constraint(ratio, at_most=1) for name, ratio in limits.items()}
        if not elastic:
            return Problem(design, network, UntilTerminal(), constraints=constraints)
        shortest = min(filter(None, (self.site.access_range, self.site.backhaul_range)))
        height = self.site.ceiling / self.site.metres if self.site.air_to_ground else 0.0
        widest = np.hypot(np.linalg.norm(np.ptp(self.box, axis=0)), height)
        design[EASING] = Real(1, 2 + widest / shortest, start=1)
        weight = 1_000 * self.typical_cost
        return Problem(design, network, UntilTerminal(), lambda design: weight * design[EASING], constraints)

    def start_design(self, places: ArrayLike | None) -> dict[str, np.ndarray]:
        """The design for relay positions in the site's own coordinates, if any are given."""
        return {} if places is None else {"relays": self.site.frame.to_plane(places)}

    def allowed(self, places: np.ndarray) -> np.ndarray:
        """The nearest places in the box and outside the zones."""
        places = places.clip(*self.box)
        if self.zones is None:
            return places
        return np.array([self.zones.outside(place) for place in places]).clip(*self.box)

    def _with_heights(self, points: np.ndarray, altitudes: Any) -> np.ndarray:
        heights = np.broadcast_to(altitudes / self.site.metres, len(points))
        return np.column_stack([points, heights]) if self.site.air_to_ground else points

    def _parameters(self, start: Design) -> dict[str, Real]:
        site = self.site
        if not site.relays:
            return {}
        low, high = self.box
        relays = Points(site.relays, low, high, start=start.get("relays"), proposal=self._propose_position)
        design: dict[str, Real] = {"relays": relays}
        if site.air_to_ground:
            design["altitudes"] = Real(LOWEST_ALTITUDE, site.ceiling, site.relays, start.get("altitudes"))
        return design

    @cached_property
    def _cumulative_shares(self) -> np.ndarray:
        return np.cumsum(self.demand.shares)

    def _propose_position(self, rng: np.random.Generator) -> np.ndarray:
        """A proposal for moving a relay: a point between a random user and its nearest base."""
        site, totals = self.site, self._cumulative_shares
        # The access range applies whatever a user's weight, so half of the draws then ignore weights.
        by_weight = site.access_range is None or rng.random() < 0.5
        row = np.searchsorted(totals, rng.random() * totals[-1]) if by_weight else rng.integers(len(totals))
        user = site.points[row]
        if site.access_range is not None and rng.random() < 0.4:
            # Two users' ranges may overlap only slightly, and no gradient leads there, so try the midpoint.
            others = site.points[rng.integers(len(totals), size=64)]
            for other in others[np.linalg.norm(others - user, axis=1) < 2 * site.access_range][:1]:
                return self.allowed(np.array([(user + other) / 2]))[0]
        bases = site.anchors[len(site.fixed_relays) :]
        way = bases[np.linalg.norm(bases - user, axis=1).argmin()] - user
        on_the_way = site.backhaul_range is not None or site.backhaul_weight > 0
        # With many relays or an access range, most relays end up among the users.
        stays = (site.relays > 5 or site.access_range is not None) and rng.random() < 0.5
        return self.allowed(np.array([user + rng.random() * way * (on_the_way and not stays)]))[0]

    def _constraints(
        self, network: RelayNetwork, covered: np.ndarray
    ) -> dict[str, Callable[[Design], Array]]:
        """For each limit, a function of the design whose values must be at most 1."""
        site, limits = self.site, dict[str, Callable[[Design], Array]]()
        if not site.relays:
            return {}
        access_range, backhaul_range = self.ranges * (1 - MARGIN)
        if site.access_range is not None and not site.partial:
            ground = self._with_heights(covered, 0.0)
            servers = None if site.direct else site.all_relays

            def access(design: Design) -> Array:
                nearest = squared_distances(network.targets(design)[:servers], ground).min(axis=0)  # type: ignore[arg-type]
                return power(nearest, 0.5) / (access_range * design.get(EASING, 1))

            limits["access_range"] = access
        if site.backhaul_range is not None:

            def backhaul(design: Design) -> Array:
                longest = spanning_tree_hops(network.targets(design), site.all_relays)
                return longest / (backhaul_range * design.get(EASING, 1))

            limits["backhaul_range"] = backhaul
        if site.min_separation is not None and site.all_relays > 1:
            pairs = np.triu_indices(site.relays, 1, site.all_relays)
            distortion = site.frame.max_distortion(np.hypot(*abs(self.box).max(axis=0)))
            wanted = site.min_separation * (1 + MARGIN) * distortion

            def separation(design: Design) -> Array:
                places = network.targets(design)[:, :2]
                return 2 - power(squared_distances(places, places)[pairs], 0.5) / wanted

            limits["min_separation"] = separation
        if (zones := self.zones) is not None and len(zones.edges):
            scale = 0.1 * np.ptp(self.box, axis=0).max()
            limits["no_fly"] = lambda design: (
                1 + (zones.clearance - signed_distances(design["relays"], zones.edges)) / scale
            )
        return limits


def spanning_tree_hops(targets: Array, relays: int) -> Array:
    """For each relay, the hop that joins it to the shortest forest rooted in the bases (Prim's algorithm).

    Every relay can reach a base within a range exactly when all of these are within it.
    """
    squared = squared_distances(targets, targets)
    lengths = jax.lax.stop_gradient(squared)
    joined = jnp.arange(len(targets)) >= relays

    def join(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        joined, parents = state
        crossing = jnp.where(~joined[:, None] & joined, lengths, jnp.inf)
        relay, parent = jnp.divmod(crossing.argmin(), len(joined))
        return joined.at[relay].set(True), parents.at[relay].set(parent)

    _, parents = jax.lax.fori_loop(0, relays, join, (joined, jnp.zeros(relays, int)))
    return power(squared[jnp.arange(relays), parents], 0.5)


def relay_problem(site: Site, start: ArrayLike | None = None) -> Problem:
    """State a site as an ordinary problem, for `envpg.solve`, `envpg.evaluate` and the like.

    Args:
        site: The users, bases, link costs and limits.
        start: Initial positions of the new relays, in the site's own coordinates.

    Returns:
        A problem whose design holds "relays", in the coordinates of `site.frame.to_plane`, and "altitudes"
        under the air-to-ground model. Its constraints are the site's limits.

    Example:
        >>> site = envpg.relay.Site(envpg.relay.Users.at([[0, 0]]), base=(6, 8), relays=1)
        >>> problem = envpg.relay.relay_problem(site)
        >>> round(envpg.optimal_policy(problem, {"relays": site.frame.to_plane([[3, 4]])}).cost, 3)
        50.0
    """
    builder = Builder(site)
    return builder.placement(builder.demand, site.points, SINGLE_STAGE_PENALTY, builder.start_design(start))
