"""Random keys and draws."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray


def new_key(seed: int) -> PRNGKeyArray:
    # On a CPU, Philox compiles and runs about three times as fast as JAX's default.
    words = np.random.SeedSequence(seed).generate_state(2)
    return jax.random.wrap_key_data(jnp.asarray(words), impl="philox4x32")


def draw(key: PRNGKeyArray, weights: ArrayLike) -> Int[Array, ""]:
    """An index with probability in proportion to its weight.

    It inverts the distribution with one uniform number, so that two runs with equal keys and
    nearly equal weights nearly always agree. Mirrored steps and races rely on that.
    """
    return quantile(jax.random.uniform(key), jnp.asarray(weights))


def quantile(uniform: Float[Array, ""], weights: Float[Array, " option"]) -> Int[Array, ""]:
    """The index at which the weights pass this share of their sum. It never has weight zero."""
    totals = jnp.cumsum(weights)
    method = "compare_all" if weights.size <= 32 else "scan"
    return jnp.searchsorted(totals, (1 - uniform) * totals[-1], method=method).astype(jnp.int32)
