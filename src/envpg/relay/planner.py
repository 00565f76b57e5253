"""From a site to a plan: search on a summary of the users, polish on all of them, and route."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from envpg import Design, Exact, History, InputError, Problem, Solution, solve
from envpg.relay.clusters import Demand
from envpg.relay.plan import Plan
from envpg.relay.problem import EASING, Builder
from envpg.relay.routing import best_routes, finished_plan
from envpg.relay.site import Site

SUMMARY_PER_RELAY, MIN_SUMMARY = 30, 700  # points in the weighted summary of the users
# The penalty on range violations during the search and in the two stages after it, in typical costs.
PENALTIES = 4.0, 100.0, 10_000.0
# Search moves per relay. Slips and partial coverage make the cost nearly discontinuous, which takes more.
MOVES, MOVES_WITH_SLIPS = 48, 384
# Caps on moves times links, on the summary and then on all users.
SEARCH_WORK, POLISH_WORK = 25_000_000, 3_000_000
LOCAL = Exact(starts=1, moves=0)


def plan_relays(site: Site, method: Any = None, *, start: ArrayLike | None = None, **options: Any) -> Plan:
    """Place the relays and route every message, at the least mean cost per message.

    Args:
        site: The users, bases, link costs and limits.
        method: As for `envpg.solve`. By default "exact".
        start: Initial positions of the new relays, in the site's own coordinates. By default the exact
            method starts from weighted k-means.
        **options: Passed to `envpg.solve`, such as `seed`, `steps` and `executor`.

    Returns:
        The plan. If it violates a limit, `plan.solution.status` and `plan.breaches()` say which.

    Example:
        >>> site = envpg.relay.Site(envpg.relay.Users.at([[0, 0]]), base=(6, 8), relays=1)
        >>> plan = envpg.relay.plan_relays(site)
        >>> plan.relays.round(3).tolist(), round(plan.cost, 3)
        ([[3.0, 4.0]], 50.0)
    """
    began = time.perf_counter()
    builder = Builder(site)
    rng = np.random.default_rng(0)
    summary = builder.demand.summary(max(SUMMARY_PER_RELAY * site.relays, MIN_SUMMARY), rng)
    k_means = {"relays": builder.demand.k_means(site.relays, summary, rng)} if site.relays else {}
    if k_means and site.air_to_ground:
        k_means["altitudes"] = np.full(site.relays, float(site.ceiling))
    given = builder.start_design(start)

    stages = _Stages(builder, options)
    if method in (None, "exact") or isinstance(method, Exact):
        first = k_means and k_means | {"relays": builder.allowed(k_means["relays"])}
        stages.search(summary, first | given, method if isinstance(method, Exact) else None)
    elif site.partial:
        raise InputError("Leaving users out needs the exact method")
    else:
        stages.solve(builder.placement(builder.demand, site.points, PENALTIES[0], given), method)

    k_means_cost = best_routes(builder, k_means, limited=False).cost
    return finished_plan(builder, stages.joined(time.perf_counter() - began), k_means_cost)


class _Stages:
    """The solves that a plan takes, each from the design of the one before."""

    def __init__(self, builder: Builder, options: dict[str, Any]) -> None:
        self.builder, self.options, self.solutions = builder, options, list[Solution]()

    @property
    def design(self) -> Design:
        return self.solutions[-1].design

    @property
    def stopped(self) -> bool:
        return bool(self.solutions) and self.solutions[-1].status == "interrupted"

    def solve(self, problem: Problem, method: Any) -> bool:
        """Run one stage, unless interrupted, and return whether it met its constraints."""
        if not self.stopped:
            options = dict(self.options)
            if options.get("checkpoints"):
                options["checkpoints"] = Path(options["checkpoints"]) / f"stage-{len(self.solutions) + 1}"
            self.solutions.append(solve(problem, method, **options))
        return self.solutions[-1].status == "solved"

    def search(self, summary: Demand, start: Design, settings: Exact | None) -> None:
        builder, site = self.builder, self.builder.site
        everyone = builder.demand
        covered = everyone.farthest_points(len(summary.points)) if site.access_range else summary.points
        thorough = settings or self._search_settings(len(summary.points), SEARCH_WORK)
        met = self.solve(builder.placement(summary, covered, PENALTIES[0], start), thorough)
        if met and site.partial:  # Under the first penalty, a user just out of range is almost free.
            met = self.solve(builder.placement(summary, covered, PENALTIES[1], self.design), thorough)
        if met and len(summary.points) < len(everyone.points):
            brief = (
                LOCAL
                if settings
                else replace(self._search_settings(len(everyone.points), POLISH_WORK), starts=1)
            )
            met = self.solve(builder.placement(everyone, site.points, PENALTIES[0], self.design), brief)
        if not met and site.has_ranges and site.relays:
            # Phase I: minimise a factor on the ranges. A factor of 1 gives a feasible design.
            self.solve(builder.placement(summary, covered, 0, self.design, elastic=True), thorough)
            self.solve(builder.placement(summary, site.points, 0, self.design, elastic=True), LOCAL)
            met = self.design.get(EASING, 1) < 1 + 1e-6
        if met and site.has_ranges:
            for penalty in PENALTIES[1:]:
                if not self.solve(builder.placement(everyone, site.points, penalty, self.design), LOCAL):
                    if not self.stopped:
                        self.solutions.pop()  # The stage before it met the limits.
                    break

    def joined(self, seconds: float) -> Solution:
        """The last stage, with the history of all but the elastic ones, whose objective differs."""
        last = self.solutions[-1]
        history = History.joined([each.history for each in self.solutions if EASING not in each.design])
        design, gradient = (
            {name: values[name] for name in history.design} for values in (last.design, last.gradient)
        )
        return replace(last, design=design, gradient=gradient, history=history, seconds=seconds)

    def _search_settings(self, users: int, work: int) -> Exact:
        site = self.builder.site
        wanted = (MOVES if site.reliability == 1 and not site.partial else MOVES_WITH_SLIPS) * site.relays
        links = (users + site.all_relays**2) * (site.all_relays + len(site.bases))
        moves = min(wanted, work // (links * (3 if site.has_limits else 1)))
        return Exact(starts=int(np.clip(moves // 8, 2, 32)), moves=moves)
