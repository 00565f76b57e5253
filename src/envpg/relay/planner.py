"""From a site to a plan."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from envpg import Points, Problem, Solution, UntilTerminal, solve
from envpg.relay.network import RelayNetwork
from envpg.relay.site import Site

# Relays may stand this share of the site's size outside it, which can steer slips.
MARGIN = 0.05


@dataclass(frozen=True, eq=False)
class Plan:
    """Targets are numbered like the relays, from 0, and the base comes last."""

    site: Site
    solution: Solution  # in the site's own coordinates

    @property
    def cost(self) -> float:
        """The mean cost of delivering one message."""
        return self.solution.cost

    @property
    def relays(self) -> np.ndarray:
        return self.solution.design["relays"]

    @property
    def target_names(self) -> list[str]:
        return [*(f"relay-{number + 1}" for number in range(self.site.relays)), "base-1"]

    @property
    def relay_targets(self) -> np.ndarray:
        return self.solution.policy(np.arange(self.site.relays))

    @property
    def user_targets(self) -> np.ndarray:
        return self.solution.policy(self.site.relays + 1 + np.arange(len(self.site.users.ids)))


def plan_relays(site: Site, method: Any = None, *, start: ArrayLike | None = None, **options: Any) -> Plan:
    """Place the relays and route every message. `method` and `options` are those of `envpg.solve`."""
    solution = solve(relay_problem(site, start), method, **options)
    history = replace(solution.history, design={"relays": solution.history.design["relays"] + origin(site)})
    design = {"relays": solution.design["relays"] + origin(site)}
    return Plan(site, replace(solution, design=design, history=history))


def origin(site: Site) -> np.ndarray:
    """The middle of the site. Measured from there, far-off coordinates survive float32."""
    return site.corners.mean(axis=0)


def relay_problem(site: Site, start: ArrayLike | None = None) -> Problem:
    """The site as an ordinary problem, whose design "relays" is measured from `origin(site)`."""
    centre = origin(site)
    weights = site.users.weights / site.users.weights.max()
    network = RelayNetwork(
        users=site.users.positions - centre,
        shares=weights / weights.sum(),
        base=np.asarray(site.base) - centre,
        relays=int(site.relays),
        reliability=np.array(site.reliability, float) if site.reliability < 1 else None,
        sharpness=np.array(site.sharpness, float),
        hop_cost=np.array(site.hop_cost, float),
    )
    totals = np.cumsum(network.shares)

    def on_the_way(rng: np.random.Generator) -> np.ndarray:
        user = network.users[np.searchsorted(totals, rng.random() * totals[-1])]
        return user + rng.random() * (network.base - user)

    low, high = site.corners - centre
    margin = MARGIN * site.span
    start = None if start is None else np.asarray(start) - centre
    relays = Points(site.relays, low - margin, high + margin, start, proposal=on_the_way)
    return Problem({"relays": relays}, network, UntilTerminal())
