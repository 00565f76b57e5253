"""The routes of a finished placement. Only here do ranges mask actions."""

from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np
lazy from scipy.spatial import KDTree

from envpg import Design, Interval, Solution, TablePolicy, generalised_q, optimal_policy
from envpg.relay.clusters import Demand
from envpg.relay.network import RangeLimits
from envpg.relay.plan import LEFT_OUT, Plan, Routes
from envpg.relay.problem import Builder, spanning_tree_hops


class Routed(NamedTuple):
    """By state: the relays, the bases and then the users."""

    targets: np.ndarray
    costs: np.ndarray
    cost: float


def best_routes(builder: Builder, design: Design, limited: bool) -> Routed:
    """The optimal routes. If `limited` they keep to the ranges, widened only for senders with no route."""
    demand, limits = builder.demand, None
    served = np.ones(len(demand.points), bool)
    if limited and builder.site.has_ranges:
        access, backhaul = _needed_ranges(builder, design)
        within = access <= builder.ranges[0]
        served = within if builder.site.partial and within.any() else served
        needed = np.concatenate([backhaul, np.zeros(len(builder.site.bases)), access[served]]) * (1 + 1e-12)
        given = np.where(np.arange(len(needed)) < len(backhaul), builder.ranges[1], builder.ranges[0])
        limits = RangeLimits(np.maximum(needed, given), 0.0, np.inf, strict=True)
        shares = demand.shares[served] if demand.shares[served].any() else np.ones(served.sum())
        demand = Demand(demand.points[served], shares / shares.sum())
    optimum = optimal_policy(builder.routing(demand, limits), design)
    states = np.append(np.ones(len(optimum.values) - served.sum(), bool), served)
    targets, costs = np.full(len(states), LEFT_OUT), np.full(len(states), np.nan)
    targets[states], costs[states] = optimum.greedy.actions, optimum.values
    return Routed(targets, costs, optimum.cost)


def finished_plan(builder: Builder, solution: Solution, k_means_cost: float) -> Plan:
    """The plan of a solution. A learned policy's routes are kept, unless they could violate a range."""
    site, design = builder.site, solution.design
    learned = solution.method in ("learn", "paper") and not site.has_ranges
    routed = _learned_routes(builder, solution) if learned else best_routes(builder, design, limited=True)
    placed = site.frame.from_plane(design.get("relays", np.zeros((0, 2))))
    fixed_altitudes = [site.ceiling * bool(site.air_to_ground)] * len(site.fixed_relays)
    altitudes = np.append(design.get("altitudes", np.zeros(site.relays)), fixed_altitudes)
    positions = np.vstack([placed, site.fixed_relays])
    relays, users = np.s_[: site.all_relays], np.s_[site.all_relays + len(site.bases) :]
    parts = site, positions, altitudes, routed.targets[relays], routed.targets[users]

    status = "solved" if np.isfinite(routed.cost) else "no finite cost"
    if breaches := Routes(*parts).breaches():
        status = f"infeasible: {', '.join(breaches)}"
    paths = solution.history.design
    if site.relays:
        design, paths = (
            design | {"relays": placed},
            paths | {"relays": site.frame.from_plane(paths["relays"])},
        )
    solution = replace(
        solution,
        design=design,
        history=replace(solution.history, design=paths),
        policy=TablePolicy(routed.targets),
        cost=routed.cost,
        cost_interval=Interval((routed.cost, routed.cost)),
        status="interrupted" if solution.status == "interrupted" else status,
        constraints={},
        idle=(),
        fingerprint=None,
        on_bounds={name: side for name, side in solution.on_bounds.items() if name.startswith("altitudes")},
    )
    return Plan(*parts, solution, routed.costs[relays], routed.costs[users], k_means_cost)


def _learned_routes(builder: Builder, solution: Solution) -> Routed:
    assert isinstance(solution.policy, TablePolicy)
    site, targets = builder.site, solution.policy.actions
    if not np.isfinite(solution.cost):
        return Routed(targets, np.full(len(targets), np.nan), solution.cost)
    if site.reliability == 1:  # Relays in a routing loop are never visited, so their actions are untrained.
        relays, ends = np.arange(site.all_relays), targets[: site.all_relays]
        for _ in relays:
            ends = np.where(ends < len(relays), targets[ends], ends)
        if len(looping := relays[ends < len(relays)]):
            targets = targets.copy()
            targets[looping] = best_routes(builder, solution.design, limited=False).targets[looping]
    probabilities = np.eye(site.all_relays + len(site.bases))[targets]
    values = generalised_q(
        builder.routing(builder.demand, None), solution.design, solution.design, lambda _: probabilities
    )
    return Routed(targets, values[np.arange(len(targets)), targets], solution.cost)


def _needed_ranges(builder: Builder, design: Design) -> tuple[np.ndarray, np.ndarray]:
    """The shortest access range for each user, and the shortest backhaul range for each relay."""
    site, network = builder.site, builder.network(builder.demand, None)
    with jax.enable_x64(True):
        targets = network.targets(design)
        backhaul = np.asarray(jax.jit(spanning_tree_hops, static_argnums=1)(targets, site.all_relays))
    servers = np.asarray(targets)[: None if site.direct else site.all_relays]
    return KDTree(servers).query(network.users)[0], backhaul
