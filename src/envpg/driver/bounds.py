"""Which bounds hold a design back."""

import numpy as np

from envpg.core.parameters import Floats
from envpg.search.halving import Candidate
from envpg.search.region import Region

# How near a bound a number must be, as a share of its range. A learner never quite rests.
NEAR, NEAR_FOR_LEARNER = 1e-7, 2e-3
# An exact gradient counts if it would change the running cost by this share over the number's range. A
# smaller one is what remains NEAR a flat optimum.
NEGLIGIBLE = 1e-6


def holding_bounds(
    region: Region, best: Candidate, exact_gradient: Floats | None, idle: list[int]
) -> dict[str, str]:
    """For each number at a bound towards which the cost falls: "low" or "high". A Choice has no bounds."""
    space, unit = region.space, best.unit
    build_cost, build_gradient = region.build_cost(unit)
    is_idle, sampled = np.isin(np.arange(space.size), idle), best.gradient_error.size > 0
    gradient = np.where(
        is_idle, build_gradient, best.gradient if sampled or exact_gradient is None else exact_gradient
    )
    gradient = gradient * space.scale + region.constraint_gradient(unit, best.multipliers)
    least = NEGLIGIBLE * abs(np.nan_to_num(best.cost - build_cost, posinf=0))
    if sampled:
        least = best.gradient_error * space.scale * ~is_idle
    near = np.where(space.discrete, 0.5 / space.scale, NEAR_FOR_LEARNER if sampled else NEAR)
    inward = (unit <= near) * 1 - (unit >= space.extent - near)
    holds = gradient * inward > least
    for place in np.flatnonzero(space.discrete & (inward != 0)):
        # The search has found the next value no better, which tells nothing if the number is idle.
        neighbour = unit + (np.arange(space.size) == place) * inward / space.scale
        holds[place] = place not in idle or region.build_cost(neighbour)[0] > build_cost
    return {
        label: "low" if inward[place] > 0 else "high"
        for place, (label, slot) in enumerate(space.layout.labels())
        if holds[place] and not slot.options
    }
