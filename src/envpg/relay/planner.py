"""From a site to a plan: search on a summary of the users, polish on all of them, and route."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from envpg import Design, Exact, History, InputError, Problem, Solution, solve
from envpg.relay.clusters import Crowd
from envpg.relay.plan import Plan
from envpg.relay.problem import EASING, Field
from envpg.relay.routing import best_routes, finished_plan
from envpg.relay.site import Site

# The summary has this many points for each relay, and at least the second figure.
SUMMARY, LEAST_SUMMARY = 30, 700
# The price of excess length while searching, and as it then rises, in typical costs for a range's worth.
FIRMNESS = 4.0, 100.0, 10_000.0
# Moves for each relay. Slips leave cliffs whose edges take many more to find, and so does partial coverage.
MOVES, MOVES_WITH_SLIPS = 48, 384
# The most that moves times links may come to, on the summary and then on all users.
SEARCH_WORK, POLISH_WORK = 25_000_000, 3_000_000
LOCAL = Exact(starts=1, moves=0)


def plan_relays(site: Site, method: Any = None, *, start: ArrayLike | None = None, **options: Any) -> Plan:
    """Place the relays and route every message. `method` and `options` are those of `envpg.solve`."""
    began = time.perf_counter()
    field = Field(site)
    rng = np.random.default_rng(0)
    summary = field.crowd.summary(max(SUMMARY * site.relays, LEAST_SUMMARY), rng)
    k_means = {"relays": field.crowd.k_means(site.relays, summary, rng)} if site.relays else {}
    if k_means and site.air_to_ground:
        k_means["altitudes"] = np.full(site.relays, float(site.ceiling))
    given = {} if start is None else {"relays": site.frame.to_plane(start)}

    stages = _Stages(field, options)
    if method in (None, "exact") or isinstance(method, Exact):
        first = k_means and k_means | {"relays": field.allowed(k_means["relays"])}
        stages.search(summary, first | given, method if isinstance(method, Exact) else None)
    elif site.partial:
        raise InputError("Leaving users out needs the exact method")
    else:
        stages.solve(field.placing(field.crowd, site.points, FIRMNESS[0], given), method)

    rival = best_routes(field, k_means, limited=False).cost
    return finished_plan(field, stages.joined(time.perf_counter() - began), rival)


class _Stages:
    """The solves that a plan takes, each from the design of the one before."""

    def __init__(self, field: Field, options: dict[str, Any]) -> None:
        self.field, self.options, self.solutions = field, options, list[Solution]()

    @property
    def design(self) -> Design:
        return self.solutions[-1].design

    @property
    def stopped(self) -> bool:
        return bool(self.solutions) and self.solutions[-1].status == "interrupted"

    def solve(self, problem: Problem, method: Any) -> bool:
        """Whether it met its constraints."""
        if not self.stopped:
            options = dict(self.options)
            if options.get("checkpoints"):
                options["checkpoints"] = Path(options["checkpoints"]) / f"stage-{len(self.solutions) + 1}"
            self.solutions.append(solve(problem, method, **options))
        return self.solutions[-1].status == "solved"

    def search(self, summary: Crowd, start: Design, settings: Exact | None) -> None:
        field, site = self.field, self.field.site
        everyone = field.crowd
        outline = everyone.outline(len(summary.points)) if site.access_range else summary.points
        thorough = settings or self._effort(len(summary.points), SEARCH_WORK)
        met = self.solve(field.placing(summary, outline, FIRMNESS[0], start), thorough)
        if met and site.partial:  # At the first price, nearly reaching a user counts for nearly as much.
            met = self.solve(field.placing(summary, outline, FIRMNESS[1], self.design), thorough)
        if met and len(summary.points) < len(everyone.points):
            brief = LOCAL if settings else replace(self._effort(len(everyone.points), POLISH_WORK), starts=1)
            met = self.solve(field.placing(everyone, site.points, FIRMNESS[0], self.design), brief)
        if not met and site.has_ranges and site.relays:
            # Seeking the shortest ranges that would do is also the surest way to a plan within those given.
            self.solve(field.placing(summary, outline, 0, self.design, elastic=True), thorough)
            self.solve(field.placing(summary, site.points, 0, self.design, elastic=True), LOCAL)
            met = self.design.get(EASING, 1) < 1 + 1e-6
        if met and site.has_ranges:
            for firmness in FIRMNESS[1:]:
                if not self.solve(field.placing(everyone, site.points, firmness, self.design), LOCAL):
                    if not self.stopped:
                        self.solutions.pop()  # The stage before it met the limits.
                    break

    def joined(self, seconds: float) -> Solution:
        """The last stage, with the history of all but the elastic ones, whose cost is another."""
        last = self.solutions[-1]
        history = History.joined([each.history for each in self.solutions if EASING not in each.design])
        design, gradient = (
            {name: values[name] for name in history.design} for values in (last.design, last.gradient)
        )
        return replace(last, design=design, gradient=gradient, history=history, seconds=seconds)

    def _effort(self, users: int, work: int) -> Exact:
        site = self.field.site
        wanted = (MOVES if site.reliability == 1 and not site.partial else MOVES_WITH_SLIPS) * site.relays
        links = (
            (users + site.all_relays**2) * (site.all_relays + len(site.bases)) * (3 if site.has_limits else 1)
        )
        moves = min(wanted, work // links)
        return Exact(starts=int(np.clip(moves // 8, 2, 32)), moves=moves)
