"""Where local searches begin: fresh starts, and moves away from a good design."""

from collections.abc import Mapping

import numpy as np

from envpg.core.parameters import Floats, Points, Real
from envpg.core.space import Design

Parameters = Mapping[str, Real]

# Shares of a parameter's scale. Sizes are mixed, since some optima lie a hair from a cliff.
JITTER, SHOVE = (0.005, 0.1), (0.02, 0.1)
ROW_CHANCE, SHOVE_CHANCE = 0.85, 0.35


def start(parameters: Parameters, rng: np.random.Generator, first: bool) -> Design:
    return {name: kind.first(rng) if first else kind.sample(rng) for name, kind in parameters.items()}


def move(parameters: Parameters, design: Design, rng: np.random.Generator) -> Design:
    """Relocate or shove one row of some `Points`, or else jitter every parameter."""
    movable = [(name, kind) for name, kind in parameters.items() if isinstance(kind, Points)]
    size = _log_uniform(JITTER, rng)
    moved = dict(design)
    if movable and rng.random() < ROW_CHANCE:
        name, points = movable[rng.integers(len(movable))]
        row, moved[name] = rng.integers(points.count), design[name].copy()
        moved[name][row] = _next_place(points, design[name], row, rng)
        size /= 5
    return {name: moved[name] + rng.normal(0, size * kind.scale) for name, kind in parameters.items()}


def _next_place(points: Points, rows: Floats, row: int, rng: np.random.Generator) -> Floats:
    if rng.random() < SHOVE_CHANCE:
        return rows[row] + rng.normal(0, _log_uniform(SHOVE, rng) * points.scale[row])
    place, host = points.new_place(rng), rng.integers(points.count)
    if host != row and rng.random() < 0.5:
        # Beside another point it can take over part of that one's work.
        return rows[host] + rng.uniform(0, 0.5) * (place - rows[host])
    return place


def _log_uniform(bounds: tuple[float, float], rng: np.random.Generator) -> float:
    return np.exp(rng.uniform(*np.log(bounds)))
