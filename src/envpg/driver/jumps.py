"""Jumps in a `Real` parameter, which a learner's gradient does not see."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from envpg.core.findings import Finding
from envpg.core.parameters import Floats, describe
from envpg.core.problem import Problem
from envpg.envs.problem import SampledProblem
from envpg.search.region import Region

# The build cost is followed through so many designs. It jumps if its gradient miss this share of its changes.
DESIGNS, UNEXPLAINED = 64, 0.05
HALVINGS = 30


def gradient_faults(problem: Problem, sampled: SampledProblem, region: Region) -> Iterator[Finding]:
    """They do not matter to the cost of one design."""
    if (hooks := sampled.encoder.hooks) is not None and hooks.results[1] is not None:
        observation = jax.tree.map(lambda _: False, hooks.arguments[0])
        for name, kind in problem.plant_design.items():
            marks = {other: other == name for other in problem.plant_design}
            if not kind.discrete and (kind.low < kind.high).any() and hooks.reached((observation, marks))[-1]:
                fix = 'Make it an Integer or a Choice, or let `observe` give the mask as "action_mask"'
                yield Finding("fault", f"{name} changes which actions are valid, which no gradient sees", fix)
    if problem.build_cost is not None and (unit := _jump(region, problem.example)) is not None:
        what = f"The build cost jumps near {describe(problem.space.design_at(unit))}, which no gradient sees"
        yield Finding("fault", what, "Count whole units with an Integer or a Choice, or smooth the price")


def _jump(region: Region, example: Floats) -> Floats | None:
    """A design at which the build cost jumps, on a line from the lower bounds to the upper ones."""
    space = region.space
    way, held = space.extent * space.smooth, space.to_unit(example) * ~space.smooth

    def at(share: float) -> Floats:
        cost, gradient = region.build_cost(held + share * way)
        return np.array([share, cost, (gradient * space.scale)[space.smooth] @ way[space.smooth]])

    def unexplained(left: Any, right: Any) -> Any:
        """The change that no slope between the two ends' could give."""
        lengths, changes = right[0] - left[0], right[1] - left[1]
        least, most = np.minimum(left[2], right[2]), np.maximum(left[2], right[2])
        return np.nan_to_num(abs(changes - changes.clip(least * lengths, most * lengths)), posinf=0)

    if not way.any():
        return None
    points = np.array([at(share) for share in (np.arange(DESIGNS) + 0.5) / DESIGNS]).T
    with np.errstate(invalid="ignore"):
        gaps = unexplained(points[:, :-1], points[:, 1:])
        rounding = 1e-12 * abs(np.nan_to_num(points[1], posinf=0)).max()
        if not gaps.sum() > UNEXPLAINED * np.nansum(abs(np.diff(points[1]))) + DESIGNS * rounding:
            return None
        left, right = points.T[gaps.argmax() :][:2]
        for _ in range(HALVINGS):  # A steep rise, or a wiggle, is explained once the step is short enough.
            middle = at((left[0] + right[0]) / 2)
            left, right = max((left, middle), (middle, right), key=lambda pair: unexplained(*pair))
        return held + left[0] * way if unexplained(left, right) > 1e-4 * gaps.max() + rounding else None
