"""The method of multipliers for sampled gradients, whose multipliers move a little in every iteration.

A constraint on the design has the augmented Lagrangian of exact methods, in units of the gradient's usual
norm. The multiplier of a bound on an expected cost is not known to within orders of magnitude, so it follows
Bertsekas's exponential method.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from envpg.core.constraints import Constraints
from envpg.core.space import DesignSpace
from envpg.search.lagrangian import Lagrangian

# A log multiplier moves this far over a whole run at a violation of 1, but no faster than the cap.
LOG_TRAVEL, FASTEST = 60.0, 0.1
STIFFNESS = 2.0
LOWEST_LOG, HIGHEST_LOG, LARGEST_VIOLATION = -8.0, 16.0, 1.5
SMOOTHING = 0.2  # of the violation
# An exploring policy may be unable to meet a bound at any multiplier, and wind-up takes long to undo. So an
# auxiliary cost may outweigh the first cost only below this temperature.
SETTLED = 0.05
# Training aims at this violation at first. Each evaluation moves that by a share of its miss, within limits.
FIRST_TARGET, TARGET_RATE, MISSES, TARGETS = -0.02, 0.5, (-0.1, 0.5), (-0.9, 0.5)
# A design this many of its steps outside a bound, or this distance, is pushed back with the gradient's norm.
PENALTY_STEPS, LEAST_DISTANCE, LARGEST_PUSH = 3.0, 0.003, 3.0
DESIGN_RATE, REPORTED_RATE = 0.1, 0.1 / 3  # at which those multipliers follow their estimates


class Multipliers(NamedTuple):
    cost_scale: Any  # 0 until a batch has been seen
    initial: Any  # [expected]: a first guess of each multiplier
    logs: Any  # of the multipliers over those guesses
    violation: Any  # smoothed
    targets: Any  # the violation while training at which the returned policy just meets each bound
    normalised: Any  # [design]: in units of the gradient's norm
    of_design: Any  # the same in the cost's units, smoothed
    reported: Any  # all, from before the last evaluations, whose moving targets wind them up

    @staticmethod
    def init(constraints: Constraints) -> Multipliers:
        zeros = np.zeros(constraints.size, np.float32)
        expected, design = np.split(zeros, [constraints.expected])
        targets = expected + np.float32(FIRST_TARGET)
        return Multipliers(
            np.zeros((), np.float32), expected, expected, expected, targets, design, design, zeros
        )

    @property
    def current(self) -> Array:
        """Of the expected costs, for the next batch."""
        return self.initial * jnp.exp(self.logs + STIFFNESS * self._error)

    @property
    def smoothed(self) -> np.ndarray:
        """Of all constraints, without the swings of the last iterations."""
        return np.append(self.initial * np.exp(self.logs) * (self.logs > LOWEST_LOG + 1), self.of_design)

    @property
    def _error(self) -> Array:
        return jnp.clip(self.violation - self.targets, -LARGEST_VIOLATION, LARGEST_VIOLATION)

    def for_expected_costs(
        self,
        constraints: Constraints,
        totals: Array,
        cost_scale: Array,
        temperature: Array,
        share_of_run: Array,
    ) -> Multipliers:
        """After a batch with these totals of the auxiliary costs."""
        known, violation = self.cost_scale > 0, constraints.expected_violation(totals)
        scale = jnp.where(known, self.cost_scale, jnp.where(cost_scale > 0, cost_scale, 1.0))
        seen = self._replace(
            cost_scale=scale,
            initial=jnp.where(known, self.initial, scale / jnp.maximum(1, abs(violation))),
            violation=jnp.where(known, self.violation + SMOOTHING * (violation - self.violation), violation),
        )
        logs = self.logs + jnp.minimum(LOG_TRAVEL * share_of_run, FASTEST) * seen._error
        amounts = abs(seen.violation - constraints.expected_violation(0 * totals)).clip(max=1)
        highest = jnp.log((SETTLED / temperature) ** 3 * scale / (seen.initial * amounts))
        logs = jnp.minimum(logs, jnp.maximum(highest, self.logs - FASTEST))
        return seen._replace(logs=logs.clip(LOWEST_LOG, HIGHEST_LOG))

    def for_design(
        self, constraints: Constraints, space: DesignSpace, unit: Array, usual_norm: Array, rate: Array
    ) -> tuple[Multipliers, Any]:
        """With the gradient of the penalty, beside one of the cost that has this usual norm."""
        if not constraints.functions:
            return self, 0.0
        numbers = space.numbers(unit)
        jacobian = constraints.design_jacobian(space, numbers)
        norms = jnp.linalg.norm(jacobian, axis=1)
        per_distance = jnp.where(norms > 0, 1 / norms, 0.0)
        distances = constraints.design_violation(space, numbers) * per_distance
        pushes = (distances / jnp.maximum(PENALTY_STEPS * rate, LEAST_DISTANCE)).clip(
            -LARGEST_PUSH, LARGEST_PUSH
        )
        normalised = (
            Lagrangian.begin(0)._replace(multipliers=self.normalised, stiffness=1.0).estimates(pushes)
        )
        estimates = jnp.where(usual_norm > 0, usual_norm, 1.0) * normalised * per_distance
        moved = self._replace(
            normalised=self.normalised + DESIGN_RATE * (rate > 0) * (normalised - self.normalised),
            of_design=self.of_design + REPORTED_RATE * (rate > 0) * (estimates - self.of_design),
        )
        return moved, estimates @ jacobian

    def retargeted(self, miss: np.ndarray) -> Multipliers:
        """After an evaluation whose violations were this much higher than wanted."""
        return self._replace(
            targets=(self.targets - TARGET_RATE * miss.clip(*MISSES)).clip(*TARGETS).astype(np.float32)
        )
