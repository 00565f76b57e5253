"""A local search on a known model: policy iteration, the exact gradient and a quasi-Newton step."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from envpg.core.compiling import compiled
from envpg.core.constraints import ROUNDING
from envpg.exact.known import Analysis, Guess, KnownProblem
from envpg.exact.mixing import best_mixture
from envpg.exact.theorem import Question, analyse
from envpg.search import quasi_newton
from envpg.search.lagrangian import Lagrangian
from envpg.search.quasi_newton import Descent

# A round of the augmented Lagrangian is cut after this many evaluations, and two more for each number.
ROUND = 15


class Standing(NamedTuple):
    """What is known of the best design so far."""

    cost: Any
    excess: Any
    gradient: Any  # in the design's own units, without the terms of constraints on the design

    @property
    def feasible(self) -> bool:
        return bool(np.isfinite(self.cost) and (self.excess <= ROUNDING).all())


class Search(NamedTuple):
    descent: Descent
    lagrangian: Lagrangian
    best: Standing
    guess: Guess
    age: Any  # the evaluations in this round
    troubled: Any  # whether `descent.trial` found a fault in the model, or stalled the sweeps
    factorised: Any  # whether sweeps have been given up

    @staticmethod
    def begin(
        unit: np.ndarray, first_step: float, lagrangian: Lagrangian, guess: Guess, factorised: Any
    ) -> "Search":
        best = Standing(np.array(np.inf), np.zeros_like(lagrangian.multipliers), np.zeros_like(unit))
        return Search(
            quasi_newton.begin(unit, first_step),
            lagrangian,
            best,
            guess,
            np.array(0),
            np.array(False),
            np.array(factorised),
        )


def best_policy(known: KnownProblem, unit: Array, lagrangian: Lagrangian, guess: Guess) -> Analysis:
    numbers = known.space.numbers(unit)
    if known.limits.expected:
        return best_mixture(known, numbers, lagrangian.first(known.limits.expected), guess)
    return analyse(known, Question(numbers, guess=guess))


@compiled
def descend(known: KnownProblem, search: Search, evaluations: Any, moves: Any) -> Search:
    """Go on until the search rests, meets trouble or has used its evaluations. `moves` marks what may."""

    def iterate(state: tuple[Search, Array]) -> tuple[Search, Array]:
        search, left = state
        return _evaluated(known, search, moves), left - 1

    def unfinished(state: tuple[Search, Array]) -> Array:
        search, left = state
        return ~search.descent.done & ~search.troubled & (left > 0)

    return jax.lax.while_loop(unfinished, iterate, (search, evaluations))[0]


def _evaluated(known: KnownProblem, search: Search, moves: Array) -> Search:
    space, limits, lagrangian, unit = known.space, known.limits, search.lagrangian, search.descent.trial
    analysis = best_policy(known, unit, lagrangian, search.guess)
    cost, gradient, excess = analysis.cost, analysis.gradient, jnp.zeros(0)
    if limits.size:
        of_design, pull_back = jax.vjp(
            lambda numbers: limits.design_excess(space.decode(numbers)), space.numbers(unit)
        )
        excess = jnp.concatenate([limits.expected_excess(analysis.totals), of_design])
        cost += lagrangian.penalty(excess)
        gradient += pull_back(lagrangian.prices(excess)[limits.expected :])[0]

    gradient = jnp.where(moves, gradient * space.scale, 0.0)
    descent, kept = quasi_newton.update(search.descent, cost, gradient, space.extent, _resolution(known))
    best = _either(kept, Standing(analysis.cost, excess, analysis.gradient), search.best)
    guess = _either(jnp.isfinite(analysis.cost), analysis.guess, search.guess)
    onward = search._replace(descent=descent, best=best, guess=guess, age=search.age + 1)
    if limits.size:
        onward = _with_rounds(onward)
    troubled = analysis.stalled | analysis.faulty
    return _either(troubled, search._replace(troubled=troubled), onward)


def _resolution(known: KnownProblem) -> Any:
    """The least share of the cost that is worth another evaluation."""
    return jnp.maximum(quasi_newton.SMALLEST_GAIN, 1e-3 * known.tolerance)


def _with_rounds(search: Search) -> Search:
    descent, lagrangian, best = search[:3]
    due = descent.done | (search.age >= ROUND + 2 * descent.point.size) | (lagrangian.size == 0)
    over = descent.done & lagrangian.is_over(best.excess) | ~jnp.isfinite(best.cost)
    size = jnp.maximum(abs(best.cost), abs(descent.gradient).max(initial=0))
    renewed = search._replace(
        descent=quasi_newton.again(descent),
        lagrangian=lagrangian.next_round(best.excess, size, descent.done),
        age=0 * search.age,
    )
    return _either(due & ~over, renewed, search)


def _either(condition: Array, chosen: Any, other: Any) -> Any:
    return jax.tree.map(partial(jnp.where, condition), chosen, other)
