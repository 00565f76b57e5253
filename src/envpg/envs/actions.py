"""Action spaces, and the distributions that an actor puts on them.

An actor works with raw actions: choices counted from 0, and numbers whose range is -1 to 1.
Methods take any leading axes. Raw actions have one more axis, with an entry for each part.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jaxtyping import Array

from envpg.core.external import UNBOUNDED, check_action_space
from envpg.core.sampling import quantile
from envpg.core.softness import gibbs, greedy, log_gibbs
from envpg.core.space import library_of, special_of

# A Gaussian's mean is penalised, at this weight, once it lies a standard deviation past this raw value.
MEAN_PENALTY, MEAN_LIMIT = 0.1, 1.2


class Distribution(NamedTuple):
    """An actor's distribution over raw actions: its outputs are negative logits, or means."""

    outputs: Array
    valid: Array
    log_std: Array


@dataclass(frozen=True)
class DiscreteActions:
    """Discrete and MultiDiscrete. The actor's outputs are negative logits."""

    shape: tuple[int, ...]
    sizes: tuple[int, ...]
    starts: tuple[int, ...]

    @property
    def outputs(self) -> int:
        return sum(self.sizes)

    def decode(self, raw: Array) -> Array:
        return (raw + np.array(self.starts, np.int32)).reshape(raw.shape[:-1] + self.shape)

    def encode(self, actions: Any) -> Any:
        return actions.reshape(len(actions), -1) - np.array(self.starts, np.int32)

    def saturate(self, actions: Any) -> Any:
        return actions

    def allows(self, actions: Any, valid: Any) -> Any:
        """For each of a batch of actions, whether it is in the space and valid."""
        raw, sizes = self.encode(actions), np.array(self.sizes)
        places = raw.clip(0, sizes - 1) + sizes.cumsum() - sizes
        is_valid = library_of(raw, valid).take_along_axis(valid, places, axis=1)
        return (is_valid & (raw >= 0) & (raw < sizes)).all(axis=1)

    def any_valid(self, valid: Array) -> Array:
        return jnp.stack([mask.any(axis=-1) for mask, _ in self._parts(valid, valid)]).all(axis=0)

    def best(self, outputs: Array, valid: Array) -> Array:
        return jnp.stack([greedy(*part) for part in self._parts(outputs, valid)], axis=-1)

    def sample(self, distribution: Distribution, draws: Array) -> Array:
        probabilities = [gibbs(*part, 1.0) for part in self._parts(distribution.outputs, distribution.valid)]
        return jnp.stack(
            [jax.vmap(quantile)(draws[:, i], part) for i, part in enumerate(probabilities)], axis=-1
        )

    def log_prob(self, distribution: Distribution, raw: Array) -> Array:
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
class BoxActions:
    """Box. The actor's outputs are the means of a Gaussian. A side without bounds has scale 1."""

    shape: tuple[int, ...]
    low: tuple[float, ...]
    high: tuple[float, ...]

    @property
    def outputs(self) -> int:
        return len(self.low)

    def decode(self, raw: Array) -> Array:
        centre, scale = self._affine
        return self.saturate((centre + scale * raw).reshape(raw.shape[:-1] + self.shape))

    def encode(self, actions: Any) -> Any:
        centre, scale = self._affine
        return (actions.reshape(len(actions), -1) - centre) / np.where(scale > 0, scale, 1)

    def saturate(self, actions: Any) -> Any:
        return actions.clip(*self._limits)

    def allows(self, actions: Any, valid: Any) -> Any:
        return (actions == self.saturate(actions)).reshape(len(actions), -1).all(axis=1)

    def any_valid(self, valid: Array) -> Array:
        return valid.any(axis=-1)

    def best(self, outputs: Array, valid: Array) -> Array:
        return outputs

    def sample(self, distribution: Distribution, draws: Array) -> Array:
        means, _, log_std = distribution
        return means + library_of(log_std).exp(log_std) * special_of(draws).ndtri(draws.clip(1e-6, 1 - 1e-6))

    def log_prob(self, distribution: Distribution, raw: Array) -> Array:
        means, _, log_std = distribution
        return -(((raw - means) * jnp.exp(-log_std)) ** 2 / 2 + log_std).sum(axis=-1)

    def penalty(self, distribution: Distribution, temperature: Array) -> Array:
        """Far past a bound every sample is clipped alike, and nothing would ever bring the mean back."""
        limit = MEAN_LIMIT + jax.lax.stop_gradient(jnp.exp(distribution.log_std))
        return (
            MEAN_PENALTY
            * (self._bounded * jax.nn.relu(abs(distribution.outputs) - limit) ** 2).sum(axis=-1).mean()
        )

    @cached_property
    def _limits(self) -> np.ndarray:
        return np.reshape([self.low, self.high], (2, *self.shape))

    @cached_property
    def _affine(self) -> tuple[np.ndarray, np.ndarray]:
        low, high = np.array(self.low), np.array(self.high)
        lower, upper = np.where(self._bounded, [low, high], np.clip(0, low, high) + np.array([[-1], [1]]))
        return (lower + upper) / 2, (upper - lower) / 2

    @property
    def _bounded(self) -> np.ndarray:
        return np.abs([self.low, self.high]).max(axis=0) < UNBOUNDED


Actions = DiscreteActions | BoxActions


def actions_of(space: Any) -> Actions:
    def flat(array: Any) -> tuple:
        return tuple(np.ravel(array).tolist())

    if space is None:  # With no decisions, there is one way to go on.
        return DiscreteActions((), (1,), (0,))
    check_action_space(space)
    if isinstance(space, spaces.Discrete):
        return DiscreteActions((), flat(space.n), flat(space.start))
    if isinstance(space, spaces.MultiDiscrete):
        return DiscreteActions(space.shape, flat(space.nvec), flat(space.start))
    return BoxActions(space.shape, flat(space.low), flat(space.high))


def blank_action(actions: Actions) -> np.ndarray:
    return np.zeros(actions.shape, np.int32 if isinstance(actions, DiscreteActions) else np.float32)


def action_dim(actions: Actions) -> int:
    return math.prod(actions.shape)
