"""Soft policies and their values, equations (17) and (18), over the last axis.

`action_values` never contain the entropy term: with it, as in (15), they are equal across
actions at the optimum and (17) gives the uniform policy.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

Values = Float[Array, "*state action"]
Mask = Bool[Array, "*state action"]


def log_gibbs(action_values: Values, valid: Mask, temperature: ArrayLike) -> Values:
    """The logarithm of (17), and 0 for invalid actions so that products with it stay finite."""
    return jnp.where(valid, jax.nn.log_softmax(-action_values / temperature, where=valid), 0.0)


def gibbs(action_values: Values, valid: Mask, temperature: ArrayLike) -> Values:
    """Equation (17)."""
    return jax.nn.softmax(-action_values / temperature, where=valid)


def greedy(action_values: Values, valid: Mask) -> Array:
    return jnp.argmin(jnp.where(valid, action_values, jnp.inf), axis=-1).astype(jnp.int32)


def surprise(policy: Values, valid: Mask, against_uniform: bool = True) -> Values:
    """What each action adds to its cost at temperature 1: ln(π n) over n valid actions, or the paper's ln π.

    The first is a KL divergence in expectation, so it is never negative, and never rewards a cycle.
    """
    count = valid.sum(axis=-1, keepdims=True) if against_uniform else 1
    return jnp.log(jnp.where(policy > 0, policy * count, 1.0))


def state_values(policy: Values, action_values: Values) -> Float[Array, "*state"]:
    """Equation (6). With the surprise added to the action values, it equals (18) at the Gibbs policy."""
    return (policy * action_values).sum(axis=-1)
