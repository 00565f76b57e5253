"""Seeded relay sites of varied kinds: clusters, a scatter, a corridor, a ring."""

import numpy as np

from envpg.relay.site import Site
from envpg.relay.users import Users


def layout(seed: int, relays: int, reliability: float | None = None, users: int | None = None) -> Site:
    rng = np.random.default_rng(seed)
    count = users or int(rng.integers(80, 400))
    positions = (_clusters, _scatter, _corridor, _ring)[seed % 4](rng, count)
    weights = rng.lognormal(size=count) if rng.random() < 0.5 else np.ones(count)
    base, drawn = rng.uniform(0, 12, 2), float(rng.choice([1.0, 0.95, 0.9, 0.8]))
    return Site(Users.at(positions, weights), base, relays, reliability or drawn)


def _clusters(rng, count):
    centres = rng.uniform(0, 12, (rng.integers(3, 9), 2))
    return rng.choice(centres, count) + rng.normal(0, rng.uniform(0.2, 0.8), (count, 2))


def _scatter(rng, count):
    return rng.uniform(0, rng.uniform(6, 14, 2), (count, 2))


def _corridor(rng, count):
    along = rng.uniform(0, 14, count)
    return np.column_stack([along, 6 + 2 * np.sin(along / 2)]) + rng.normal(0, 0.4, (count, 2))


def _ring(rng, count):
    angle, radius = rng.uniform(0, 2 * np.pi, count), rng.normal(5, 0.4, count)
    return 6 + radius[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])
