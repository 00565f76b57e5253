"""A user's policy, as compiled code can play it on a simulator."""

import copy
import inspect
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from types import FunctionType
from typing import Any

import cloudpickle
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Space
from jaxtyping import Array

from envpg.core.external import MASK, OBSERVATION
from envpg.core.policy import Key, Policy, Table, with_time
from envpg.core.python_state import global_generators_kept, plain_values, variables
from envpg.core.snapshot import pure
from envpg.errors import InputError, users_line
from envpg.learn.actions import blank_action
from envpg.learn.host_engine import HostEngine
from envpg.learn.policies import NetworkPolicy
from envpg.learn.senses import Senses
from envpg.learn.world import World


@contextmanager
def playable(policy: Any, world: World) -> Iterator[tuple[Policy, int | None]]:
    """With the number of episodes that it can play side by side, if that is limited."""
    if isinstance(policy, Policy):
        yield _fitted(policy, world.senses), None
        return
    blank = blank_action(world.senses.actions)
    takes_time = bool(world.senses.horizon and with_time(policy))
    if not isinstance(world.engine, HostEngine):
        function = eqx.Partial(_called, policy, takes_time)
        snapshot = pure("The policy", function, *world.example_view()[: 1 + takes_time])
        if sum(leaf.size for leaf in jax.tree.leaves(snapshot.results)) != blank.size:
            raise InputError(
                f"The policy must return an action of shape {blank.shape}, got {snapshot.results}"
            )
        yield _FunctionPolicy(snapshot, takes_time, blank), None
        return
    in_python = _stand_in(threading.get_ident(), blank.shape, blank.dtype)
    in_python.function, in_python.error = _as_environment_gives(policy, world.senses), None
    has_memory = _has_memory(policy, world.senses, world.engine.source.simulator.traits.observation)
    if has_memory and world.average:
        raise InputError("The policy keeps values between calls, but AverageCost plays several runs at once")
    try:
        yield _FunctionPolicy(in_python, takes_time, blank), 1 if has_memory else None
    except InputError:
        if error := in_python.error:
            raise InputError(f"The policy raised {error!r}{users_line(error)}") from error
        raise


def _called(policy: Callable[..., Any], takes_time: bool, *view: Any) -> Any:
    return ((takes_time and with_time(policy)) or policy)(*view)


def _has_memory(policy: Any, senses: Senses, space: Space) -> bool:
    """Whether a call changes what it keeps, as a PID's does. Episodes side by side would mix that up."""
    if isinstance(policy, FunctionType):  # One that can be imported would be pickled by its name.
        policy = FunctionType(
            policy.__code__, policy.__globals__, None, policy.__defaults__, policy.__closure__
        )
    space = copy.deepcopy(space)
    space.seed(0)
    with suppress(Exception):  # It may not be copyable, or no episode may give this observation.
        trial = cloudpickle.loads(cloudpickle.dumps(policy))
        before = plain_values(variables(trial), depth=2)
        with global_generators_kept():
            _as_environment_gives(trial, senses)(
                space.sample(), *[0] * bool(senses.horizon and with_time(trial))
            )
        return plain_values(variables(trial), depth=2) != before
    return False


def _as_environment_gives(policy: Callable[..., Any], senses: Senses) -> Callable[..., Any]:
    """The policy gets the environment's own observation, and a separate mask if it asks for `mask`."""
    function = (senses.horizon and with_time(policy)) or policy
    if not (senses.separate_mask or any(leaf.centres for leaf in senses.leaves)):
        return function
    takes_mask = "mask" in inspect.signature(policy).parameters

    def call(observation: Any, *time: int) -> Any:
        values, structure = jax.tree.flatten(observation)
        pairs = zip(senses.leaves, values, strict=True)
        values = [value + leaf.centre if leaf.centres else value for leaf, value in pairs]
        observation = jax.tree.unflatten(structure, values)
        if not senses.separate_mask:
            return function(observation, *time)
        mask = {"mask": observation[MASK].astype(np.int8)} if takes_mask else {}
        return function(observation[OBSERVATION], *time, **mask)

    return call


def _fitted(policy: Policy, senses: Senses) -> Policy:
    """A policy may have been learned without this simulator's separate mask, or about other centres."""
    learned = policy.senses if isinstance(policy, NetworkPolicy) else None
    drops_mask = senses.separate_mask and not (learned and learned.separate_mask)
    senses = senses.without_separate_mask() if drops_mask else senses
    _check_fit(policy, senses)
    own_centres = [leaf.centre for leaf in learned.leaves] if learned else [0.0] * len(senses.leaves)
    shifts = [leaf.centre - own for leaf, own in zip(senses.leaves, own_centres, strict=True)]
    if not (drops_mask or any(map(np.any, shifts))):
        return policy
    return _Translated(policy, drops_mask, [shift if np.any(shift) else 0 for shift in shifts])


def _check_fit(policy: Policy, senses: Senses) -> None:
    if isinstance(policy, Table):
        rows, shape = (senses.horizon,) * policy.timed + senses.leaves[0].sizes, policy.table.shape
        if len(senses.leaves) > 1 or rows != shape[: 1 + policy.timed]:
            raise InputError(
                f"A table of shape {shape} needs a Discrete observation_space with a row for each"
            )
    if isinstance(policy, NetworkPolicy) and not policy.senses.fits(senses):
        raise InputError("This policy was learned for other observations, actions or another horizon")


class _Translated(Policy):
    policy: Policy
    drops_mask: bool
    shifts: list[Any]

    def __call__(self, observation: Any, *, time: int | None = None, key: Key | None = None) -> Any:
        return self.policy(observation, time=time, key=key)

    def act(self, observation: Any, time: Array | None, draws: Any = None) -> Array:
        values, structure = jax.tree.flatten(observation[OBSERVATION] if self.drops_mask else observation)
        return self.policy.act(jax.tree.unflatten(structure, map(jnp.add, values, self.shifts)), time, draws)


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
