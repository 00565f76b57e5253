"""The design step for exact gradients: BFGS inside a box, one evaluation at a time.

A step is kept when it lowers the cost enough, and teaches curvature when the slope has flattened: the
weak Wolfe conditions, with which BFGS also follows the kinks that an optimal policy leaves in the cost.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from envpg.search.curvature import Curvature, learned, unknown

SMALLEST_STEP = 1e-9
SMALLEST_GAIN = 1e-13  # as a share of the cost
SUFFICIENT_DECREASE, SUFFICIENT_FLATTENING = 1e-4, 0.9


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
    curvature = unknown(point.size)
    return Descent(point, np.array(np.inf), zeros, curvature, point, np.array(False), np.array(first_step))


def again(descent: Descent) -> Descent:
    """For a cost that has changed a little: from the same point, with the curvature seen so far."""
    return descent._replace(cost=jnp.array(jnp.inf), trial=descent.point, done=jnp.array(False))


def update(
    descent: Descent, cost: Array, gradient: Array, extent: Array, least_gain: Array
) -> tuple[Descent, Array]:
    """Take in the cost and gradient at `descent.trial` and choose the next. Also says if it was kept.

    It is done once a step promises less than `least_gain`, or than rounding hides.
    """
    step = descent.trial - descent.point
    slope = descent.gradient @ step
    finite = jnp.isfinite(cost) & jnp.isfinite(gradient).all()
    accepted = finite & (cost <= descent.cost + SUFFICIENT_DECREASE * slope)

    change = jnp.where(step != 0, gradient - descent.gradient, 0.0)
    flattened = change @ step >= (SUFFICIENT_FLATTENING - 1) * slope
    bolder = descent.curvature.scaled(jnp.where(slope < 0, 3, 1))
    curvature = either(flattened & (slope < 0), learned(descent.curvature, step, change), bolder)
    reach = jnp.maximum(descent.first_step, 3 * abs(step).max(initial=0))
    onward = _projected_step(descent.trial, gradient, curvature, reach, extent)
    advanced = Descent(descent.trial, cost, gradient, curvature, onward, *descent[-2:])

    # The minimum of the parabola through what is known, kept to a safe share of the step.
    shrink = jnp.where(finite, -slope / (2 * (cost - descent.cost - slope)), 0.25).clip(0.1, 0.5)
    retreated = descent._replace(trial=descent.point + shrink * step)

    new = either(accepted, advanced, retreated)
    step = new.trial - new.point
    is_long = abs(step).max(initial=0) > SMALLEST_STEP
    worthwhile = is_long & (-new.gradient @ step > jnp.maximum(least_gain, SMALLEST_GAIN * abs(new.cost)))
    return new._replace(done=~worthwhile), accepted


def either(condition: Array, chosen: Any, other: Any) -> Any:
    return jax.tree.map(partial(jnp.where, condition), chosen, other)


def _projected_step(
    point: Array, gradient: Array, curvature: Curvature, reach: Array, extent: Array
) -> Array:
    free = ~((point <= 0) & (gradient > 0) | (point >= extent) & (gradient < 0))
    downhill = -gradient * free
    newton = curvature.times(downhill) * free
    newton = (point + newton / jnp.maximum(1, abs(newton).max(initial=0) / reach)).clip(0, extent)
    # Before any curvature is known, or where the box bends the step uphill.
    direction = downhill / jnp.where(downhill.any(), abs(downhill).max(initial=0), 1)
    steepest = (point + reach * direction).clip(0, extent)
    return jnp.where((newton - point) @ gradient < 0, newton, steepest)
