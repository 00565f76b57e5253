"""The design step for exact gradients: BFGS inside a box, one evaluation at a time.

A step is accepted on sufficient decrease, and updates the Hessian if it meets the curvature condition too.
With these weak Wolfe conditions BFGS also follows the kinks that an optimal policy leaves in the cost.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from envpg.search.curvature import Curvature, bfgs_update, no_curvature

SMALLEST_STEP = 1e-9
SMALLEST_GAIN = 1e-13  # as a share of the cost
SUFFICIENT_DECREASE, CURVATURE_CONDITION = 1e-4, 0.9


class Descent(NamedTuple):
    point: Any  # the best so far, with its cost and gradient
    cost: Any
    gradient: Any
    curvature: Curvature
    trial: Any  # where to evaluate next
    done: Any
    first_step: Any


def begin(point: np.ndarray, first_step: float) -> Descent:
    zeros = np.zeros_like(point)
    curvature = no_curvature(point.size)
    return Descent(point, np.array(np.inf), zeros, curvature, point, np.array(False), np.array(first_step))


def restart(descent: Descent) -> Descent:
    """For a cost that has changed a little: from the same point, with the curvature seen so far."""
    return descent._replace(cost=jnp.array(jnp.inf), trial=descent.point, done=jnp.array(False))


def update(
    descent: Descent, cost: Array, gradient: Array, extent: Array, least_gain: Array
) -> tuple[Descent, Array]:
    """Take in the cost and gradient at `descent.trial` and choose the next. Also says if it was kept.

    It has converged once a step's predicted decrease is below `least_gain`, or below rounding error.
    """
    step = descent.trial - descent.point
    derivative = descent.gradient @ step
    finite = jnp.isfinite(cost) & jnp.isfinite(gradient).all()
    accepted = finite & (cost <= descent.cost + SUFFICIENT_DECREASE * derivative)

    change = jnp.where(step != 0, gradient - descent.gradient, 0.0)
    is_curved = (change @ step >= (CURVATURE_CONDITION - 1) * derivative) & (derivative < 0)
    enlarged = descent.curvature.scaled(jnp.where(derivative < 0, 3, 1))
    curvature = tree_where(is_curved, bfgs_update(descent.curvature, step, change), enlarged)
    max_step = jnp.maximum(descent.first_step, 3 * abs(step).max(initial=0))
    next_trial = _projected_step(descent.trial, gradient, curvature, max_step, extent)
    advanced = Descent(descent.trial, cost, gradient, curvature, next_trial, *descent[-2:])

    # The minimum of the parabola through what is known, kept to a safe share of the step.
    shrink = jnp.where(finite, -derivative / (2 * (cost - descent.cost - derivative)), 0.25).clip(0.1, 0.5)
    backtracked = descent._replace(trial=descent.point + shrink * step)

    new = tree_where(accepted, advanced, backtracked)
    step = new.trial - new.point
    is_long = abs(step).max(initial=0) > SMALLEST_STEP
    worthwhile = is_long & (-new.gradient @ step > jnp.maximum(least_gain, SMALLEST_GAIN * abs(new.cost)))
    return new._replace(done=~worthwhile), accepted


def tree_where(condition: Array, chosen: Any, other: Any) -> Any:
    return jax.tree.map(partial(jnp.where, condition), chosen, other)


def _projected_step(
    point: Array, gradient: Array, curvature: Curvature, max_step: Array, extent: Array
) -> Array:
    free = ~((point <= 0) & (gradient > 0) | (point >= extent) & (gradient < 0))
    downhill = -gradient * free
    newton = curvature.times(downhill) * free
    newton = (point + newton / jnp.maximum(1, abs(newton).max(initial=0) / max_step)).clip(0, extent)
    # Before any curvature is known, or where projection on the box makes the step an ascent.
    direction = downhill / jnp.where(downhill.any(), abs(downhill).max(initial=0), 1)
    steepest = (point + max_step * direction).clip(0, extent)
    return jnp.where((newton - point) @ gradient < 0, newton, steepest)
