"""The networks, and the running statistics that free them from units."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

# Standardised inputs are cut off here, so that one rare state cannot upset a network.
INPUT_LIMIT = 5.0


class Moments(NamedTuple):
    """A running mean and variance."""

    mean: Array
    variance: Array
    batches: Array

    @staticmethod
    def unknown(shape: tuple[int, ...] = ()) -> "Moments":
        return Moments(*(np.zeros(size, np.float32) for size in (shape, shape, ())))  # type: ignore[arg-type]

    @property
    def deviation(self) -> Array:
        # The floor keeps rounding in a constant from being blown up into a signal.
        deviation = jnp.maximum(jnp.sqrt(self.variance), 1e-4 * abs(self.mean))
        return jnp.where(deviation > 0, deviation, 1.0)

    def including(self, rows: Array, memory: float = np.inf) -> "Moments":
        """These moments with one more batch, among at most `memory` that count."""
        rate = 1 / jnp.minimum(self.batches + 1, memory)
        shift = rows.mean(axis=0) - self.mean
        variance = (1 - rate) * (self.variance + rate * shift**2) + rate * rows.var(axis=0)
        return Moments(self.mean + rate * shift, variance, self.batches + 1)

    def standardise(self, inputs: Array) -> Array:
        if jnp.issubdtype(inputs.dtype, jnp.integer):
            return inputs
        return ((inputs - self.mean) / self.deviation).clip(-INPUT_LIMIT, INPUT_LIMIT)


class Network(NamedTuple):
    """Two hidden layers. An integer input is an index, and stands for its one-hot vector."""

    weights: tuple[Array, ...]
    biases: tuple[Array, ...]

    @staticmethod
    def random(inputs: int, width: int, outputs: int, one_hot: bool, rng: np.random.Generator) -> "Network":
        """A network whose outputs are all zero. NumPy builds it, since JAX would compile first."""
        first = rng.normal(0, 1 if one_hot else inputs**-0.5, (inputs, width))
        weights = first, rng.normal(0, (2 / width) ** 0.5, (width, width)), np.zeros((width, outputs))
        biases = rng.normal(0, 0.5, width), np.zeros(width), np.zeros(outputs)
        return jax.tree.map(lambda array: array.astype(np.float32), Network(weights, biases))  # type: ignore[arg-type]

    def __call__(self, inputs: Array) -> Array:
        rows = inputs.reshape(-1, inputs.shape[-1])
        is_index = jnp.issubdtype(rows.dtype, jnp.integer)
        hidden = jnp.asarray(self.weights[0])[rows[:, 0]] if is_index else rows @ self.weights[0]
        for weight, bias in zip(self.weights[1:], self.biases, strict=False):
            hidden = jax.nn.silu(hidden + bias) @ weight
        return (hidden + self.biases[-1]).reshape(*inputs.shape[:-1], -1)

    def rescaled(self, factor: Array, shift: Array) -> "Network":
        """The network whose outputs are `factor * self + shift`."""
        *weights, weight = self.weights
        *biases, bias = self.biases
        return Network((*weights, factor * weight), (*biases, factor * bias + shift))

    def leading(self, outputs: int) -> "Network":
        """The network with only its first outputs."""
        *weights, weight = self.weights
        *biases, bias = self.biases
        return Network((*weights, weight[:, :outputs]), (*biases, bias[:outputs]))
