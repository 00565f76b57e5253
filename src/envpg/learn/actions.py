"""Action spaces, and the distributions that an actor puts on them.

An actor works with raw actions: choices counted from 0, and numbers whose range is -1 to 1.
Methods take any leading axes. Raw actions have one more axis, with an entry for each part.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jaxtyping import Array

from envpg.core.external import UNBOUNDED, check_action_space
from envpg.core.sampling import quantile
from envpg.core.softness import gibbs, greedy, log_gibbs


class Distribution(NamedTuple):
    """An actor's distribution over raw actions."""

    outputs: Array
    valid: Array
    log_spread: Array


@dataclass(frozen=True)
class Choices:
    """Discrete and MultiDiscrete. The actor's outputs are preferences: the lower, the likelier."""

    shape: tuple[int, ...]
    sizes: tuple[int, ...]
    starts: tuple[int, ...]

    @property
    def outputs(self) -> int:
        return sum(self.sizes)

    def decode(self, raw: Array) -> Array:
        return (raw + np.array(self.starts, np.int32)).reshape(raw.shape[:-1] + self.shape)

    def allows(self, action: Array, valid: Array) -> Array:
        """Whether one decoded action is in the space and valid."""
        choices = action.ravel() - np.array(self.starts)
        parts = self._parts(valid, valid)
        allowed = [(mask & (jnp.arange(mask.size) == choices[i])).any() for i, (mask, _) in enumerate(parts)]
        return jnp.array(allowed).all()

    def any_valid(self, valid: Array) -> Array:
        return jnp.stack([mask.any(axis=-1) for mask, _ in self._parts(valid, valid)]).all(axis=0)

    def best(self, outputs: Array, valid: Array) -> Array:
        return jnp.stack([greedy(*part) for part in self._parts(outputs, valid)], axis=-1)

    def sample(self, distribution: Distribution, draws: Array) -> Array:
        probabilities = [gibbs(*part, 1.0) for part in self._parts(distribution.outputs, distribution.valid)]
        return jnp.stack(
            [jax.vmap(quantile)(draws[:, i], part) for i, part in enumerate(probabilities)], axis=-1
        )

    def log_chance(self, distribution: Distribution, raw: Array) -> Array:
        logs = [log_gibbs(*part, 1.0) for part in self._parts(distribution.outputs, distribution.valid)]
        chosen = [jnp.take_along_axis(part, raw[..., i, None], -1) for i, part in enumerate(logs)]
        return jnp.concatenate(chosen, axis=-1).sum(axis=-1)

    def penalty(self, distribution: Distribution, temperature: Array) -> Array:
        """Negative entropy, so that no choice is given up early."""
        parts = self._parts(distribution.outputs, distribution.valid)
        return temperature * sum((gibbs(*part, 1.0) * log_gibbs(*part, 1.0)).sum(-1).mean() for part in parts)

    def _parts(self, outputs: Array, valid: Array) -> list[tuple[Array, Array]]:
        cuts = np.cumsum(self.sizes)[:-1]
        return list(zip(jnp.split(outputs, cuts, -1), jnp.split(valid, cuts, -1), strict=True))


@dataclass(frozen=True)
class Ranges:
    """Box. The actor's outputs are the means of a Gaussian. A side without bounds has scale 1."""

    shape: tuple[int, ...]
    low: tuple[float, ...]
    high: tuple[float, ...]

    @property
    def outputs(self) -> int:
        return len(self.low)

    def decode(self, raw: Array) -> Array:
        low, high = np.array(self.low), np.array(self.high)
        lower, upper = np.where(self._bounded, [low, high], np.clip(0, low, high) + np.array([[-1], [1]]))
        action = (lower + upper) / 2 + (upper - lower) / 2 * raw
        return action.clip(low, high).reshape(raw.shape[:-1] + self.shape)

    def allows(self, action: Array, valid: Array) -> Array:
        return ((action.ravel() >= np.array(self.low)) & (action.ravel() <= np.array(self.high))).all()

    def any_valid(self, valid: Array) -> Array:
        return valid.any(axis=-1)

    def best(self, outputs: Array, valid: Array) -> Array:
        return outputs

    def sample(self, distribution: Distribution, draws: Array) -> Array:
        means, _, log_spread = distribution
        return means + jnp.exp(log_spread) * jax.scipy.special.ndtri(draws.clip(1e-6, 1 - 1e-6))

    def log_chance(self, distribution: Distribution, raw: Array) -> Array:
        means, _, log_spread = distribution
        return -(((raw - means) * jnp.exp(-log_spread)) ** 2 / 2 + log_spread).sum(axis=-1)

    def penalty(self, distribution: Distribution, temperature: Array) -> Array:
        """Far past a bound every sample is clipped alike, and nothing would ever bring the mean back."""
        reach = 1.2 + jax.lax.stop_gradient(jnp.exp(distribution.log_spread))
        return 0.1 * (self._bounded * jax.nn.relu(abs(distribution.outputs) - reach) ** 2).sum(axis=-1).mean()

    @property
    def _bounded(self) -> np.ndarray:
        return np.abs([self.low, self.high]).max(axis=0) < UNBOUNDED


Actions = Choices | Ranges


def actions_of(space: Any) -> Actions:
    def flat(array: Any) -> tuple:
        return tuple(np.ravel(array).tolist())

    check_action_space(space)
    if isinstance(space, spaces.Discrete):
        return Choices((), flat(space.n), flat(space.start))
    if isinstance(space, spaces.MultiDiscrete):
        return Choices(space.shape, flat(space.nvec), flat(space.start))
    return Ranges(space.shape, flat(space.low), flat(space.high))


def blank_action(actions: Actions) -> np.ndarray:
    return np.zeros(actions.shape, np.int32 if isinstance(actions, Choices) else np.float32)


def parts(actions: Actions) -> int:
    return math.prod(actions.shape)
