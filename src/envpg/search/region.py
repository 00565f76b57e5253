"""What depends on the design alone, in float64 whatever the method: its constraints and its build cost."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
lazy from scipy.optimize import minimize

from envpg.core.compiling import compiled
from envpg.core.constraints import ALLOWED_VIOLATION, Constraints
from envpg.core.parameters import Floats
from envpg.core.problem import Problem
from envpg.core.space import DesignSpace

# The nearest design lies this far inside each bound, which float32 will not undo.
INSIDE = 1e-6

_values, _violation, _jacobian = map(
    compiled, (Constraints.design_values, Constraints.design_violation, Constraints.design_jacobian)
)
_value_and_grad = compiled(DesignSpace.value_and_grad)


class Region:
    def __init__(self, problem: Problem) -> None:
        with jax.enable_x64(True):
            self.space = problem.space
            self.constraints = problem.prepared_constraints(problem.example_design())
            self._build_cost = problem.build_cost and problem.prepared_build_cost(problem.example_design())

    def build_cost(self, unit: Floats) -> tuple[float, Floats]:
        """With its gradient in the design's numbers. Beside a large one, float32 would lose all else."""
        if self._build_cost is None:
            return 0.0, np.zeros(self.space.size)
        with jax.enable_x64(True):
            cost, gradient = _value_and_grad(self.space, self._build_cost, self.space.numbers(unit))
        return float(cost), np.asarray(gradient)

    def constraint_gradient(self, unit: Floats, multipliers: Floats) -> Floats:
        """What the constraints on the design add to the Lagrangian's gradient in the unit cube."""
        own = multipliers[self.constraints.expected :]
        return own @ self._jacobian(unit) if own.any() else np.zeros(self.space.size)

    def values(self, numbers: Floats) -> Floats:
        """The quantities that are bounded."""
        return self._ask(_values, numbers)

    def violation(self, unit: Floats) -> Floats:
        return self._ask(_violation, self.space.numbers(unit))

    def holds(self, unit: Floats) -> bool:
        return bool((self.violation(unit) <= ALLOWED_VIOLATION).all())

    def infeasibility(self, unit: Floats) -> float:
        """The violation, or 0 if a design with these discrete values was found that meets them."""
        if self.holds(self.nearest(unit)):
            return 0.0
        return float(np.nan_to_num(self.violation(unit), nan=1e30).clip(0).sum())

    def nearest(self, unit: Floats) -> Floats:
        """The nearest design that meets them by moving `Real` parameters, or this one if none was found."""
        if self.holds(unit) or not self.space.smooth.any():
            return unit
        # A bound on discrete values has no room for a margin, and nor have two bounds that make an equality.
        tries = (
            self._projected(unit, margins) for margins in (INSIDE * self._jacobian(unit).any(axis=1), 0.0)
        )
        return next(filter(self.holds, tries), unit)

    def _projected(self, unit: Floats, margins: Any) -> Floats:
        def distance(point: Floats) -> tuple[float, Floats]:
            return ((point - unit) ** 2).sum() / 2, point - unit

        box = np.where(self.space.smooth, [0 * unit, self.space.extent], unit).T
        room = {
            "type": "ineq",
            "fun": lambda x: -self.violation(x) - margins,
            "jac": lambda x: -self._jacobian(x),
        }
        found = minimize(distance, unit, jac=True, method="SLSQP", bounds=box, constraints=room, tol=1e-12)
        return found.x.clip(0, self.space.extent)

    def _jacobian(self, unit: Floats) -> Floats:
        return self._ask(_jacobian, self.space.numbers(unit))

    def _ask(self, question: Callable[..., Any], numbers: Floats) -> Floats:
        if not self.constraints.functions:
            return np.zeros(0)
        with jax.enable_x64(True):
            return np.asarray(question(self.constraints, self.space, numbers))
