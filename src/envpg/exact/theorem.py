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
from envpg.exact.policy_iteration import Softness, Valued, policy_iteration, terminating_actions
from envpg.exact.sweeps import ROUNDING, Goal


class Question(NamedTuple):
    """What to analyse: the optimal policy at a design, unless a `policy` is given."""

    numbers: Any
    softness: Softness = Softness()
    policy: Any = None
    multipliers: Any = None  # of the constraints' violations
    guess: Guess | None = None


def analyse(known: KnownProblem, question: Question, chain: Chain | None = None) -> Analysis:
    """`chain` is that of the question's design, for a caller who asks several questions there."""
    design = known.space.decode(question.numbers)
    chain = chain or known.chain(design)
    if known.rules.horizon:
        analysis = analyse_horizon(known, chain, *question[:4])
    else:
        chain = chain.surcharged(known.surcharge(known.inner, design, question.multipliers))
        question = question._replace(guess=jax.tree.map(jnp.asarray, question.guess or known.cold()))
        analysis = (_optimal if question.policy is None else _following)(known, chain, question)
    faults = jnp.maximum(known.model.faulty(design), 2 * (known.rules.average & chain.terminal.any()))

    def guarded(cost: Array) -> Array:
        return jnp.where(jnp.isfinite(cost) & (faults == 0), cost, jnp.inf)

    return analysis._replace(
        cost=guarded(analysis.cost), rough_cost=guarded(analysis.rough_cost), faulty=faults == 2
    )


def _optimal(known: KnownProblem, chain: Chain, question: Question) -> Analysis:
    softness = question.softness
    valid = known.model.valid(known.space.decode(question.numbers))
    assert question.guess is not None
    given, earlier = known.model.first_policy(), question.guess.actions - 1
    actions = greedy(chain.costs, chain.valid) if given is None else given[: chain.size].astype(jnp.int32)
    actions = jnp.where((earlier >= 0) & under(earlier, chain.valid), earlier, actions)
    ends, given_up = jnp.array(True), jnp.array(False)
    if known.rules.must_end:
        actions, ends, given_up = terminating_actions(chain, actions)
    first = actions if softness.temperature is None else as_probabilities(actions, valid)
    # Without a way out there is nothing to solve, and NaN stops the iteration at once.
    values = jnp.where(ends.all(), question.guess.values, jnp.nan)
    valued = policy_iteration(chain, first, values, softness, known.tolerance, known.rules.must_end)

    def with_entry_states(action_values: Array) -> Array:
        return softness.best_policy(action_values, valid).at[: chain.size].set(valued.policy)

    policy_chain = chain.following(valued.policy)
    analysis = _analysed(known, policy_chain, question, valued, with_entry_states)
    sound, visits = jnp.array(True), analysis.occupancy
    if known.rules.must_end:
        # A policy that is paid to circle gives a singular system, and visits of any sign and size.
        sound = (visits.max() < 1 / NEGLIGIBLE) & (visits.min() > -1e-6 * visits.max())
    if known.rules.average:
        sound, given_up = _has_one_class(policy_chain, visits)
    return _judged(analysis, sound, given_up)


def _following(known: KnownProblem, chain: Chain, question: Question) -> Analysis:
    """A given policy may circle in states that it never reaches."""
    assert question.guess is not None
    inner = question.policy[: chain.size]
    ends = jnp.ones(chain.size, bool)
    given_up = jnp.array(False)
    if known.rules.must_end:
        ends, given_up = chain.following(inner).reaching(chain.terminal)
    live = ends & ~chain.terminal
    valued = policy_iteration(
        chain, inner, question.guess.values, question.softness, known.tolerance, known.rules.must_end, live
    )
    policy_chain = chain.following(inner, live)
    analysis = _analysed(known, policy_chain, question, valued, lambda _: question.policy)
    sound = jnp.array(True)
    if known.rules.must_end:
        reached, cut_short = policy_chain.reached_from(analysis.occupancy[: chain.size] > NEGLIGIBLE)
        sound, given_up = ~(reached & ~ends).any(), given_up | cut_short
    if known.rules.average:
        sound, given_up = _has_one_class(policy_chain, analysis.occupancy)
    return _judged(analysis, sound, given_up)


