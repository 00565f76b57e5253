"""The routes of a finished placement. Only here are ranges a mask."""

from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np

from envpg import Design, Interval, Solution, TablePolicy, generalised_q, optimal_policy
from envpg.relay.clusters import Crowd
from envpg.relay.network import Reach
from envpg.relay.plan import LEFT_OUT, Plan, Routes
from envpg.relay.problem import Field, joining_hops


class Routed(NamedTuple):
    """By state: the relays, the bases and then the users."""

    targets: np.ndarray
    costs: np.ndarray
    cost: float


def best_routes(field: Field, design: Design, limited: bool) -> Routed:
    """If `limited`, within the ranges, except for a sender who must be reached and cannot be."""
    crowd = field.crowd
    reach = None
    served = np.ones(len(field.crowd.points), bool)
    if limited and field.site.has_ranges:
        access, backhaul = _needed(field, design)
        within = access <= field.ranges[0]
        served = within if field.site.partial and within.any() else served
        needed = np.concatenate([backhaul, np.zeros(len(field.site.bases)), access[served]]) * (1 + 1e-12)
        given = field.ranges[(np.arange(len(needed)) < len(backhaul)) * 1]
        reach = Reach(np.maximum(needed, given), 0.0, np.inf, strict=True)
        shares = crowd.shares[served] if crowd.shares[served].any() else np.ones(served.sum())
        crowd = Crowd(crowd.points[served], shares / shares.sum())
    optimum = optimal_policy(field.routing(crowd, reach), design)
    states = np.append(np.ones(len(optimum.values) - served.sum(), bool), served)
    targets, costs = np.full(len(states), LEFT_OUT), np.full(len(states), np.nan)
    targets[states], costs[states] = optimum.greedy.actions, optimum.values
    return Routed(targets, costs, optimum.cost)


def finished_plan(field: Field, solution: Solution, k_means_cost: float) -> Plan:
    """A learner's own routes are kept, unless there are ranges for them to break."""
    site, design = field.site, solution.design
    own = solution.method in ("learn", "paper") and not site.has_ranges
    routed = _own_routes(field, solution) if own else best_routes(field, design, limited=True)
    placed = site.frame.from_plane(design.get("relays", np.zeros((0, 2))))
    altitudes = np.append(
        design.get("altitudes", np.zeros(site.relays)),
        [site.ceiling * bool(site.air_to_ground)] * len(site.fixed_relays),
    )
    relays = np.s_[: site.all_relays]
    users = np.s_[site.all_relays + len(site.bases) :]
    parts = (
        site,
        np.vstack([placed, site.fixed_relays]),
        altitudes,
        routed.targets[relays],
        routed.targets[users],
    )

    breaches = Routes(*parts).breaches()
    status = "solved" if np.isfinite(routed.cost) else "no finite cost"
    if breaches:
        status = f"infeasible: {', '.join(breaches)}"
    paths = solution.history.design
    solution = replace(
        solution,
        design={**design, **({"relays": placed} if site.relays else {})},
        history=replace(
            solution.history,
            design=paths | {name: site.frame.from_plane(paths[name]) for name in {"relays"} & paths.keys()},
        ),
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


def _own_routes(field: Field, solution: Solution) -> Routed:
    assert isinstance(solution.policy, TablePolicy)
    site, targets = field.site, solution.policy.actions
    if not np.isfinite(solution.cost):
        return Routed(targets, np.full(len(targets), np.nan), solution.cost)
    if site.reliability == 1:  # No message meets a relay that circles, so the learner has had no say there.
        relays, ends = np.arange(site.all_relays), targets[: site.all_relays]
        for _ in relays:
            ends = np.where(ends < len(relays), targets[ends], ends)
        if len(circling := relays[ends < len(relays)]):
            targets = targets.copy()
            targets[circling] = best_routes(field, solution.design, limited=False).targets[circling]
    chances = np.eye(site.all_relays + len(site.bases))[targets]
    values = generalised_q(
        field.routing(field.crowd, None), solution.design, solution.design, lambda _: chances
    )
    return Routed(targets, values[np.arange(len(targets)), targets], solution.cost)


def _needed(field: Field, design: Design) -> tuple[np.ndarray, np.ndarray]:
    """The range that each user needs, and each relay."""
    from scipy.spatial import KDTree

    site, network = field.site, field.network(field.crowd, None)
    with jax.enable_x64(True):
        targets = network.targets(design)
        backhaul = np.asarray(jax.jit(joining_hops, static_argnums=1)(targets, site.all_relays))
    servers = np.asarray(targets)[: None if site.direct else site.all_relays]
    return KDTree(servers).query(network.users)[0], backhaul
