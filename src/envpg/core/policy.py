"""Policies as users receive them."""

from abc import abstractmethod
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from envpg.errors import InputError


class Policy(eqx.Module):
    @abstractmethod
    def __call__(self, observation: Any, *, time: int | None = None, key: PRNGKeyArray | None = None) -> Any:
        """The action to take. `time` and `key` are ignored by a policy that does not need them."""

    @abstractmethod
    def act(self, observation: Any) -> Array:
        """The same action, unchecked, for use inside compiled code."""


class TablePolicy(Policy):
    """One action for each state."""

    actions: np.ndarray

    def __call__(self, observation: Any, *, time: int | None = None, key: PRNGKeyArray | None = None) -> Any:
        state = np.asarray(observation)
        if state.dtype.kind not in "iu" or ((state < 0) | (state >= len(self.actions))).any():
            raise InputError(f"A state is an integer from 0 to {len(self.actions) - 1}, got {observation!r}")
        return int(self.actions[state]) if state.ndim == 0 else self.actions[state]

    def act(self, observation: Any) -> Array:
        return jnp.asarray(self.actions)[observation]
