"""Policy iteration, hard or soft."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from envpg.core.softness import gibbs, greedy, state_values, surprise
from envpg.exact.chain import NEGLIGIBLE, Chain

MAX_ITERATIONS = 1_000
# Gains below this share of the values are rounding.
TOLERANCE = 1e-12


class Softness(NamedTuple):
    """The regulariser: KL to the uniform policy or, as in the paper, negative entropy. None is hard."""

    temperature: Any = None
    against_uniform: bool = True

    def penalties(self, policy: Array, valid: Array) -> Array:
        if self.temperature is None:
            return jnp.zeros_like(policy)
        return self.temperature * surprise(policy, valid, self.against_uniform)

    def best_policy(self, action_values: Array, valid: Array) -> Array:
        if self.temperature is None:
            return jax.nn.one_hot(greedy(action_values, valid), valid.shape[-1])
        return gibbs(action_values, valid, self.temperature)


class _Iterate(NamedTuple):
    policy: Array
    values: Array
    improved: Array
    iterations: Array


def policy_values(chain: Chain, policy: Array, softness: Softness) -> Array:
    return chain.totals(policy, state_values(policy, chain.costs + softness.penalties(policy, chain.valid)))


def policy_iteration(chain: Chain, first_actions: Array, softness: Softness) -> tuple[Array, Array]:
    """The optimal policy and its values, which are NaN if there is none. Terminal rows are zero.

    Without a discount `first_actions` must terminate. A state then changes its choice only for a strict
    gain, so no later policy can settle into a free cycle and report a cost below any real ending.
    """

    def improve(iterate: _Iterate) -> _Iterate:
        values = policy_values(chain, iterate.policy, softness)
        action_values = chain.action_values(values)
        best = softness.best_policy(action_values, chain.valid) * ~chain.terminal[:, None]
        gain = values - state_values(best, action_values + softness.penalties(best, chain.valid))
        gains = gain > TOLERANCE * (abs(values) + abs(values).mean())
        # A soft policy has no ties to protect, and its last small step doubles the correct digits.
        switch = gains[:, None] if softness.temperature is None else True
        return _Iterate(jnp.where(switch, best, iterate.policy), values, gains.any(), iterate.iterations + 1)

    policy = jax.nn.one_hot(first_actions, chain.valid.shape[1]) * ~chain.terminal[:, None]
    last = jax.lax.while_loop(
        lambda iterate: iterate.improved & (iterate.iterations < MAX_ITERATIONS),
        improve,
        _Iterate(policy, jnp.zeros(chain.size), jnp.array(True), jnp.zeros((), int)),
    )
    return last.policy, jnp.where(last.improved, jnp.nan, last.values)


def terminating_actions(chain: Chain) -> tuple[Array, Array]:
    """Actions that lead to a terminal state, found backwards from those, and the states that have one."""

    def extend(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        actions, ends, _ = state
        chances = jnp.where(chain.valid, chain.expected(ends.astype(float)), 0.0)
        joins = ~ends & (chances.max(axis=-1) > NEGLIGIBLE)
        return jnp.where(joins, greedy(-chances, chain.valid), actions), ends | joins, joins.any()

    first = greedy(chain.costs, chain.valid), chain.terminal, jnp.array(True)
    actions, ends, _ = jax.lax.while_loop(lambda state: state[2], extend, first)
    return actions, ends
