"""Policies as users receive them."""

import inspect
import itertools
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from envpg.core.sampling import quantile
from envpg.errors import InputError
from envpg.limits import is_whole

Key = PRNGKeyArray | np.random.Generator


class Policy(eqx.Module):
    """What a solution acts with. A subclass need only define `act`."""

    def __call__(self, observation: Any, *, time: int | None = None, key: Key | None = None) -> Any:
        """The action to take.

        Args:
            observation: As the simulator gives it, or a model's state.
            time: The step's number from 0, which a policy for a `FiniteHorizon` needs.
            key: A NumPy `Generator` or a fresh JAX key, which a randomised policy needs.
        """
        return as_action(self.act(observation, time))

    def episode(self, key: Key | None = None) -> Callable[..., Any]:
        """A function from observation to action for one episode, which counts time and keeps memory.

        Args:
            key: A NumPy `Generator` or a JAX key for a randomised policy. By default it is unseeded.

        Example:
            >>> act = envpg.TablePolicy(np.array([[0, 0], [1, 1]]), timed=True).episode()
            >>> act(0), act(0)
            (0, 1)
        """
        seed = np.asarray(jax.random.bits(key, (2,))) if isinstance(key, jax.Array) else key
        times, rng = itertools.count(), np.random.default_rng(seed)
        return lambda observation, **mask: self(observation, time=next(times), key=rng, **mask)

    @abstractmethod
    def act(self, observation: Any, time: Any, draws: Any = None) -> Array:
        """The action, unchecked, for compiled code. `draws` holds a uniform number for each part of it."""


class TablePolicy(Policy):
    """One action for each state or, if `timed`, for each time and state."""

    actions: np.ndarray
    timed: bool = False

    @property
    def table(self) -> np.ndarray:
        return self.actions

    def __call__(self, observation: Any, *, time: int | None = None, key: Key | None = None) -> Any:
        return as_action(_looked_up(self, observation, time))

    def act(self, observation: Any, time: Array | None, draws: Any = None) -> Array:
        return _row(self, observation, time)


class RandomTablePolicy(Policy):
    """The probability of each action in each state or, with a further first axis, at each time and state."""

    probabilities: np.ndarray

    @property
    def table(self) -> np.ndarray:
        return self.probabilities

    @property
    def timed(self) -> bool:
        return self.probabilities.ndim == 3

    def __call__(self, observation: Any, *, time: int | None = None, key: Key | None = None) -> Any:
        totals = _looked_up(self, observation, time).cumsum(axis=-1)
        shares = 1 - uniform_draws(key, totals.shape[:-1])
        return as_action((totals < shares[..., None] * totals[..., -1:]).sum(axis=-1))

    def act(self, observation: Any, time: Array | None, draws: Any = None) -> Array:
        return quantile(draws[0], _row(self, observation, time))


Table = TablePolicy | RandomTablePolicy


def table_policy(probabilities: np.ndarray, negligible: float = 0.0) -> Table:
    """The policy with these probabilities. It needs no key if all but one action are negligible."""
    if (probabilities.sum(axis=-1) - probabilities.max(axis=-1) <= negligible).all():
        return TablePolicy(probabilities.argmax(axis=-1), timed=probabilities.ndim == 3)
    nowhere = ~probabilities.any(axis=-1, keepdims=True)  # In terminal states.
    return RandomTablePolicy(probabilities + nowhere * (np.arange(probabilities.shape[-1]) == 0))


def with_time(function: Callable[..., Any]) -> Callable[..., Any] | None:
    """A user's policy as a function of the observation and the time, if it takes the time at all.

    Any other argument with a default is more likely a constant, as in `lambda state, gain=gain: ...`.
    """
    others = list(inspect.signature(function).parameters.values())[1:]
    for each in (each for each in others if each.name != "mask"):
        if each.name == "time" and each.kind is not each.POSITIONAL_ONLY:
            return lambda observation, time, **mask: function(observation, time=time, **mask)
        if each.default is each.empty and each.kind <= each.POSITIONAL_OR_KEYWORD:
            return function
    return None


def checked_time(time: Any, horizon: int) -> int:
    if not (is_whole(time, 0) and time < horizon):
        raise InputError(f"This policy needs the step's number, as time=0 to {horizon - 1}, got {time}")
    return int(time)


def uniform_draws(key: Key | None, shape: tuple[int, ...]) -> np.ndarray:
    if isinstance(key, np.random.Generator):
        return np.asarray(key.random(shape))
    if not isinstance(key, jax.Array):
        raise InputError(
            "A constraint makes this policy randomised: give it key=, a NumPy Generator or a fresh JAX key"
        )
    return np.asarray(jax.random.uniform(key, shape), float)


def as_action(action: Any) -> Any:
    """An action as environments expect it: an int for a single choice, and else a NumPy array."""
    action = np.array(action)
    return int(action) if action.ndim == 0 and action.dtype.kind == "i" else action


def _looked_up(policy: Table, observation: Any, time: int | None) -> np.ndarray:
    table = policy.table[checked_time(time, len(policy.table))] if policy.timed else policy.table
    state = np.asarray(observation)
    if state.dtype.kind not in "iu" or ((state < 0) | (state >= len(table))).any():
        raise InputError(f"A state is an integer from 0 to {len(table) - 1}, got {observation!r}")
    return table[state]


def _row(policy: Table, observation: Any, time: Any) -> Array:
    state = jax.tree.leaves(observation)[0]
    return jnp.asarray(policy.table)[(jnp.asarray(time, int), state) if policy.timed else state]
