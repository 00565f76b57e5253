"""The augmented Lagrangian (Hestenes, Powell and Rockafellar), for exact costs.

In each round, the design descends on the cost plus a penalty whose slope in each excess is its price.
Between rounds the multipliers take those prices, and the penalty stiffens unless the excess fell fast.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from envpg.core.constraints import ALLOWED_EXCESS

# Rounds aim this share inside each bound, so that they come to rest on its right side.
AIM = 2e-8
# They end when easing the constraints to their bounds would gain less than this share of the cost.
SLACK = 2e-7
FIRST_STIFFNESS, STIFFENING, LAST_STIFFNESS = 10.0, 10.0, 1e13  # in units of the cost's size
PROGRESS = 0.2


class Lagrangian(NamedTuple):
    multipliers: Any  # [excess]
    stiffness: Any
    size: Any  # of the cost; 0 until one has been seen
    gap: Any  # how far the last round was from the end

    @staticmethod
    def begin(excesses: int) -> "Lagrangian":
        return Lagrangian(np.zeros(excesses), np.array(0.0), np.array(0.0), np.array(np.inf))

    def first(self, count: int) -> "Lagrangian":
        return self._replace(multipliers=self.multipliers[:count])

    def reaches(self, excess: Any) -> Any:
        """The prices before they are cut off at zero."""
        return self.multipliers + self.stiffness * (excess + AIM)

    def prices(self, excess: Any) -> Any:
        return self.reaches(excess).clip(0)

    def penalty(self, excess: Array) -> Array:
        counted = self._counted(excess)
        return counted @ (self.multipliers + self.stiffness / 2 * counted)

    def is_over(self, excess: Array) -> Array:
        """Whether a round that rests here meets the constraints at no needless cost, or never will."""
        tight = self.prices(excess) @ (-excess).clip(0) <= SLACK * self.size
        hopeless = self.stiffness > LAST_STIFFNESS * self.size
        return (self.size > 0) & ((excess <= ALLOWED_EXCESS).all() & tight | hopeless)

    def next_round(self, excess: Array, size: Array, rested: Array) -> "Lagrangian":
        """`size` is that of the cost, and counts only the first time."""
        gap = abs(self._counted(excess)).max()
        size = jnp.where(self.size > 0, self.size, jnp.where(size > 0, size, 1.0))
        factor = jnp.where(rested, STIFFENING, 2.0)
        stiffness = self.stiffness * jnp.where(gap > PROGRESS * self.gap, factor, 1.0)
        return Lagrangian(
            self.prices(excess),
            jnp.maximum(stiffness, FIRST_STIFFNESS * size),
            size,
            jnp.where(self.size > 0, gap, jnp.inf),
        )

    def _counted(self, excess: Array) -> Array:
        """The excess, down to where its price is zero."""
        return jnp.maximum(
            excess + AIM, -self.multipliers / jnp.where(self.stiffness > 0, self.stiffness, 1.0)
        )
