"""What both policy learners keep, and what an iteration asks of them."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PRNGKeyArray

from envpg.learn.networks import Moments, Network
from envpg.learn.rollouts import Batch, Shape, merged
from envpg.learn.senses import View
from envpg.learn.world import World
from envpg.search.annealing import Knobs

# How many batches the scales of costs and values remember.
MEMORY = 20

# Not on flattened parameters: past some 30,000, XLA joins their gradients a hundred times as slowly.
_ADAM = optax.scale_by_adam(b1=0.8, b2=0.99)


class Learning(NamedTuple):
    """Parameters under Adam."""

    parameters: Any
    moments: Any

    @staticmethod
    def begin(parameters: Any) -> "Learning":
        return Learning(parameters, zeros(jax.eval_shape(_ADAM.init, parameters)))

    def descended(self, loss: Callable[[Any, Array], Array], minibatches: Array, rate: Array) -> "Learning":
        """After a step on each minibatch of rows."""

        def update(learning: Learning, rows: Array) -> tuple[Learning, None]:
            direction, moments = _ADAM.update(jax.grad(loss)(learning.parameters, rows), learning.moments)
            return Learning(optax.tree.add_scale(learning.parameters, -rate, direction), moments), None

        return jax.lax.scan(update, self, minibatches)[0]


class Scales(NamedTuple):
    """Networks work on standardised inputs and values, so no setting depends on a problem's units."""

    inputs: Moments
    values: Moments

    @staticmethod
    def unknown(world: World) -> "Scales":
        return Scales(Moments.unknown(world.input_shape().shape[1:]), Moments.unknown())

    def including(self, features: Array, targets: Array) -> tuple["Scales", Array, Array]:
        """The new scales, and the factor and shift that leave a critic's predictions as they were."""
        old, new = self.values, self.values.including(targets.ravel(), MEMORY)
        scales = Scales(self.inputs.including(merged(features).astype(float)), new)
        return scales, old.deviation / new.deviation, (old.mean - new.mean) / new.deviation

    def in_costs(self, outputs: Array) -> Array:
        return self.values.mean + self.values.deviation * outputs


class Agent(Protocol):
    @property
    def policy_network(self) -> Network: ...

    @property
    def scales(self) -> Scales: ...


class Situation(NamedTuple):
    """The setting of one iteration."""

    world: World
    unit: Array
    knobs: Knobs
    shape: Shape


class Outlook(Protocol):
    """An agent in one situation."""

    fitted_lanes: int  # so many first lanes train the critic

    def behave(self, views: View, exploring: Array, draws: Array) -> Array:
        """Raw actions."""

    def values(self, views: View) -> Array:
        """V at the nominal design."""

    def predict(self, views: View, actions: Array) -> tuple[Array, Array]:
        """The critic's value of these steps, and its slope in the nudge."""

    def improved(self, batch: Batch, targets: Array, key: PRNGKeyArray) -> Any:
        """The agent after learning from a batch and its one-step targets."""


def new_network(world: World, width: int, outputs: int, rng: np.random.Generator) -> Network:
    features = world.input_shape()
    if jnp.issubdtype(features.dtype, jnp.integer):
        return Network.random(world.senses.count or 0, width, outputs, True, rng)
    return Network.random(features.shape[1], width, outputs, False, rng)


def zeros(shapes: Any) -> Any:
    return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
