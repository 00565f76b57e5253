"""The paper's network, and the runs behind its table."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from envpg import Oracle
from envpg.relay import Plan, Site, Users, plan_relays

RELIABILITIES = 1.0, 0.95, 0.9, 0.85
METHODS = "paper", "oracle", "learn", "exact"
BASE, RELAYS = (4, 7), 5
CLUSTERS = (1.5, 2.5), (3, 1), (5, 1), (8, 1), (10, 2.5), (9, 5)
START_BOX = (3, 3), (7.5, 5.5)


class Budget(NamedTuple):
    """None stands for a method's default."""

    seeds: int
    paper_steps: int | None = None
    learn_steps: int | None = None
    oracle: Oracle = Oracle()


FULL = Budget(seeds=5)
QUICK = Budget(seeds=2, paper_steps=1_000_000, learn_steps=6_000_000, oracle=Oracle(iterations=1_300))


def paper_users() -> Users:
    """The 271 users. The paper does not list them; this is how its author's public code draws them."""
    rng = np.random.RandomState(1)
    positions = []
    for centre in CLUSTERS:
        radii, turns = rng.uniform(size=(40 + rng.randint(10), 2)).T
        angles = 2 * np.pi * turns
        positions.append(
            centre + (0.05 + 0.5 * radii[:, None]) * np.column_stack([np.cos(angles), np.sin(angles)])
        )
    return Users.at(np.vstack(positions))


def paper_site(reliability: float) -> Site:
    return Site(paper_users(), BASE, RELAYS, reliability)


def run(method: str, reliability: float, seed: int, budget: Budget = FULL) -> Plan:
    site = paper_site(reliability)
    if method in ("learn", "exact"):
        return plan_relays(site, method, steps=budget.learn_steps, seed=seed)
    start = np.random.default_rng(seed).uniform(*START_BOX, size=(RELAYS, 2))
    settings = budget.oracle if method == "oracle" else method
    return plan_relays(site, settings, start=start, steps=budget.paper_steps, seed=seed)


def cases(budget: Budget, first_seed: int) -> Iterator[tuple[str, float, int]]:
    for method in METHODS:
        for reliability in RELIABILITIES:
            for seed in range(first_seed, first_seed + budget.seeds):
                yield method, reliability, seed
