"""The baselines for relay plans with squared lengths and no slips, in NumPy and SciPy."""

import numpy as np
from scipy.sparse.csgraph import dijkstra
from scipy.spatial.distance import cdist


def routed(users, shares, base, relays):
    """The mean cost under shortest paths, each user's relay and each relay's next hop."""
    places = np.vstack([relays, base])
    # SciPy reads a length of 0 as no link.
    onward, parents = dijkstra(
        cdist(places, places, "sqeuclidean") + 1e-7, indices=len(relays), return_predecessors=True
    )
    totals = cdist(users, relays, "sqeuclidean") + onward[:-1]
    first = totals.argmin(axis=1)
    return shares @ totals[np.arange(len(users)), first], first, parents[:-1]


def alternate(users, shares, base, relays):
    """Route, then solve for the best places under those routes, until the cost stops falling."""
    count, cost = len(relays), np.inf
    while True:
        new_cost, first, parents = routed(users, shares, base, relays)
        if new_cost > cost * (1 - 1e-9):
            return relays
        cost, own = new_cost, np.bincount(first, shares, count)
        hops = np.eye(count + 1)[parents]
        loads = np.linalg.solve(np.eye(count) - hops[:, :-1].T, own)
        links = np.eye(count, count + 1) - hops
        stiffness = links.T @ (loads[:, None] * links)
        pulls = np.column_stack([np.bincount(first, shares * axis, count) for axis in users.T])
        system = stiffness[:-1, :-1] + np.diag(own + 1e-12)  # An idle relay stays where it is.
        relays = np.linalg.solve(system, pulls - stiffness[:-1, -1:] * base + 1e-12 * relays)


def restarts(users, shares, base, count, rng, tries=100):
    """The best placement from starts on users' ways to the base, which suit it better than the box."""

    def start():
        chosen = users[rng.choice(len(users), count, p=shares)]
        return chosen + rng.random((count, 1)) ** 2 * (base - chosen)

    found = [alternate(users, shares, base, start()) for _ in range(tries)]
    return min(found, key=lambda relays: routed(users, shares, base, relays)[0])
