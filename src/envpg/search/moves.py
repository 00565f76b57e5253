"""Where local searches begin: fresh starts, and moves away from a good design."""

from collections.abc import Mapping

import numpy as np

from envpg.core.parameters import Floats, Points, Real
from envpg.core.space import Design

Parameters = Mapping[str, Real]

# Shares of a parameter's scale. Sizes are mixed, since some optima lie a hair from a cliff.
JITTER, SHOVE = (0.005, 0.1), (0.02, 0.1)
SHOVE_CHANCE = 2 / 3


def start(parameters: Parameters, rng: np.random.Generator, first: bool) -> Design:
    return {name: kind.first(rng) if first else kind.sample(rng) for name, kind in parameters.items()}


def move(
    parameters: Parameters, design: Design, relocation_chance: float, rng: np.random.Generator
) -> Design:
    """Relocate or shove one row of some `Points`, or else jitter every parameter."""
    movable = [(name, kind) for name, kind in parameters.items() if isinstance(kind, Points)]
    size, relocates = _log_uniform(JITTER, rng), rng.random() < relocation_chance
    moved = dict(design)
    if movable and (relocates or rng.random() < SHOVE_CHANCE):
        name, points = movable[rng.integers(len(movable))]
        row, rows = rng.integers(points.count), design[name].copy()
        shove = rng.normal(0, _log_uniform(SHOVE, rng) * points.scale[row])
        rows[row] = _new_place(points, np.delete(rows, row, axis=0), rng) if relocates else rows[row] + shove
        moved[name], size = rows, size / 5
    return {name: moved[name] + rng.normal(0, size * kind.scale) for name, kind in parameters.items()}


def _new_place(points: Points, others: Floats, rng: np.random.Generator) -> Floats:
    place = points.new_place(rng)
    if len(others) and rng.random() < 0.4:
        # Beside another point it can take over part of that one's work.
        host = rng.choice(others)
        return host + rng.uniform(0, 0.5) * (place - host)
    return place


def _log_uniform(bounds: tuple[float, float], rng: np.random.Generator) -> float:
    return np.exp(rng.uniform(*np.log(bounds)))
