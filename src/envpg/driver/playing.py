"""A user's policy, as compiled code can play it on a simulator."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from envpg.core.external import OBSERVATION
from envpg.core.policy import Key, Policy, Table, with_time
from envpg.core.snapshot import pure
from envpg.driver.python_policy import on_host
from envpg.errors import InputError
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
        snapshot = pure(
            "The policy", eqx.Partial(_called, policy, takes_time), *world.example_view()[: 1 + takes_time]
        )
        if sum(leaf.size for leaf in jax.tree.leaves(snapshot.results)) != blank.size:
            raise InputError(
                f"The policy must return an action of shape {blank.shape}, got {snapshot.results}"
            )
        yield _FunctionPolicy(snapshot, takes_time, blank), None
        return
    with on_host(policy, world.senses, world.engine.source.simulator.traits.observation) as (
        function,
        memory,
    ):
        if memory and world.average:
            raise InputError(
                "The policy has memory, but AverageCost plays several runs at once: use FiniteHorizon"
            )
        yield _FunctionPolicy(function, takes_time, blank), 1 if memory else None


def _called(policy: Callable[..., Any], takes_time: bool, *view: Any) -> Any:
    return ((takes_time and with_time(policy)) or policy)(*view)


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
