"""What a simulator or a controller got wrong in a batch. Compiled code finds it, and the host raises it."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from envpg.core.external import ENDED, ILLEGAL_ACTION, NOT_FINITE
from envpg.envs.rollout import Transition, all_costs, flat
from envpg.learn.agent import Context

# Each completes "the simulator ...". The first that a step shows is named.
FAULTS = (
    "reached a state with no valid action: allow one there, or end the episode",
    f"was not stepped, since the controller {ILLEGAL_ACTION}",
    "gave an observation outside its observation_space: widen the space",
    f"or the build cost {NOT_FINITE}",
    ENDED,
)


def first_fault(context: Context, batch: Transition, is_finite: Array) -> tuple[Array, Array]:
    """1 plus the index in FAULTS of what went wrong, or 0; and the design of a step where it did.

    `is_finite` says whether all that was computed from the batch is.
    """
    steps, encoder, none = flat(batch), context.problem.encoder, jnp.zeros(batch.costs.size, bool)
    values = jax.tree.leaves(steps.next_observations.value)
    wrong = [
        (leaf.sizes, ~leaf.holds(x) & ~steps.terminated)
        for leaf, x in zip(encoder.leaves, values, strict=True)
    ]
    found = jnp.stack(
        [
            ~encoder.actions.any_valid(context.encode(steps.observations)[1]),
            none if steps.allowed is None else ~steps.allowed,
            sum((where for is_category, where in wrong if is_category), none),
            sum(
                (where for is_category, where in wrong if not is_category),
                ~jnp.isfinite(all_costs(steps)).all(-1),
            ),
            steps.terminated & (not context.problem.objective.may_terminate),
        ]
    )
    step = found.any(axis=0).argmax()
    fault = jnp.where(
        found.any(),
        1 + found[:, step].argmax(),
        ~is_finite * (1 + FAULTS.index(f"or the build cost {NOT_FINITE}")),
    )
    return fault, jnp.where(found.any(), steps.assigned.units[step], context.unit)
