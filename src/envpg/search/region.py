"""The designs that meet a problem's constraints on the design, in float64 whatever the method."""

from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array

from envpg.core.constraints import ROUNDING, Limits
from envpg.core.parameters import Floats
from envpg.core.problem import Problem
from envpg.core.space import DesignSpace

# The nearest design lies this far inside each bound, which float32 will not undo.
MARGIN = 1e-6


class Region:
    def __init__(self, problem: Problem) -> None:
        with jax.enable_x64(True):
            self.space, self.limits = problem.space, problem.prepared_limits(problem.example_design())

    def values(self, numbers: Floats) -> Floats:
        """The quantities that are bounded."""
        if not self.limits.functions:
            return np.zeros(0)
        with jax.enable_x64(True):
            return np.asarray(_values(self.limits, self.space, numbers))

    def excess(self, unit: Floats) -> Floats:
        first = self.limits.expected
        return (self.values(self.space.numbers(unit)) - self.limits.bounds[first:]) * self.limits.factors[
            first:
        ]

    def holds(self, unit: Floats) -> bool:
        return bool((self.excess(unit) <= ROUNDING).all())

    def shortfall(self, unit: Floats) -> float:
        """0 if some design with these discrete values could be found that meets them, and else the excess."""
        return (
            0.0
            if self.holds(self.nearest(unit))
            else float(np.nan_to_num(self.excess(unit), nan=1e30).clip(0).sum())
        )

    def nearest(self, unit: Floats) -> Floats:
        """The nearest design that meets them by moving `Real` parameters, or this one if none was found."""
        smooth = self.space.smooth
        if self.holds(unit) or not smooth.any():
            return unit
        from scipy.optimize import minimize

        def slopes(point: Floats) -> Floats:
            with jax.enable_x64(True):
                return (
                    np.nan_to_num(_slopes(self.limits, self.space, self.space.numbers(point)))
                    * self.space.scale
                    * smooth
                )

        def solved(margins: Any) -> Floats:
            return minimize(
                lambda point: (((point - unit) ** 2).sum() / 2, point - unit),
                unit,
                jac=True,
                method="SLSQP",
                bounds=np.where(smooth, [0 * unit, self.space.extent], unit).T,
                constraints={
                    "type": "ineq",
                    "fun": lambda x: -self.excess(x) - margins,
                    "jac": lambda x: -slopes(x),
                },
                tol=1e-12,
            ).x.clip(0, self.space.extent)

        # A bound on discrete values has no room for a margin, and nor have two bounds that make an equality.
        return next(filter(self.holds, map(solved, (MARGIN * slopes(unit).any(axis=1), 0.0))), unit)


@eqx.filter_jit
def _values(limits: Limits, space: DesignSpace, numbers: Any) -> Array:
    return limits.design_values(space.decode(numbers))


@eqx.filter_jit
def _slopes(limits: Limits, space: DesignSpace, numbers: Any) -> Array:
    return jax.jacfwd(lambda numbers: limits.design_excess(space.decode(numbers)))(numbers)
