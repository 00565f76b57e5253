"""Random keys and draws."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray


def new_key(seed: int) -> PRNGKeyArray:
    """For envpg's own draws. On a CPU, Philox compiles and runs three times as fast as JAX's default."""
    return jax.random.wrap_key_data(jnp.asarray(seed_words(seed)), impl="philox4x32")


def seed_words(seed: int) -> np.ndarray:
    return np.random.SeedSequence(seed).generate_state(2)


def users_key(seeds: Any) -> PRNGKeyArray:
    """A key from each pair of 32-bit words, of the one kind that every function in `jax.random` takes."""
    return jax.random.wrap_key_data(jnp.asarray(seeds, jnp.uint32), impl="threefry2x32")


def draw(key: PRNGKeyArray, weights: ArrayLike) -> Int[Array, ""]:
    """An index with probability in proportion to its weight.

    It inverts the distribution with one uniform number, so that two runs with equal keys and
    nearly equal weights nearly always agree. Antithetic pairs and common random numbers rely on that.

    Args:
        key: A JAX key.
        weights: A number for each index, 0 or more. They need not sum to 1.

    Returns:
        The index.

    Example:
        >>> import jax
        >>> int(envpg.draw(jax.random.key(0), jnp.array([0.0, 3.0, 0.0])))
        1
    """
    return quantile(jax.random.uniform(key), jnp.asarray(weights))


def quantile(uniform: Float[Array, ""], weights: Float[Array, " option"]) -> Int[Array, ""]:
    """The index at which the weights pass this share of their sum. It never has weight zero."""
    totals = jnp.cumsum(weights)
    method = "compare_all" if weights.size <= 32 else "scan"
    return jnp.searchsorted(totals, (1 - uniform) * totals[-1], method=method).astype(jnp.int32)
