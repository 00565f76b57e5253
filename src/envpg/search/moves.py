"""Where local searches begin: fresh starts, and moves away from a good design."""

import math
from collections.abc import Iterator, Mapping
from itertools import chain, islice, permutations, product
from typing import Any

import numpy as np

from envpg.core.parameters import Floats, Points, Real
from envpg.core.space import Design, DesignSpace

Parameters = Mapping[str, Real]

# Shares of a parameter's scale. Sizes are log-uniform, since some optima lie very near a steep rise in cost.
JITTER, SHIFT = (0.005, 0.1), (0.02, 0.1)
SHIFT_PROBABILITY = 2 / 3
WIDE = 8  # An Integer with more values than this cannot be crossed by single steps alone.
MOST_EXCHANGED, MOST_DRAWN = 12, 512


def start(parameters: Parameters, rng: np.random.Generator, first: bool) -> Design:
    return {name: kind.first(rng) if first else kind.sample(rng) for name, kind in parameters.items()}


def move(
    parameters: Parameters, design: Design, relocation_probability: float, rng: np.random.Generator
) -> Design:
    """Relocate or shift one row of some `Points`, or else jitter every parameter."""
    movable = [(name, kind) for name, kind in parameters.items() if isinstance(kind, Points)]
    size, relocates = _log_uniform(JITTER, rng), rng.random() < relocation_probability
    moved = dict(design)
    if movable and (relocates or rng.random() < SHIFT_PROBABILITY):
        name, points = movable[rng.integers(len(movable))]
        row, rows = rng.integers(points.count), design[name].copy()
        shift = rng.normal(0, _log_uniform(SHIFT, rng) * points.scale[row])
        rows[row] = _new_place(points, np.delete(rows, row, axis=0), rng) if relocates else rows[row] + shift
        moved[name], size = rows, size / 5
    return {
        name: moved[name] + (not kind.discrete) * rng.normal(0, size * kind.scale)
        for name, kind in parameters.items()
    }


def combinations(space: DesignSpace) -> int:
    """How many discrete designs there are."""
    return math.prod(int(span) + 1 for span in (space.high - space.low)[space.discrete])


def neighbours(space: DesignSpace, numbers: Floats, rng: np.random.Generator) -> Iterator[Floats]:
    """Designs that differ in discrete numbers, the likeliest to be better first. Some repeat.

    Single steps take turns with jumps. Then come exchanges between two numbers, which keep a budget,
    and at last the first few of all designs in order, so that a small set is sure to be covered.
    """
    places = np.flatnonzero(space.discrete & (space.extent > 0)).tolist()
    unordered = np.array([bool(slot.options) for _, slot in space.layout.labels()])
    spans: Any = space.high - space.low

    def changed(*changes: tuple[int, float]) -> Floats:
        moved = numbers.copy()
        for place, change in changes:
            moved[place] += change
        return moved.clip(space.low, space.high)

    def steps(place: int) -> Floats:
        return np.arange(spans[place] + 1) - numbers[place] if unordered[place] else np.array([-1, 1])

    def jump() -> Floats:
        chosen = rng.choice(places, min(len(places), rng.geometric(0.6)), replace=False)
        return changed(
            *(
                (place, int(rng.choice([-1, 1])) * round(_log_uniform((1, spans[place] + 0.49), rng)))
                for place in chosen
            )
        )

    singles = [(place, step) for place in places for step in steps(place) if step]
    is_wide = spans.max(where=space.discrete & ~unordered, initial=0) > WIDE
    for index in rng.permutation(len(singles)):
        yield changed(singles[index])
        if is_wide:
            yield jump()
    for up, down in permutations(rng.permutation(places)[:MOST_EXCHANGED], 2):
        yield changed((up, 1), (down, -1))
    everything = product(*(range(int(space.low[place]), int(space.high[place]) + 1) for place in places))
    in_order = (changed(*zip(places, values - numbers[places], strict=True)) for values in everything)
    yield from chain((jump() for _ in range(MOST_DRAWN)), islice(in_order, MOST_DRAWN))


def _new_place(points: Points, others: Floats, rng: np.random.Generator) -> Floats:
    place = points.new_place(rng)
    if len(others) and rng.random() < 0.4:
        # Beside another point it can take over part of that one's work.
        host = rng.choice(others)
        return host + rng.uniform(0, 0.5) * (place - host)
    return place


def _log_uniform(bounds: tuple[float, float], rng: np.random.Generator) -> float:
    return np.exp(rng.uniform(*np.log(bounds)))
