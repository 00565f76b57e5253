"""Policies as users receive them."""

from abc import abstractmethod
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from envpg.errors import InputError


class Policy(eqx.Module):
    @abstractmethod
    def __call__(self, observation: Any, *, time: int | None = None, key: PRNGKeyArray | None = None) -> Any:
        """The action to take. `time` counts steps from 0; it and `key` are ignored where not needed."""

    @abstractmethod
    def act(self, observation: Any, time: Array | None) -> Array:
        """The same action, unchecked, for use inside compiled code."""


class TablePolicy(Policy):
    """One action for each state."""

    actions: np.ndarray

    def __call__(self, observation: Any, *, time: int | None = None, key: PRNGKeyArray | None = None) -> Any:
        state = np.asarray(observation)
        if state.dtype.kind not in "iu" or ((state < 0) | (state >= len(self.actions))).any():
            raise InputError(f"A state is an integer from 0 to {len(self.actions) - 1}, got {observation!r}")
        return as_action(self.actions[state])

    def act(self, observation: Any, time: Array | None) -> Array:
        return jnp.asarray(self.actions)[jax.tree.leaves(observation)[0]]


def as_action(action: Any) -> Any:
    """An action as environments expect it: an int for a single choice, and else a NumPy array."""
    action = np.array(action)
    return int(action) if action.ndim == 0 and action.dtype.kind == "i" else action