def _analysed(
    known: KnownProblem,
    policy_chain: PolicyChain,
    question: Question,
    valued: Valued,
    choose: Callable[[Array], Array],
) -> Analysis:
    numbers, softness, _, multipliers, guess = question
    assert guess is not None
    chain, design = policy_chain.chain, known.space.decode(numbers)
    valid, gain = known.model.valid(design), chain.gain(valued.values)
    start, pull_back_start = jax.vjp(known.start, numbers)
    live = (~known.model.terminal(design)).at[: chain.size].set(policy_chain.live)
    has_entry_states = len(start) > chain.size

    future_values = jnp.zeros_like(start).at[: chain.size].set(valued.values)
    action_values, pull_back = jax.vjp(
        partial(known.generalised_q, multipliers=multipliers), numbers, future_values
    )
    policy, values, arrivals = valued.policy, valued.values, start
    if has_entry_states:
        policy = choose(action_values)
        values = (live * softness.paid(policy, action_values, valid) - gain).at[: chain.size].set(values)
        # Pulled back to the future values, a backup says where its states lead.
        arrivals += pull_back(
            (start * live).at[: chain.size].set(0)[:, None] * as_probabilities(policy, valid)
        )[1]

    # `share` is 1 - discount where values are relative. `steps` undoes that, except for an average.
    share = 1 - chain.anchor * chain.discount
    steps = 1.0 if known.rules.average else 1 / share
    goal = Goal(known.tolerance / chain.size, jnp.where(valued.settled, jnp.inf, 0))
    visits, stalled = policy_chain.occupancy(arrivals[: chain.size], guess.visits, goal)
    occupancy = steps * (share * start).at[: chain.size].set(visits)
    flows = (occupancy * live)[:, None] * as_probabilities(policy, valid)

    # Pulled back to the design, a backup gives Theorem 1's direct term for all parameters at once.
    direct, _ = pull_back(flows)
    (start_term,) = pull_back_start(steps * share * values)
    build_cost, build = known.space.value_and_grad(known.build_cost, numbers)
    totals, surcharge = known.totals(design, flows, multipliers)
    rough_cost = jnp.where(
        valued.settled, steps * (share * start @ values + gain) + build_cost - surcharge, jnp.inf
    )
    # Each visit to a state misses its residual, so adding those squares the error.
    cost = jnp.where(stalled, jnp.inf, rough_cost + steps * visits @ valued.residuals)

    weight = (
        occupancy @ live if known.rules.must_end else 1.0 if known.rules.average else 1 / (1 - chain.discount)
    )
    error = weight * (valued.span + ROUNDING * abs(values).max())
    level = -occupancy @ values if known.rules.average else steps * gain
    actions = valued.policy if valued.policy.ndim == 1 else valued.policy.argmax(axis=-1).astype(jnp.int32)
    return Analysis(
        cost=cost,
        rough_cost=rough_cost,
        error=error,
        totals=totals,
        policy=policy,
        values=values + level,
        action_values=action_values - gain + level,
        occupancy=occupancy,
        flows=flows,
        direct=direct,
        start=start_term,
        build=build,
        build_cost=build_cost,
        guess=Guess(actions + 1, valued.values, visits),
        stalled=valued.stalled | stalled,
        faulty=jnp.array(False),
    )


def _has_one_class(policy_chain: PolicyChain, visits: Array) -> tuple[Array, Array]:
    """Whether every state leads to the most visited one."""
    size = policy_chain.chain.size
    leads_there, given_up = policy_chain.reaching(jnp.arange(size) == visits[:size].argmax())
    return leads_there.all(), given_up


def _judged(analysis: Analysis, sound: Array, given_up: Array) -> Analysis:
    cost, rough_cost = (jnp.where(sound & ~given_up, cost, jnp.inf) for cost in analysis[:2])
    return analysis._replace(cost=cost, rough_cost=rough_cost, stalled=analysis.stalled | given_up)
