"""The Environment Parameter Gradient Theorem for a known model, as compiled code."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from envpg.core.softness import greedy
from envpg.exact.chain import NEGLIGIBLE, Chain, PolicyChain, as_probabilities, under
from envpg.exact.horizon import analyse_horizon
from envpg.exact.known import Analysis, Guess, KnownProblem
from envpg.exact.policy_iteration import PolicyValues, Softness, policy_iteration, terminating_actions
from envpg.exact.sweeps import ROUNDING, Stopping


class Query(NamedTuple):
    """What to analyse: the optimal policy at a design, unless a `policy` is given."""

    numbers: Any
    softness: Softness = Softness()
    policy: Any = None
    multipliers: Any = None  # of the constraints' violations
    guess: Guess | None = None


def analyse(known: KnownProblem, query: Query, chain: Chain | None = None) -> Analysis:
    """`chain` is that of the query's design, for a caller with several queries there."""
    design = known.space.decode(query.numbers)
    chain = chain or known.chain(design)
    chain = chain.with_added_costs(known.constraint_costs(known.inner, design, query.multipliers))
    if known.rules.horizon:
        analysis = analyse_horizon(known, chain, *query[:4])
    else:
        query = query._replace(guess=jax.tree.map(jnp.asarray, query.guess or known.cold()))
        if known.is_controlled and query.policy is None:
            # Unlike an optimal policy, a controller need not terminate from states that it never reaches.
            only = known.model.valid(design)
            query = query._replace(policy=query.softness.best_policy(0.0 * only, only))
        analysis = (_optimal if query.policy is None else _following)(known, chain, query)
    forbidden_ending = (not known.rules.objective.may_terminate) & chain.terminal.any()
    faults = jnp.maximum(known.model.faulty(design), 2 * forbidden_ending)
    cost, rough_cost = (jnp.where(jnp.isfinite(x) & (faults == 0), x, jnp.inf) for x in analysis[:2])
    return analysis._replace(cost=cost, rough_cost=rough_cost, faulty=faults == 2)


def _optimal(known: KnownProblem, chain: Chain, query: Query) -> Analysis:
    softness, must_terminate = query.softness, known.rules.objective.must_terminate
    valid = known.model.valid(known.space.decode(query.numbers))
    assert query.guess is not None
    given, earlier = known.model.first_policy(), query.guess.actions - 1
    actions = greedy(chain.costs, chain.valid) if given is None else given[: chain.size].astype(jnp.int32)
    actions = jnp.where((earlier >= 0) & under(earlier, chain.valid), earlier, actions)
    ends, given_up = jnp.array(True), jnp.array(False)
    if must_terminate:
        actions, ends, given_up = terminating_actions(chain, actions)
    first = actions if softness.temperature is None else as_probabilities(actions, valid)
    # If some state cannot terminate there is nothing to solve, and NaN stops the iteration at once.
    values = jnp.where(ends.all(), query.guess.values, jnp.nan)
    evaluated = policy_iteration(chain, first, values, softness, known.tolerance, must_terminate)

    def with_entry_states(action_values: Array) -> Array:
        return softness.best_policy(action_values, valid).at[: chain.size].set(evaluated.policy)

    policy_chain = chain.following(evaluated.policy)
    analysis = _analysed(known, policy_chain, query, evaluated, with_entry_states)
    sound, visits = jnp.array(True), analysis.occupancy
    if must_terminate:
        # A cycle of negative cost gives a singular system, and visits of any sign and size.
        sound = (visits.max() < 1 / NEGLIGIBLE) & (visits.min() > -1e-6 * visits.max())
    return _validated(known, policy_chain, analysis, sound, given_up)


def _following(known: KnownProblem, chain: Chain, query: Query) -> Analysis:
    """A given policy may cycle in states that it never reaches."""
    assert query.guess is not None
    inner, must_terminate = query.policy[: chain.size], known.rules.objective.must_terminate
    ends, given_up = jnp.ones(chain.size, bool), jnp.array(False)
    if must_terminate:
        ends, given_up = chain.following(inner).reaching(chain.terminal)
    live = ends & ~chain.terminal
    evaluated = policy_iteration(
        chain, inner, query.guess.values, query.softness, known.tolerance, must_terminate, live
    )
    policy_chain = chain.following(inner, live)
    analysis = _analysed(known, policy_chain, query, evaluated, lambda _: query.policy)
    sound = jnp.array(True)
    if must_terminate:
        reached, cut_short = policy_chain.reached_from(analysis.occupancy[: chain.size] > NEGLIGIBLE)
        sound, given_up = ~(reached & ~ends).any(), given_up | cut_short
    return _validated(known, policy_chain, analysis, sound, given_up)


