"""The best policy under a penalty on expected costs, which may be randomised.

The cost and the expected totals are linear in the flows (how often each action is taken in each state),
and the penalty is convex. So the best flows are a mixture of a few deterministic policies. Each of
those is optimal at the multipliers of the mixture before it: the fully corrective Frank-Wolfe method.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from envpg.exact.chain import as_probabilities
from envpg.exact.known import Analysis, Guess, KnownProblem
from envpg.exact.theorem import Query, analyse
from envpg.search.lagrangian import Lagrangian
from envpg.search.quasi_newton import SMALLEST_GAIN

MAX_POLICIES = 200
MAX_SHIFTS = 2_000


class _Mixture(NamedTuple):
    """A row for each policy. A row without a policy costs infinity."""

    weights: Array
    costs: Array
    violations: Array
    flows: Array

    def lagrangian_costs(self, multipliers: Array) -> Array:
        return self.costs + self.violations @ multipliers

    @property
    def violation(self) -> Array:
        return self.weights @ self.violations


def best_mixture(known: KnownProblem, numbers: Array, lagrangian: Lagrangian, guess: Guess) -> Analysis:
    """Analyse the best policy, at its own multipliers. `lagrangian` covers the expected costs alone."""
    chain = known.chain(known.space.decode(numbers))

    def optimal(multipliers: Array, guess: Guess) -> Analysis:
        return analyse(known, Query(numbers, multipliers=multipliers, guess=guess), chain)

    def extend(state: tuple[_Mixture, Analysis, Array, Array]) -> tuple[_Mixture, Analysis, Array, Array]:
        mixture, last, count, _ = state
        multipliers = jnp.where(count == 0, lagrangian.multipliers, lagrangian.estimates(mixture.violation))
        found = optimal(multipliers, last.guess)
        violation = known.constraints.expected_violation(found.totals)
        before = mixture.lagrangian_costs(multipliers)
        least_gain = (
            SMALLEST_GAIN * (abs(found.cost) + abs(violation) @ multipliers) + found.error * chain.iterative
        )
        gains = found.cost + violation @ multipliers < before.min() - least_gain
        # It takes the place of the worst policy that is not in use, or else of the least used.
        slot = jnp.where(
            (mixture.weights == 0).any(),
            jnp.where(mixture.weights == 0, before, -jnp.inf).argmax(),
            mixture.weights.argmin(),
        )
        row = _Mixture(mixture.weights[slot] + (count == 0), found.cost, violation, found.flows)
        extended = jax.tree.map(
            lambda rows, new: rows.at[slot].set(jnp.where(gains, new, rows[slot])), mixture, row
        )
        mixture = _reweighted(extended, lagrangian)
        changed = (lagrangian.estimates(mixture.violation) != multipliers).any()
        return mixture, found, count + 1, gains & changed

    blank = jax.tree.map(
        lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), jax.eval_shape(optimal, lagrangian.multipliers, guess)
    )
    rows = known.constraints.expected + 3  # An optimum mixes one more policy than there are constraints.
    violations, flows = (jnp.zeros((rows, *each.shape)) for each in (blank.totals, blank.flows))
    empty = _Mixture(jnp.zeros(rows), jnp.full(rows, jnp.inf), violations, flows)
    first = empty, blank._replace(guess=guess), jnp.zeros((), int), jnp.array(True)
    mixture, last, _, unfinished = jax.lax.while_loop(
        lambda state: state[3] & (state[2] < MAX_POLICIES), extend, first
    )

    flows = jnp.tensordot(mixture.weights, mixture.flows, 1).clip(0)
    visits = flows.sum(axis=-1, keepdims=True)
    policy = jnp.where(
        visits > 0, flows / jnp.where(visits > 0, visits, 1.0), as_probabilities(last.policy, chain.valid)
    )
    query = Query(
        numbers, policy=policy, multipliers=lagrangian.estimates(mixture.violation), guess=last.guess
    )
    analysis = analyse(known, query, chain)
    cost = jnp.where(jnp.isfinite(last.cost) & ~unfinished, analysis.cost, jnp.inf)
    return analysis._replace(
        cost=cost, rough_cost=cost, guess=last.guess, stalled=analysis.stalled | last.stalled | unfinished
    )


def _reweighted(mixture: _Mixture, lagrangian: Lagrangian) -> _Mixture:
    """With the best weights, by shifting weight from the worst policy in use to the best."""

    def shift(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        weights, count, _ = state
        violation = weights @ mixture.violations
        costs = mixture.lagrangian_costs(lagrangian.estimates(violation))
        best = costs.argmin()
        worst = jnp.where(weights > 0, costs, -jnp.inf).argmax()
        change = mixture.violations[best] - mixture.violations[worst]
        most = weights[worst]
        # Along the shift, the derivative is linear between the points where a multiplier reaches zero.
        kinks = jnp.nan_to_num(-lagrangian.reaches(violation) / (lagrangian.stiffness * change))
        places = jnp.sort(jnp.append(kinks, jnp.array([0, most])).clip(0, most))
        multipliers = lagrangian.estimates(violation + places[:, None] * change)
        derivatives = mixture.costs[best] - mixture.costs[worst] + multipliers @ change
        after = (derivatives < 0).sum().clip(1, len(places) - 1)
        share = derivatives[after - 1] / (derivatives[after - 1] - derivatives[after])
        between = places[after - 1] + share * (places[after] - places[after - 1])
        amount = jnp.where(derivatives[-1] <= 0, most, jnp.where(derivatives[0] < 0, between, 0.0))
        useful = costs[worst] - costs[best] > SMALLEST_GAIN * abs(costs[best])
        amount = jnp.where(useful, amount, 0.0)
        unfinished = (amount > 1e-16) | useful & (amount == most)
        return weights.at[best].add(amount).at[worst].add(-amount), count + 1, unfinished

    first = mixture.weights, jnp.zeros((), int), jnp.array(True)
    weights, *_ = jax.lax.while_loop(lambda state: state[2] & (state[1] < MAX_SHIFTS), shift, first)
    return mixture._replace(weights=weights)
