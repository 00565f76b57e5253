"""The augmented Lagrangian (Hestenes, Powell and Rockafellar).

In each round, the design descends on the cost plus a penalty whose gradient in each violation estimates its
multiplier. The multipliers take those estimates, and the penalty stiffens unless the violation fell fast.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from envpg.core.constraints import ALLOWED_VIOLATION

# Rounds aim this share inside each bound, so that they come to rest on its right side.
AIM = 2e-8
# They end when easing the constraints to their bounds would gain less than this share of the cost.
SLACK = 2e-7
FIRST_STIFFNESS, STIFFENING, LAST_STIFFNESS = 10.0, 10.0, 1e13  # in units of the cost's size
PROGRESS = 0.2
# A start may cost far more than the optimum. They begin again once the size has fallen to this share, at a
# design that is within this violation of feasible.
SHRUNK, NEARLY_FEASIBLE = 1e-3, 1e-6


class Lagrangian(NamedTuple):
    multipliers: Any  # [violation]
    stiffness: Any
    size: Any  # of the cost; 0 until one has been seen
    gap: Any  # how far the last round was from the end

    @staticmethod
    def begin(violations: int) -> Lagrangian:
        return Lagrangian(np.zeros(violations), np.array(0.0), np.array(0.0), np.array(np.inf))

    def first(self, count: int) -> Lagrangian:
        return self._replace(multipliers=self.multipliers[:count])

    def reaches(self, violation: Any) -> Any:
        """The estimates of the multipliers, before they are cut off at zero."""
        return self.multipliers + self.stiffness * (violation + AIM)

    def estimates(self, violation: Any) -> Any:
        return self.reaches(violation).clip(0)

    def penalty(self, violation: Array) -> Array:
        counted = self._counted(violation)
        return counted @ (self.multipliers + self.stiffness / 2 * counted)

    def is_over(self, violation: Array) -> Array:
        """Whether a round that rests here meets the constraints at no needless cost, or never will."""
        tight = self.estimates(violation) @ (-violation).clip(0) <= SLACK * self.size
        hopeless = self.stiffness > LAST_STIFFNESS * self.size
        return (self.size > 0) & ((violation <= ALLOWED_VIOLATION).all() & tight | hopeless)

    def is_too_stiff(self, violation: Array, size: Array) -> Array:
        """Whether the penalty was scaled to a far larger cost, so that a descent stalls along a bound."""
        return (size > 0) & (size < SHRUNK * self.size) & (violation <= NEARLY_FEASIBLE).all()

    def next_round(self, violation: Array, size: Array, rested: Array) -> Lagrangian:
        """`size` is that of the cost, and counts only the first time."""
        gap = abs(self._counted(violation)).max()
        size = jnp.where(self.size > 0, self.size, jnp.where(size > 0, size, 1.0))
        factor = jnp.where(rested, STIFFENING, 2.0)
        stiffness = self.stiffness * jnp.where(gap > PROGRESS * self.gap, factor, 1.0)
        return Lagrangian(
            self.estimates(violation),
            jnp.maximum(stiffness, FIRST_STIFFNESS * size),
            size,
            jnp.where(self.size > 0, gap, jnp.inf),
        )

    def _counted(self, violation: Array) -> Array:
        """The violation, down to where its multiplier is zero."""
        return jnp.maximum(
            violation + AIM, -self.multipliers / jnp.where(self.stiffness > 0, self.stiffness, 1.0)
        )


def merit_penalty(multipliers: Any, violation: Any) -> float:
    """An exact penalty for ranking: at twice the multipliers, being infeasible gains nothing."""
    return 2 * float(multipliers @ violation.clip(0))
