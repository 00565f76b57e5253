"""The design step for noisy or annealed gradients: any optax optimiser, projected onto the box."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array

from envpg.core.compiling import compiled_float32

# Adam's memory is short, since the gradient changes as the policy learns.
MOMENTUM_DECAY, SQUARES_DECAY = 0.7, 0.95
# A gradient past this many times its usual norm comes from a discontinuity, and is clipped.
CLIP = 4.0
LONGEST_STEP = 0.1  # as a share of each range
TRIAL_STEPS = 8

_ADAM = optax.scale_by_adam(b1=MOMENTUM_DECAY, b2=SQUARES_DECAY, eps=1e-30)


def _clipped_adam(gradient: Array, state: Any, _: Any = None) -> tuple[Array, Any]:
    norm = jnp.linalg.norm(gradient)
    usual = jnp.sqrt(state.nu.sum() / (1 - SQUARES_DECAY ** jnp.maximum(state.count, 1)))
    direction, state = _ADAM.update(
        gradient * jnp.where((usual > 0) & (norm > CLIP * usual), CLIP * usual / norm, 1.0), state
    )
    return -direction, state


CLIPPED_ADAM = optax.GradientTransformation(_ADAM.init, _clipped_adam)


def trial_updates(optimiser: optax.GradientTransformation) -> Any:
    """Its first updates for a positive gradient, which tell its sign and tell it from others."""
    return _trial_updates(optimiser, np.linspace(1, 2, TRIAL_STEPS)[:, None])


@compiled_float32
def _trial_updates(optimiser: optax.GradientTransformation, gradients: Array) -> Array:
    unit = jnp.zeros(1)
    return jax.lax.scan(
        lambda state, x: optimiser.update(x, state, unit)[::-1], optimiser.init(unit), gradients
    )[1]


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
        update, state = optimiser.update(gradient, self.optimiser_state, self.unit)
        rate = jnp.minimum(rate + self.deferred_rate, jnp.maximum(rate, LONGEST_STEP))
        unit = (self.unit + rate * update).clip(0, extent)
        return DesignState(unit, state, jnp.linalg.norm(gradient), 0 * self.deferred_rate)

    def skip(self, rate: Array) -> DesignState:
        """Without a gradient. The next step makes up for it, so that rare gradients still cross the box."""
        return self._replace(deferred_rate=self.deferred_rate + rate)
