"""What a simulator can get wrong in a batch. Compiled code finds it, and the host raises it."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from envpg.core.external import ENDED, NOT_FINITE
from envpg.learn.rollouts import Batch, merged
from envpg.learn.world import World

FAULTS = (
    None,
    f"or the build cost {NOT_FINITE}",
    "gave an observation outside its observation_space: widen the space",
    "reached a state with no valid action: allow one there, or end the episode",
    ENDED,
)


def first_fault(world: World, batch: Batch, unit: Array) -> tuple[Array, Array]:
    """The index in FAULTS of what went wrong in a batch, and the design of a step where it did."""
    fault = jnp.where(world.senses.actions.any_valid(world.sense(merged(batch.views), unit)[1]).all(), 0, 3)
    for outcomes in filter(None, (batch.twins, batch.outcomes)):
        units, _, _, costs, terminated, next_views = merged(outcomes)
        faults = jnp.where(jnp.isfinite(costs).all(axis=-1), 4 * (terminated & world.average), 1)
        for leaf, values in zip(world.senses.leaves, jax.tree.leaves(next_views.observation), strict=True):
            faults = jnp.where(leaf.holds(values) | terminated, faults, 2 if leaf.sizes else 1)
        worst = faults.argmax()
        fault = jnp.where(faults[worst], faults[worst], fault)
        unit = jnp.where(faults[worst], units[worst], unit)
    return fault, unit
