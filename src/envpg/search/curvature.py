"""BFGS's estimate of the inverse Hessian. It is zero until the first curvature is seen."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

# Above this many numbers a dense matrix would dominate the search's time, so memory is limited.
MOST_DENSE, MEMORY = 200, 40


class Dense(NamedTuple):
    matrix: Any

    def times(self, vector: Array) -> Array:
        return self.matrix @ vector

    def scaled(self, factor: Array) -> Dense:
        return Dense(factor * self.matrix)

    def initialised(self, level: Array) -> Dense:
        return Dense(jnp.where(self.matrix.any(), self.matrix, level * jnp.eye(len(self.matrix))))

    def plus(self, step: Array, partner: Array) -> Dense:
        return Dense(self.matrix + jnp.outer(step, partner) + jnp.outer(partner, step))


class Limited(NamedTuple):
    """A multiple of the identity plus some updates. It restarts when its memory is full."""

    level: Any
    steps: Any  # [update, number], newest first
    partners: Any

    def times(self, vector: Array) -> Array:
        return self.level * vector + self.partners @ vector @ self.steps + self.steps @ vector @ self.partners

    def scaled(self, factor: Array) -> Limited:
        return Limited(factor * self.level, self.steps, factor * self.partners)

    def initialised(self, level: Array) -> Limited:
        kept = (self.level > 0) & ~self.steps[-1].any()
        return Limited(jnp.where(kept, self.level, level), kept * self.steps, kept * self.partners)

    def plus(self, step: Array, partner: Array) -> Limited:
        rows = jax.tree.map(lambda old, new: jnp.roll(old, 1, 0).at[0].set(new), self[1:], (step, partner))
        return Limited(self.level, *rows)


Curvature = Dense | Limited


def no_curvature(size: int) -> Curvature:
    if size <= MOST_DENSE:
        return Dense(np.zeros((size, size)))
    return Limited(np.zeros(()), *np.zeros((2, MEMORY, size)))


def bfgs_update(curvature: Curvature, step: Array, change: Array) -> Curvature:
    """The estimate after a `step` over which the gradient changed by `change`."""
    along = change @ step
    curvature = curvature.initialised(along / (change @ change))
    image = curvature.times(change)
    return curvature.plus(step, ((1 + change @ image / along) / 2 * step - image) / along)
