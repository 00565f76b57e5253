"""The networks, their training, and the running statistics that free them from units."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array

from envpg.core.space import library_of, special_of
from envpg.envs.problem import SampledProblem

# Standardised inputs are cut off here, so that one rare state cannot upset a network.
INPUT_LIMIT = 5.0
# How many batches the scales of costs and values remember.
MEMORY = 20

# Not on flattened parameters: past some 30,000, XLA joins their gradients a hundred times as slowly.
_ADAM = optax.scale_by_adam(b1=0.8, b2=0.99)


class Moments(NamedTuple):
    """A running mean and variance."""

    mean: Array
    variance: Array
    batches: Array

    @staticmethod
    def unknown(shape: tuple[int, ...] = ()) -> Moments:
        return Moments(*(np.zeros(size, np.float32) for size in (shape, shape, ())))  # type: ignore[arg-type]

    @property
    def deviation(self) -> Array:
        # The floor keeps rounding in a constant from being blown up into a signal.
        xp = library_of(self.mean)
        deviation = xp.maximum(xp.sqrt(self.variance), 1e-4 * abs(self.mean))
        return xp.where(deviation > 0, deviation, 1.0)

    def including(self, rows: Array, memory: float = np.inf) -> Moments:
        """These moments with one more batch, among at most `memory` that count."""
        rate = 1 / jnp.minimum(self.batches + 1, memory)
        shift = rows.mean(axis=0) - self.mean
        variance = (1 - rate) * (self.variance + rate * shift**2) + rate * rows.var(axis=0)
        return Moments(self.mean + rate * shift, variance, self.batches + 1)

    def standardise(self, inputs: Array) -> Array:
        if inputs.dtype.kind in "iu":
            return inputs
        return ((inputs - self.mean) / self.deviation).clip(-INPUT_LIMIT, INPUT_LIMIT)


class Network(NamedTuple):
    """Two hidden layers. An integer input is an index, and stands for its one-hot vector."""

    weights: tuple[Array, ...]
    biases: tuple[Array, ...]

    @staticmethod
    def random(problem: SampledProblem, width: int, outputs: int, rng: np.random.Generator) -> Network:
        """A network whose outputs are all zero. NumPy builds it, since JAX would compile first."""
        one_hot = np.issubdtype(problem.input_shape.dtype, np.integer)
        inputs = problem.encoder.count if one_hot else problem.input_shape.shape[1]
        assert inputs
        first = rng.normal(0, 1 if one_hot else inputs**-0.5, (inputs, width))
        weights = first, rng.normal(0, (2 / width) ** 0.5, (width, width)), np.zeros((width, outputs))
        biases = rng.normal(0, 0.5, width), np.zeros(width), np.zeros(outputs)
        return jax.tree.map(lambda array: array.astype(np.float32), Network(weights, biases))  # type: ignore[arg-type]

    def __call__(self, inputs: Array) -> Array:
        rows = inputs.reshape(-1, inputs.shape[-1])
        first = library_of(rows).asarray(self.weights[0])
        hidden = first[rows[:, 0]] if rows.dtype.kind in "iu" else rows @ first
        for weight, bias in zip(self.weights[1:], self.biases, strict=False):
            hidden = hidden + bias
            hidden = (hidden * special_of(hidden).expit(hidden)) @ weight  # SiLU
        return (hidden + self.biases[-1]).reshape(*inputs.shape[:-1], -1)

    def rescaled(self, factor: Array, shift: Array) -> Network:
        """The network whose outputs are `factor * self + shift`."""
        *weights, weight = self.weights
        *biases, bias = self.biases
        return Network((*weights, factor * weight), (*biases, factor * bias + shift))

    def leading(self, outputs: int) -> Network:
        """The network with only its first outputs."""
        *weights, weight = self.weights
        *biases, bias = self.biases
        return Network((*weights, weight[:, :outputs]), (*biases, bias[:outputs]))


class TrainState(NamedTuple):
    """Parameters with the state of their Adam."""

    parameters: Any
    adam: Any

    @staticmethod
    def init(parameters: Any) -> TrainState:
        shapes = jax.eval_shape(_ADAM.init, parameters)
        return TrainState(parameters, jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes))

    def fit(self, loss: Callable[[Any, Array], Array], minibatches: Array, rate: Any) -> TrainState:
        """After a step on each minibatch of rows."""

        def update(state: TrainState, rows: Array) -> tuple[TrainState, None]:
            direction, adam = _ADAM.update(jax.grad(loss)(state.parameters, rows), state.adam)
            return TrainState(optax.tree.add_scale(state.parameters, -rate, direction), adam), None

        return jax.lax.scan(update, self, minibatches)[0]

    def rescaled(self, factor: Array, shift: Any) -> TrainState:
        return self._replace(parameters=self.parameters.rescaled(factor, shift))


class Normaliser(NamedTuple):
    """Of inputs, and of values as in PopArt (van Hasselt et al., 2016), so no setting depends on units."""

    inputs: Moments
    values: Moments

    @staticmethod
    def init(problem: SampledProblem) -> Normaliser:
        return Normaliser(Moments.unknown(problem.input_shape.shape[1:]), Moments.unknown())

    def including(self, features: Array, targets: Array) -> tuple[Normaliser, Array, Array]:
        """The new statistics, and the factor and shift that leave a critic's predictions as they were."""
        old, new = self.values, self.values.including(targets.ravel(), MEMORY)
        inputs = self.inputs.including(features.reshape(-1, features.shape[-1]).astype(float))
        return Normaliser(inputs, new), old.deviation / new.deviation, (old.mean - new.mean) / new.deviation

    def in_costs(self, outputs: Array) -> Array:
        return self.values.mean + self.values.deviation * outputs


def outputs_per_row(problem: SampledProblem) -> int:
    """1 where each action has a row of features, and else one for each action or part of one."""
    return problem.encoder.actions.outputs // problem.input_shape.shape[0]


def random_minibatches(key: Array, rows: int, count: int, size: int) -> Array:
    return (jax.random.bits(key, (count, min(size, rows))) % rows).astype(int)
