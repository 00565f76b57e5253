"""Where local searches begin: fresh starts, and moves away from a good design."""

from collections.abc import Mapping

import numpy as np

from envpg.core.parameters import Floats, Points, Real
from envpg.core.space import Design

Parameters = Mapping[str, Real]

# Shares of a parameter's scale. Sizes are mixed, since some optima lie a hair from a cliff.
JITTER = 0.002, 0.1
RELOCATION_CHANCE = 0.8


def start(parameters: Parameters, rng: np.random.Generator, first: bool) -> Design:
    return {name: kind.first(rng) if first else kind.sample(rng) for name, kind in parameters.items()}


def move(parameters: Parameters, design: Design, rng: np.random.Generator) -> Design:
    """Jitter every parameter and, as a rule, give one row of some `Points` a new place."""
    size = np.exp(rng.uniform(*np.log(JITTER)))
    moved = dict(design)
    movable = {name: kind for name, kind in parameters.items() if isinstance(kind, Points)}
    if movable and rng.random() < RELOCATION_CHANCE:
        name = list(movable)[rng.integers(len(movable))]
        moved[name] = _relocated(movable[name], design[name], rng)
        size /= 3
    return {name: moved[name] + rng.normal(0, size * kind.scale) for name, kind in parameters.items()}


def _relocated(points: Points, rows: Floats, rng: np.random.Generator) -> Floats:
    rows = rows.copy()
    leaver, host = rng.integers(points.count, size=2)
    place = points.new_place(rng)
    if host != leaver and rng.random() < 0.5:
        # Beside another point it can take over part of that one's work.
        place = rows[host] + rng.uniform(0, 0.5) * (place - rows[host])
    rows[leaver] = place
    return rows
