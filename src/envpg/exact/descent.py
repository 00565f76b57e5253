"""A local search on a known model: policy iteration, the exact gradient and a quasi-Newton step."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from envpg.core.compiling import compiled
from envpg.core.constraints import ALLOWED_VIOLATION
from envpg.exact.known import Analysis, Assessment, Guess, KnownProblem
from envpg.exact.mixing import best_mixture
from envpg.exact.theorem import Query, analyse
from envpg.search import quasi_newton
from envpg.search.lagrangian import Lagrangian
from envpg.search.quasi_newton import Descent, tree_where

# A round of the augmented Lagrangian is cut after this many evaluations, and two more for each number.
ROUND_EVALUATIONS = 15
# A search goes on while its predicted decrease exceeds this share of the error allowed in values.
RESOLUTION = 1e-3


class Incumbent(NamedTuple):
    """The best design so far."""

    cost: Any
    violation: Any
    gradient: Any  # in the design's own units, without the terms of constraints on the design
    running_cost: Any  # Tolerances are shares of this, so that no constant in the build cost widens them.

    @property
    def feasible(self) -> bool:
        return bool(np.isfinite(self.cost) and (self.violation <= ALLOWED_VIOLATION).all())


class Search(NamedTuple):
    descent: Descent
    lagrangian: Lagrangian
    best: Incumbent
    guess: Guess
    age: Any  # the evaluations in this round
    needs_diagnosis: Any  # whether `descent.trial` found a fault in the model, or stalled the sweeps
    factorised: Any  # whether sweeps have been given up

    @staticmethod
    def begin(
        unit: np.ndarray, first_step: float, lagrangian: Lagrangian, guess: Guess, factorised: Any
    ) -> Search:
        unknown, no = np.array(np.inf), np.array(False)
        best = Incumbent(unknown, np.zeros_like(lagrangian.multipliers), np.zeros_like(unit), unknown)
        descent = quasi_newton.begin(unit, first_step)
        return Search(descent, lagrangian, best, guess, np.array(0), no, np.array(factorised))


@compiled
def descend(known: KnownProblem, search: Search, evaluations: Any, free: Any) -> tuple[Search, Assessment]:
    """Iterate until convergence, a fault, a stall or the last evaluation. `free` marks what may change.

    Also assesses the last design that was evaluated, so that the answer needs no program of its own.
    """

    def iterate(state: tuple[Search, Assessment, Array]) -> tuple[Search, Assessment, Array]:
        search, _, left = state
        analysis = _best_policy(known, search)
        return _advanced(known, search, analysis, free), Assessment.of(analysis), left - 1

    def unfinished(state: tuple[Search, Assessment, Array]) -> Array:
        search, _, left = state
        return ~search.descent.done & ~search.needs_diagnosis & (left > 0)

    return jax.lax.while_loop(unfinished, iterate, (search, _blank_assessment(known), evaluations))[:2]


def _blank_assessment(known: KnownProblem) -> Assessment:
    states, actions = known.shape(known.model)
    rows = (known.rules.horizon, states) if known.rules.horizon else (states,)
    policy = jnp.zeros((*rows, actions)) if known.constraints.expected else jnp.zeros(rows, jnp.int32)
    return Assessment(0.0, 0.0, jnp.zeros(known.constraints.expected), jnp.zeros(known.space.size), policy)


def _best_policy(known: KnownProblem, search: Search) -> Analysis:
    numbers = known.space.numbers(search.descent.trial)
    if known.constraints.expected:
        return best_mixture(known, numbers, search.lagrangian.first(known.constraints.expected), search.guess)
    return analyse(known, Query(numbers, guess=search.guess))


def _advanced(known: KnownProblem, search: Search, analysis: Analysis, free: Array) -> Search:
    space, constraints = known.space, known.constraints
    lagrangian, unit = search.lagrangian, search.descent.trial
    cost, gradient, violation = analysis.cost, analysis.gradient, jnp.zeros(0)
    if constraints.size:
        of_design, pull_back = jax.vjp(partial(constraints.design_violation, space), space.numbers(unit))
        violation = jnp.concatenate([constraints.expected_violation(analysis.totals), of_design])
        cost += lagrangian.penalty(violation)
        gradient += pull_back(lagrangian.estimates(violation)[constraints.expected :])[0]

    gradient = jnp.where(free, gradient * space.scale, 0.0)
    running_cost = analysis.cost - analysis.build_cost
    size = jnp.nan_to_num(jnp.fmin(abs(running_cost), abs(search.best.running_cost)))
    descent, kept = quasi_newton.update(
        search.descent, cost, gradient, space.extent, RESOLUTION * known.tolerance * size
    )
    best = tree_where(kept, Incumbent(analysis.cost, violation, analysis.gradient, running_cost), search.best)
    guess = tree_where(jnp.isfinite(analysis.cost), analysis.guess, search.guess)
    advanced = search._replace(descent=descent, best=best, guess=guess, age=search.age + 1)
    if constraints.size:
        advanced = _with_multiplier_update(advanced, free * space.scale)
    needs_diagnosis = analysis.stalled | analysis.faulty
    return tree_where(needs_diagnosis, search._replace(needs_diagnosis=needs_diagnosis), advanced)


def _with_multiplier_update(search: Search, scale: Array) -> Search:
    descent, lagrangian, best = search[:3]
    due = descent.done | (search.age >= ROUND_EVALUATIONS + 2 * descent.point.size) | (lagrangian.size == 0)
    over = descent.done & lagrangian.is_over(best.violation) | ~jnp.isfinite(best.cost)
    size = jnp.maximum(abs(best.running_cost), abs(descent.gradient).max(initial=0))
    renewed = search._replace(
        descent=quasi_newton.restart(descent),
        lagrangian=lagrangian.next_round(best.violation, size, descent.done),
        age=0 * search.age,
    )
    size = jnp.maximum(
        abs(best.running_cost), abs(jnp.where(scale > 0, best.gradient * scale, 0)).max(initial=0)
    )
    afresh = renewed._replace(
        descent=renewed.descent._replace(curvature=jax.tree.map(jnp.zeros_like, descent.curvature)),
        lagrangian=Lagrangian.begin(best.violation.size).next_round(best.violation, size, descent.done),
    )
    begins_again = due & lagrangian.is_too_stiff(best.violation, size)
    return tree_where(begins_again, afresh, tree_where(due & ~over, renewed, search))
