"""The greedy policy of a trained actor."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from envpg.core.policy import Policy, TablePolicy, as_action
from envpg.core.space import Design
from envpg.errors import InputError
from envpg.learn.actions import Choices
from envpg.learn.agent import Agent
from envpg.learn.networks import Moments, Network
from envpg.learn.senses import Senses, View
from envpg.learn.world import World


class NetworkPolicy(Policy):
    actor: Network
    inputs: Moments
    senses: Senses
    design: Design

    def __call__(self, observation: Any, *, time: int | None = None, key: PRNGKeyArray | None = None) -> Any:
        horizon = self.senses.horizon
        if horizon is not None and (time is None or not 0 <= time < horizon):
            raise InputError(f"This policy needs the step's number, as time=0 to {horizon - 1}, got {time}")
        when: Any = np.float32(time or 0)
        return as_action(_act(self, self.senses.checked(observation), when))

    def act(self, observation: Any, time: Array | None) -> Array:
        features, valid = self.senses(View(observation, time), self.design)
        outputs = self.actor(self.inputs.standardise(features)).ravel()
        return self.senses.actions.decode(self.senses.actions.best(outputs, valid))


def greedy_policy(world: World, agent: Agent, unit: np.ndarray) -> Policy:
    """A table where views and actions are finite sets, and else the network itself."""
    policy = NetworkPolicy(
        agent.policy_network, agent.scales.inputs, world.senses, world.space.from_unit(unit)
    )
    if world.senses.count and isinstance(world.senses.actions, Choices):
        return TablePolicy(np.asarray(_tabulate(policy)))
    return policy


_act = eqx.filter_jit(NetworkPolicy.act)


@eqx.filter_jit
def _tabulate(policy: NetworkPolicy) -> Array:
    states = jnp.arange(policy.senses.count, dtype=jnp.int32)
    return jax.lax.map(lambda state: policy.act(state, None), states, batch_size=4096)
