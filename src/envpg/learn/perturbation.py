"""Perturbed designs that never leave the bounds."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray


class Perturbation(NamedTuple):
    """Uniform noise around a design, cut off at the bounds.

    Clipped Gaussian noise is lopsided near a bound. This is symmetric about its own mean everywhere,
    so an antithetic pair is always legal, and it is several times cheaper to draw.
    """

    centre: Array
    half_width: Array

    @staticmethod
    def around(unit: Array, std: Array, extent: Array) -> Perturbation:
        half_width = 3**0.5 * std
        low, high = jnp.maximum(unit - half_width, 0), jnp.minimum(unit + half_width, extent)
        return Perturbation((low + high) / 2, (high - low) / 2)

    @property
    def precision(self) -> Array:
        """1 / Var u for each coordinate, and 0 for one that is held fixed."""
        return jnp.where(self.half_width > 0, 3 / self.half_width**2, 0.0)

    def sample(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
        """Draws of u - E u: [*shape, parameter]."""
        return self.half_width * jax.random.uniform(key, (*shape, self.centre.size), minval=-1.0)
