"""A policy in plain Python, beside an environment."""

import copy
import inspect
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from types import FunctionType
from typing import Any

import cloudpickle
import jax
import numpy as np
from gymnasium.spaces import Box, Space
from jaxtyping import Array

from envpg.core.external import MASK, OBSERVATION
from envpg.core.policy import with_time
from envpg.core.python_state import global_generators_kept, plain_values, variables
from envpg.errors import InputError, users_line
from envpg.learn.actions import blank_action
from envpg.learn.senses import Senses, nested

# Memory is looked for on so many observations. Unbounded ones take sizes between these powers of ten.
TRIED, POWERS = 60, (-2, 4)


@contextmanager
def on_host(
    policy: Callable[..., Any], senses: Senses, space: Space
) -> Iterator[tuple[Callable[..., Any], bool]]:
    """The policy as compiled code can call it, and whether it has memory."""
    blank = blank_action(senses.actions)
    in_python = _stand_in(threading.get_ident(), blank.shape, blank.dtype)
    in_python.function, in_python.error = _as_environment_gives(policy, senses, space), None
    try:
        yield in_python, _has_memory(policy, senses, space)
    except InputError:
        if error := in_python.error:
            raise InputError(f"The policy raised {error!r}{users_line(error)}") from error
        raise


def _as_environment_gives(policy: Callable[..., Any], senses: Senses, space: Space) -> Callable[..., Any]:
    """The policy gets the environment's own observation, and a separate mask if it asks for `mask`."""
    function = (senses.horizon and with_time(policy)) or policy
    if not (senses.separate_mask or any(leaf.centres for leaf in senses.leaves)):
        return function
    takes_mask = "mask" in inspect.signature(policy).parameters
    dtypes = [array.dtype for array in jax.tree.leaves(nested(space))]

    def call(observation: Any, *time: int) -> Any:
        values, structure = jax.tree.flatten(observation)
        for number, leaf in enumerate(senses.leaves):
            if leaf.centres:  # An environment may give more digits than its space declares.
                exact = values[number] + leaf.centre
                values[number] = (
                    declared if ((declared := exact.astype(dtypes[number])) == exact).all() else exact
                )
        observation = jax.tree.unflatten(structure, values)
        if not senses.separate_mask:
            return function(observation, *time)
        mask = {"mask": observation[MASK].astype(np.int8)} if takes_mask else {}
        return function(observation[OBSERVATION], *time, **mask)

    return call


def _has_memory(policy: Any, senses: Senses, space: Space) -> bool:
    """Whether earlier calls change its actions, as a PID's do. Episodes side by side would mix those up.

    Copies are tried, so that the user's own is left as it was.
    """
    if isinstance(policy, FunctionType):  # One that can be imported would be pickled by its name.
        keyword_defaults = policy.__kwdefaults__
        policy = FunctionType(
            policy.__code__, policy.__globals__, None, policy.__defaults__, policy.__closure__
        )
        policy.__kwdefaults__ = keyword_defaults
    observations = _observations(space)
    time = [0] * bool(senses.horizon and with_time(policy))

    def played(order: np.ndarray) -> tuple[dict[int, str], bool]:
        trial, actions, changes = cloudpickle.loads(packed), {}, False
        function, before = (
            _as_environment_gives(trial, senses, space),
            plain_values(variables(trial), depth=2),
        )
        for number in order:
            with suppress(Exception):  # No episode may give this observation.
                actions[number] = repr(np.asarray(function(observations[number], *time)).tolist())
            changes = changes or plain_values(variables(trial), depth=2) != before
        return actions, changes

    with global_generators_kept(), suppress(Exception):  # It may not be copyable.
        packed = cloudpickle.dumps(policy)
        actions, changes = played(np.arange(TRIED))
        rng = np.random.default_rng(0)
        return changes and any(actions != played(rng.permutation(TRIED))[0] for _ in range(3))
    return False


def _observations(space: Space) -> list[Any]:
    arrays, structure = jax.tree.flatten(nested(copy.deepcopy(space)))
    rng = np.random.default_rng(0)

    def sample(array: Any) -> Any:
        array.seed(int(rng.integers(2**31)))
        if not isinstance(array, Box) or array.is_bounded():
            return array.sample()
        return (array.sample() * 10 ** rng.uniform(*POWERS)).clip(array.low, array.high)

    return [jax.tree.unflatten(structure, map(sample, arrays)) for _ in range(TRIED)]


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