def _analysed(
    known: KnownProblem,
    policy_chain: PolicyChain,
    query: Query,
    evaluated: PolicyValues,
    choose: Callable[[Array], Array],
) -> Analysis:
    numbers, softness, _, multipliers, guess = query
    assert guess is not None
    chain, design = policy_chain.chain, known.space.decode(numbers)
    valid, gain = known.model.valid(design), chain.gain(evaluated.values)
    start, pull_back_start = jax.vjp(known.start, numbers)
    live = (~known.model.terminal(design)).at[: chain.size].set(policy_chain.live)
    has_entry_states = len(start) > chain.size

    future_values = jnp.zeros_like(start).at[: chain.size].set(evaluated.values)
    action_values, pull_back = jax.vjp(
        partial(known.generalised_q, multipliers=multipliers), numbers, future_values
    )
    policy, values, arrivals = evaluated.policy, evaluated.values, start
    if has_entry_states:
        policy = choose(action_values)
        backed_up = live * softness.state_values(policy, action_values, valid) - gain
        values = backed_up.at[: chain.size].set(values)
        # The VJP of a backup in the future values is the distribution of successors.
        arrivals += pull_back(
            (start * live).at[: chain.size].set(0)[:, None] * as_probabilities(policy, valid)
        )[1]

    # `share` is 1 - discount where values are relative, and the visits then sum to 1.
    share = 1 - chain.anchor * chain.discount
    steps = known.rules.steps(share)
    stop = Stopping(known.tolerance / chain.size, jnp.where(evaluated.settled, jnp.inf, 0))
    visits, stalled = policy_chain.occupancy(arrivals[: chain.size], guess.visits, stop)
    occupancy = steps * (share * start).at[: chain.size].set(visits)
    flows = (occupancy * live)[:, None] * as_probabilities(policy, valid)

    # The VJP of a backup in the design is Theorem 1's direct term, for all parameters at once.
    direct, _ = pull_back(flows)
    (start_term,) = pull_back_start(steps * share * values)
    build_cost, build = known.space.value_and_grad(known.build_cost, numbers)
    totals, constraint_cost = known.totals(design, flows, multipliers)
    rough_cost = jnp.where(
        evaluated.settled, steps * (share * start @ values + gain) + build_cost - constraint_cost, jnp.inf
    )
    # Adding the residuals, weighted by the visits, leaves only a second-order error.
    cost = jnp.where(stalled, jnp.inf, rough_cost + steps * visits @ evaluated.residuals)

    must_terminate = known.rules.objective.must_terminate
    weight = occupancy @ live if must_terminate else known.rules.steps(1 - chain.discount)
    error = weight * (evaluated.span + ROUNDING * abs(values).max())
    offset = known.rules.offset(steps * gain, occupancy, values)
    inner = evaluated.policy
    actions = inner if inner.ndim == 1 else inner.argmax(axis=-1).astype(jnp.int32)
    return Analysis(
        cost=cost,
        rough_cost=rough_cost,
        error=error,
        totals=totals,
        policy=policy,
        values=values + offset,
        action_values=action_values - gain + offset,
        occupancy=occupancy,
        flows=flows,
        direct=direct,
        start=start_term,
        build=build,
        build_cost=build_cost,
        guess=Guess(actions + 1, evaluated.values, visits),
        stalled=evaluated.stalled | stalled,
        faulty=jnp.array(False),
    )


def _validated(
    known: KnownProblem, policy_chain: PolicyChain, analysis: Analysis, sound: Array, given_up: Array
) -> Analysis:
    """With an infinite cost unless the policy is `sound`, and has one recurrent class if it needs to."""
    if known.rules.needs_one_class:
        size = policy_chain.chain.size
        most_visited = jnp.arange(size) == analysis.occupancy[:size].argmax()
        leads_there, given_up = policy_chain.reaching(most_visited)
        sound = leads_there.all()
    cost, rough_cost = (jnp.where(sound & ~given_up, cost, jnp.inf) for cost in analysis[:2])
    return analysis._replace(cost=cost, rough_cost=rough_cost, stalled=analysis.stalled | given_up)
