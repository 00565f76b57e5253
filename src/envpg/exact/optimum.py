"""The best policy at one design of a known model, and its gradient. Answers are float64, in NumPy."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from envpg.core.compiling import compiled
from envpg.core.parameters import Floats, describe
from envpg.core.policy import TablePolicy
from envpg.core.problem import Problem
from envpg.core.space import Design
from envpg.errors import InputError, SolveError
from envpg.exact.chain import as_probabilities
from envpg.exact.diagnosis import checked_answer
from envpg.exact.known import TOLERANCE, KnownProblem
from envpg.exact.method import Exact, ExactSearch
from envpg.exact.policy_iteration import Regulariser, Softness
from envpg.exact.theorem import Query, analyse

MULTIPLIER_EVALUATIONS = 400  # a generous cap for the multipliers to converge at one design


@dataclass(frozen=True, eq=False)
class Optimum:
    """The optimal policy at one design. Under `FiniteHorizon` each array has a first axis of time."""

    cost: float
    error_bound: float  # on the cost and, when discounted, on every value
    values: Floats  # [state]; under `AverageCost`, the differential values
    _choices: np.ndarray = field(repr=False)
    _more: Callable[[], tuple] = field(repr=False)

    @property
    def greedy(self) -> TablePolicy:
        """The likeliest action in each state."""
        actions = self._choices if self._choices.dtype.kind == "i" else self._choices.argmax(axis=-1)
        return TablePolicy(actions.astype(int), timed=actions.ndim == 2)

    @property
    def policy(self) -> Floats:
        """Probabilities [state, action]; zero at terminal states."""
        return self._rest[0]

    @property
    def occupancy(self) -> Floats:
        """[state]: the discounted number of visits or, under `AverageCost`, the share of the time."""
        return self._rest[1]

    @cached_property
    def _rest(self) -> tuple:
        # On a large model the occupancy takes as long again, so it waits until it is asked for.
        with jax.enable_x64(True):
            return tuple(map(np.array, self._more()[1:]))


def value_and_grad(
    problem: Problem, numbers: Floats, temperature: float, regulariser: Regulariser, tolerance: float
) -> tuple[float, float, Floats]:
    """The cost, its error bound and the gradient."""
    with jax.enable_x64(True):
        known, query = _best(problem, numbers, temperature, regulariser, tolerance)
        answer = checked_answer(_cost_and_gradient, known, query)
    return float(answer[0]), float(answer[1]), answer[2:]


def optimal_policy(
    problem: Problem,
    design: Design,
    *,
    temperature: float = 0.0,
    regulariser: Regulariser = "kl",
    tolerance: float = TOLERANCE,
) -> Optimum:
    """Find the optimal policy of a model at one design.

    Args:
        problem: A problem whose dynamics are a model.
        design: A value for each parameter, by name.
        temperature: The weight of the regulariser. Above 0 the policy is soft.
        regulariser: "kl" for the KL divergence from the uniform policy, or the paper's "entropy".
        tolerance: On a large model, the error allowed, as a share of the cost.

    Returns:
        An `Optimum`, with `cost`, `error_bound`, `values`, `greedy`, `policy` and `occupancy`.

    Example:
        >>> def tables(design):  # One state, whose actions cost z and 1.
        ...     costs = jnp.array([[design["z"], 1.0]])
        ...     return envpg.Tables(np.zeros((1, 2, 1), int), np.ones((1, 2, 1)), costs)
        >>> model = envpg.TabularModel(tables)
        >>> problem = envpg.Problem({"z": envpg.Real(0, 4)}, model, envpg.Discounted(0.5))
        >>> optimum = envpg.optimal_policy(problem, {"z": 3.0})
        >>> optimum.greedy(0), round(optimum.cost, 9)
        (1, 2.0)
    """
    if problem.controller is not None:
        raise InputError('With a controller there is no policy to optimise: solve with method="exact"')
    with jax.enable_x64(True):
        known, query = _best(problem, problem.checked(design), temperature, regulariser, tolerance)
        cost, error, values, choices = checked_answer(_optimum, known, query)
    visits = partial(checked_answer, _visits, known, query._replace(policy=choices))
    return Optimum(float(cost), float(error), np.array(values), choices, visits)


def _best(
    problem: Problem, numbers: Floats, temperature: float, regulariser: Regulariser, tolerance: float
) -> tuple[KnownProblem, Query]:
    """The query whose answer is the best policy among those that meet the bounds on expected costs."""
    softness = Softness.of(temperature, regulariser)
    if not (constraints := problem.expected_constraints):
        return KnownProblem.of(problem, tolerance), Query(numbers, softness)
    if temperature:
        raise InputError("A temperature cannot be combined with a constraint on an expected cost")
    method = ExactSearch(Exact(tolerance=tolerance), replace(problem, constraints=constraints))
    candidate = method.run(
        method.start(problem.space.to_unit(numbers), 0), MULTIPLIER_EVALUATIONS, 0, held=True
    )
    policy, _ = method.answer(candidate)
    if not candidate.feasible:
        worst = list(constraints)[candidate.state.best.violation.argmax()]
        raise SolveError(
            f"At {describe(problem.space.layout.design(numbers))}, no policy meets the constraint {worst!r}"
        )
    table = policy.table.astype(np.int32 if isinstance(policy, TablePolicy) else float)
    given = None if method.known.is_controlled else table
    return method.known, Query(numbers, policy=given, multipliers=candidate.multipliers)


@compiled
def _cost_and_gradient(known: KnownProblem, query: Query) -> Array:
    analysis = analyse(known, query)
    # One array, since on a small model fetching a result takes as long as computing it.
    return jnp.concatenate([analysis.cost[None], analysis.error[None], analysis.gradient])


@compiled
def _optimum(known: KnownProblem, query: Query) -> tuple[Array, ...]:
    analysis = analyse(known, query)
    return analysis.rough_cost, analysis.error, analysis.values, analysis.policy


@compiled
def _visits(known: KnownProblem, query: Query) -> tuple[Array, ...]:
    analysis = analyse(known, query)
    valid, terminal = known.masks(query.numbers)
    return analysis.cost, as_probabilities(analysis.policy, valid) * ~terminal[:, None], analysis.occupancy
