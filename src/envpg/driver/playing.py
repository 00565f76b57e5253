"""A user's policy, as compiled code can play it on a simulator."""

import inspect
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from envpg.core.policy import Key, Policy, Table
from envpg.core.snapshot import pure
from envpg.errors import InputError, users_line
from envpg.learn.actions import blank_action
from envpg.learn.host_engine import HostEngine
from envpg.learn.policies import NetworkPolicy
from envpg.learn.senses import Senses
from envpg.learn.world import World


@contextmanager
def playable(policy: Any, world: World) -> Iterator[Policy]:
    if isinstance(policy, Policy):
        _check_fit(policy, world.senses)
        yield policy
        return
    blank = blank_action(world.senses.actions)
    takes_time = world.senses.horizon is not None and _required_arguments(policy) > 1
    if not isinstance(world.engine, HostEngine):
        snapshot = pure("The policy", policy, *world.example_view()[: 1 + takes_time])
        if sum(leaf.size for leaf in jax.tree.leaves(snapshot.results)) != blank.size:
            raise InputError(
                f"The policy must return an action of shape {blank.shape}, got {snapshot.results}"
            )
        yield _FunctionPolicy(snapshot, takes_time, blank)
        return
    in_python = _stand_in(threading.get_ident(), blank.shape, blank.dtype)
    in_python.function, in_python.error = policy, None
    try:
        yield _FunctionPolicy(in_python, takes_time, blank)
    except InputError:
        if error := in_python.error:
            raise InputError(f"The policy raised {error!r}{users_line(error)}") from error
        raise


def _required_arguments(function: Callable[..., Any]) -> int:
    parameters = inspect.signature(function).parameters
    return sum(each.default is each.empty or name == "time" for name, each in parameters.items())


def _check_fit(policy: Policy, senses: Senses) -> None:
    if isinstance(policy, Table):
        rows, shape = (senses.horizon,) * policy.timed + senses.leaves[0].sizes, policy.table.shape
        if len(senses.leaves) > 1 or rows != shape[: 1 + policy.timed]:
            raise InputError(
                f"A table of shape {shape} needs a Discrete observation_space with a row for each"
            )
    if isinstance(policy, NetworkPolicy) and not policy.senses.fits(senses):
        raise InputError("This policy was learned for other observations, actions or another horizon")


class _FunctionPolicy(Policy):
    function: Callable[..., Any]
    takes_time: bool
    blank: np.ndarray

    def __call__(self, observation: Any, *, time: int | None = None, key: Key | None = None) -> Any:
        return self.act(observation, None if time is None else jnp.float32(time))

    def act(self, observation: Any, time: Array | None, draws: Any = None) -> Array:
        action = self.function(*(observation, time)[: 1 + self.takes_time])
        return jnp.asarray(action, self.blank.dtype).reshape(self.blank.shape)


class _InPython:
    """Beside an environment, a policy is any Python, and gets what the environment would give it."""

    function: Callable[..., Any]
    error: Exception | None

    def __init__(self, blank: np.ndarray) -> None:
        self.blank = blank

    def __call__(self, observation: Any, *time: Array) -> Array:
        view = observation, *(step.astype(int) for step in time)
        return jax.pure_callback(self._in_each_lane, self.blank, view, vmap_method="broadcast_all")

    def _in_each_lane(self, views: tuple) -> np.ndarray:
        leaves, structure = jax.tree.flatten(views)
        columns = (np.array(leaf) if leaf.ndim > 1 else leaf.tolist() for leaf in leaves)
        return np.array(
            [self._action(jax.tree.unflatten(structure, row)) for row in zip(*columns, strict=True)]
        )

    def _action(self, view: tuple) -> np.ndarray:
        try:
            return np.asarray(self.function(*view), self.blank.dtype).reshape(self.blank.shape)
        except Exception as error:
            # It counts only if the lane's episode is running, which refuses this action.
            self.error = error
            return np.full_like(
                self.blank, np.nan if self.blank.dtype.kind == "f" else np.iinfo(np.int32).min
            )


@cache
def _stand_in(thread: int, shape: tuple[int, ...], dtype: np.dtype) -> _InPython:
    """A thread's policies take turns in one, so that a new policy needs no new program."""
    return _InPython(np.zeros(shape, dtype))
