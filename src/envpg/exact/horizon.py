"""The theorem over a finite horizon: values backwards in time, then visits and the gradient forwards."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from envpg.exact.chain import Chain, as_probabilities
from envpg.exact.known import Analysis, KnownProblem
from envpg.exact.policy_iteration import Softness
from envpg.exact.sweeps import ROUNDING


def analyse_horizon(
    known: KnownProblem, chain: Chain, numbers: Array, softness: Softness, policy: Any, multipliers: Any
) -> Analysis:
    """Analyse the optimal policy, or one that is given for each time."""
    design, horizon, live = known.space.decode(numbers), known.rules.horizon, ~chain.terminal
    assert horizon is not None

    def backward(later: Array, given: Array | None) -> tuple[Array, Any]:
        action_values = chain.action_values(later)
        choice = softness.best_policy(action_values, chain.valid) if given is None else given
        values = live * softness.state_values(choice, action_values, chain.valid)
        return values, (choice, values, action_values, later)

    _, (policy, values, action_values, future_values) = jax.lax.scan(
        backward, jnp.zeros(chain.size), policy, length=horizon, reverse=True
    )

    def forward(state: tuple[Array, Array, Array], now: tuple[Array, Array]) -> tuple[tuple, tuple]:
        (visits, direct, all_flows), (choice, later) = state, now
        flows = (visits * live)[:, None] * as_probabilities(choice, chain.valid)
        _, pull_back = jax.vjp(partial(known.generalised_q, multipliers=multipliers), numbers, later)
        gradient, arrivals = pull_back(flows)
        return (arrivals, direct + gradient, all_flows + flows), (visits, flows)

    start, pull_back_start = jax.vjp(known.start, numbers)
    first = start, jnp.zeros_like(numbers), jnp.zeros(chain.valid.shape)
    (_, direct, all_flows), (occupancy, flows) = jax.lax.scan(forward, first, (policy, future_values))
    build_cost, build = known.space.value_and_grad(known.build_cost, numbers)
    totals, constraint_cost = known.totals(design, all_flows, multipliers)
    cost = start @ values[0] + build_cost - constraint_cost
    return Analysis(
        cost=cost,
        rough_cost=cost,
        error=horizon * ROUNDING * abs(values).max(),
        totals=totals,
        policy=policy,
        values=values,
        action_values=action_values,
        occupancy=occupancy,
        flows=flows,
        direct=direct,
        start=pull_back_start(values[0])[0],
        build=build,
        build_cost=build_cost,
        guess=jax.tree.map(jnp.asarray, known.cold()),
        stalled=jnp.array(False),
        faulty=jnp.array(False),
    )
