"""The design step for noisy or annealed gradients: any optax transformation, projected onto the box."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import optax
from jaxtyping import Array

# Adam's memory is short, since the gradient changes as the policy learns.
MOMENTUM_DECAY, SQUARES_DECAY = 0.7, 0.95
# A gradient past this many times its usual norm comes from a discontinuity, and is clipped.
CLIP = 4.0
LONGEST_STEP = 0.1  # as a share of each range

_ADAM = optax.scale_by_adam(b1=MOMENTUM_DECAY, b2=SQUARES_DECAY, eps=1e-30)


def _clipped_adam(gradient: Array, state: Any, _: Any = None) -> tuple[Array, Any]:
    norm = jnp.linalg.norm(gradient)
    usual = jnp.sqrt(state.nu.sum() / (1 - SQUARES_DECAY ** jnp.maximum(state.count, 1)))
    return _ADAM.update(
        gradient * jnp.where((usual > 0) & (norm > CLIP * usual), CLIP * usual / norm, 1.0), state
    )


CLIPPED_ADAM = optax.GradientTransformation(_ADAM.init, _clipped_adam)


class DesignState(NamedTuple):
    """A design in the unit cube, with the state of its optimiser."""

    unit: Array
    optimiser_state: Any
    gradient_norm: Array
    deferred_rate: Array  # summed over iterations that had no gradient

    @staticmethod
    def init(optimiser: optax.GradientTransformation, unit: Array) -> DesignState:
        zero = jnp.zeros((), unit.dtype)
        return DesignState(unit, optimiser.init(unit), zero, zero)

    def step(
        self, optimiser: optax.GradientTransformation, gradient: Array, rate: Array, extent: Array
    ) -> DesignState:
        direction, state = optimiser.update(gradient, self.optimiser_state, self.unit)
        rate = jnp.minimum(rate + self.deferred_rate, jnp.maximum(rate, LONGEST_STEP))
        unit = (self.unit - rate * direction).clip(0, extent)
        return DesignState(unit, state, jnp.linalg.norm(gradient), 0 * self.deferred_rate)

    def skip(self, rate: Array) -> DesignState:
        """Without a gradient. The next step makes up for it, so that rare gradients still cross the box."""
        return self._replace(deferred_rate=self.deferred_rate + rate)
