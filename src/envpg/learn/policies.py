"""The greedy policy of a trained actor."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from envpg.core.policy import Policy, TablePolicy
from envpg.core.softness import greedy
from envpg.core.space import Design
from envpg.learn.networks import Moments, Network
from envpg.learn.world import Senses, World


class NetworkPolicy(Policy):
    actor: Network
    inputs: Moments
    senses: Senses
    design: Design

    def __call__(self, observation: Any, *, time: int | None = None, key: PRNGKeyArray | None = None) -> Any:
        return int(_act(self, self.senses.checked(observation)))

    def act(self, observation: Any) -> Array:
        features, valid = self.senses(observation, self.design)
        return greedy(self.actor(self.inputs.standardise(features)).ravel(), valid)


def greedy_policy(world: World, actor: Network, inputs: Moments, unit: np.ndarray) -> Policy:
    """A table where the observations are a finite set, and else the network itself."""
    policy = NetworkPolicy(actor, inputs, world.senses, world.space.from_unit(unit))
    return policy if world.senses.observations is None else TablePolicy(np.asarray(_tabulate(policy)))


@eqx.filter_jit
def _act(policy: NetworkPolicy, observation: Any) -> Array:
    return policy.act(observation)


@eqx.filter_jit
def _tabulate(policy: NetworkPolicy) -> Array:
    return jax.lax.map(policy.act, jnp.arange(policy.senses.observations, dtype=jnp.int32), batch_size=4096)
