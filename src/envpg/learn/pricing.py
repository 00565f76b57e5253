"""The augmented Lagrangian for sampled gradients, whose multipliers move a little in every iteration.

Nothing here has units. A bound on an expected cost is priced exponentially in its violation (Bertsekas's
exponential method of multipliers), since the right price is not known to within orders of magnitude.
A bound on the design pushes back in units of the gradient's usual size.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from envpg.core.constraints import Constraints
from envpg.learn.world import World

# The logarithm of a price moves this far over a whole run at a violation of 1, but no faster than the cap.
TRAVEL, FASTEST = 60.0, 0.1
STIFFNESS = 2.0
LOWEST_LEVEL, HIGHEST_LEVEL, LARGEST_VIOLATION = -8.0, 16.0, 1.5
# A policy that still explores may be unable to meet a bound at any price, and a price that has been wound
# up takes long to undo. So an auxiliary cost may outweigh the first cost only below this temperature.
SETTLED = 0.05
FIRST_AIM, AIM_RATE = -0.02, 0.5
SMOOTHING = 0.2
# A design this many of its steps outside a bound is pushed back with the gradient's whole size.
WALL_STEPS, THINNEST_WALL = 3.0, 0.003


class Pricing(NamedTuple):
    size: Any  # of the first cost; 0 until a batch has been seen
    units: Any  # [expected]: a first guess of each price
    levels: Any  # the logarithms of the multipliers, in those units
    violation: Any  # smoothed
    aims: Any  # the violation while training at which the returned policy just meets each bound
    pushes: Any  # [design]
    walls: Any  # the prices of the constraints on the design
    quoted: Any  # the multipliers before the trials, whose shifting aims wind them up

    @staticmethod
    def begin(limits: Constraints) -> "Pricing":
        expected = np.zeros(limits.expected, np.float32)
        design = np.zeros(limits.size - limits.expected, np.float32)
        return Pricing(
            np.zeros((), np.float32),
            expected,
            expected,
            expected,
            expected + np.float32(FIRST_AIM),
            design,
            design,
            np.append(expected, design),
        )

    @property
    def prices(self) -> Array:
        """Of the violations of expected costs."""
        return self.units * jnp.exp(self.levels + STIFFNESS * self._error)

    @property
    def multipliers(self) -> np.ndarray:
        """For the user, without the swings of the last iterations."""
        return np.concatenate(
            [self.units * np.exp(self.levels) * (self.levels > LOWEST_LEVEL + 1), self.walls]
        )

    @property
    def _error(self) -> Array:
        return jnp.clip(self.violation - self.aims, -LARGEST_VIOLATION, LARGEST_VIOLATION)

    def after(
        self, limits: Constraints, totals: Array, cost: Array, temperature: Array, share_of_run: Array
    ) -> "Pricing":
        """After a batch with these totals of the auxiliary costs, and a cost of this size."""
        known, violation = self.size > 0, limits.expected_violation(totals)
        size = jnp.where(known, self.size, jnp.where(cost > 0, cost, 1.0))
        seen = self._replace(
            size=size,
            units=jnp.where(known, self.units, size / jnp.maximum(1, abs(violation))),
            violation=jnp.where(known, self.violation + SMOOTHING * (violation - self.violation), violation),
        )
        levels = self.levels + jnp.minimum(TRAVEL * share_of_run, FASTEST) * seen._error
        amounts = abs(seen.violation - limits.expected_violation(0 * totals)).clip(max=1)
        dearest = jnp.log((SETTLED / temperature) ** 3 * size / (seen.units * amounts))
        levels = jnp.minimum(levels, jnp.maximum(dearest, self.levels - FASTEST))
        return seen._replace(levels=levels.clip(LOWEST_LEVEL, HIGHEST_LEVEL))

    def aimed(self, miss: np.ndarray) -> "Pricing":
        """After a trial whose violations were this much higher than wanted."""
        return self._replace(
            aims=(self.aims - AIM_RATE * miss.clip(-0.1, 0.5)).clip(-0.9, 0.5).astype(np.float32)
        )

    def confined(self, world: World, unit: Array, force: Array, rate: Array) -> tuple["Pricing", Array]:
        """The gradient of the penalty on the design, beside one of the cost whose usual norm is `force`."""
        limits, numbers = world.constraints, world.space.numbers(unit)
        slopes = limits.design_jacobian(world.space, numbers)
        norms = jnp.linalg.norm(slopes, axis=1)
        per_length = jnp.where(norms > 0, 1 / norms, 0.0)
        outside = limits.design_violation(world.space, numbers) * per_length
        pushes = (self.pushes + (outside / jnp.maximum(WALL_STEPS * rate, THINNEST_WALL)).clip(-3, 3)).clip(0)
        prices = jnp.where(force > 0, force, 1.0) * pushes * per_length
        pace = 0.1 * (rate > 0)
        moved = self._replace(
            pushes=self.pushes + pace * (pushes - self.pushes),
            walls=self.walls + pace / 3 * (prices - self.walls),
        )
        return moved, prices @ slopes
