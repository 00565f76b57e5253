"""How large the costs of single steps are, from which rare and heavy ones can be told."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from envpg.core.intervals import SIZES


def size_counts(costs: Float[Array, "step cost"], counted: Bool[Array, " step"]) -> Int[Array, "cost size"]:
    """How many steps had each of SIZES, which go by the exponent of a float32."""
    exponents = jax.lax.bitcast_convert_type(abs(costs).astype(jnp.float32), jnp.int32) >> 23
    counts = jnp.zeros((costs.shape[1], len(SIZES)), int)
    return counts.at[jnp.arange(costs.shape[1]), exponents].add(counted[:, None].astype(int))
