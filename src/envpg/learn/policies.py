"""The policy that a trained actor gives the user."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from envpg.core.compiling import compiled_float32, compiled_partial
from envpg.core.external import MASK, OBSERVATION, flat_mask
from envpg.core.policy import Key, Policy, TablePolicy, as_action, checked_time, table_policy, uniform_draws
from envpg.core.softness import gibbs
from envpg.core.space import Design
from envpg.envs.actions import DiscreteActions, Distribution, action_dim
from envpg.envs.encoder import Observation, ObservationEncoder
from envpg.envs.problem import SampledProblem
from envpg.errors import InputError
from envpg.learn.networks import Moments, Network

NEGLIGIBLE_PROBABILITY = 1e-6


class NetworkPolicy(Policy):
    actor: Network
    inputs: Moments
    encoder: ObservationEncoder
    design: Design  # for the simulator's own features and mask
    randomised: bool = False  # if so, the actor's outputs are negative logits
    known_masks: np.ndarray | None = None  # [state, action], of a separate mask that follows from the state

    def __call__(
        self, observation: Any, *, time: int | None = None, key: Key | None = None, mask: Any = None
    ) -> Any:
        """`mask` is for an environment that gives one beside its observation, as in `info`."""
        if self.encoder.separate_mask:
            observation = {MASK: self._mask(observation, mask), OBSERVATION: observation}
        elif mask is not None and not any(leaf.mask for leaf in self.encoder.leaves):
            raise InputError("This policy was learned without an action mask, so it takes none")
        horizon = self.encoder.horizon
        when: Any = np.float32(0 if horizon is None else checked_time(time, horizon))
        draws = uniform_draws(key, (action_dim(self.encoder.actions),)) if self.randomised else None
        return as_action(self._act(self.encoder.checked(observation), when, draws))

    def _mask(self, observation: Any, given: Any) -> np.ndarray:
        if given is not None:
            if not (mask := flat_mask(given)).any():
                raise InputError(f"The mask must allow some action, got {given!r}")
            return mask
        if self.known_masks is not None:
            encoder = self.encoder.without_separate_mask()
            if (
                mask := self.known_masks[encoder.checked(observation)[0] - encoder.leaves[0].starts[0]]
            ).any():
                return mask
        raise InputError(
            f"This policy must be told which actions are valid at {observation!r}: "
            'give it mask=info["action_mask"], or mask=env.action_masks()'
        )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_act"}

    @cached_property
    def _act(self) -> Callable[..., Array]:
        """Handing the weights to JAX takes far longer than using them, so that is done once."""
        return compiled_partial(NetworkPolicy.act, self)

    def act(self, observation: Any, time: Array | None, draws: Any = None) -> Array:
        actions = self.encoder.actions
        outputs, valid = self.outputs(observation, time)
        if self.randomised:
            return actions.decode(
                actions.sample(Distribution(outputs[None], valid[None], draws), draws[None])[0]
            )
        return actions.decode(actions.best(outputs, valid))

    def outputs(self, observation: Any, time: Array | None) -> tuple[Array, Array]:
        features, valid = self.encoder.one(Observation(observation, time), self.design)
        return self.actor(self.inputs.standardise(features)).ravel(), valid


def returned_policy(
    problem: SampledProblem, actor: Network, inputs: Moments, unit: np.ndarray, constrained: bool
) -> Policy:
    """Greedy, unless a bound on an expected cost binds a choice. A table, where observations are few."""
    is_discrete = isinstance(problem.encoder.actions, DiscreteActions)
    policy = NetworkPolicy(
        actor, inputs, problem.encoder, problem.space.from_unit(unit), constrained and is_discrete
    )
    return tabulated(policy) if problem.encoder.count and is_discrete else policy


def tabulated(policy: NetworkPolicy) -> Policy:
    """The same policy as a table over its one Discrete observation, and the time if it sees that."""
    actions, (leaf, *others) = policy.encoder.actions, policy.encoder.leaves
    if others or len(leaf.sizes) != 1 or not isinstance(actions, DiscreteActions):
        raise InputError("This policy was learned for other observations or actions")
    if not policy.randomised:
        return TablePolicy(np.asarray(_tabulate(policy)), timed=policy.encoder.horizon is not None)
    if (actions.shape, actions.starts) != ((), (0,)):
        return policy
    probabilities = np.asarray(_tabulate(policy), float)
    return table_policy(
        probabilities / probabilities.sum(axis=-1, keepdims=True).clip(1e-300), NEGLIGIBLE_PROBABILITY
    )


@compiled_float32
def _tabulate(policy: NetworkPolicy) -> Array:
    def table(time: Array | None) -> Array:
        def row(state: Array) -> Array:
            return gibbs(*policy.outputs(state, time), 1.0) if policy.randomised else policy.act(state, time)

        return jax.lax.map(
            row, jnp.arange(policy.encoder.leaves[0].sizes[0], dtype=jnp.int32), batch_size=4096
        )

    horizon = policy.encoder.horizon
    return table(None) if horizon is None else jax.lax.map(table, jnp.arange(horizon, dtype=float))
