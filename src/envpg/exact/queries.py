"""Questions that a user may ask of a known model. Each runs in float64 and answers in NumPy."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from envpg.core.compiling import compiled
from envpg.core.parameters import Floats, describe
from envpg.core.policy import RandomTablePolicy, TablePolicy
from envpg.core.problem import Problem
from envpg.core.snapshot import with_text
from envpg.core.space import Design
from envpg.errors import InputError, SolveError
from envpg.exact.chain import as_chances
from envpg.exact.known import TOLERANCE, Analysis, Assessment, KnownProblem
from envpg.exact.method import Exact, ExactSearch
from envpg.exact.policy_iteration import Softness
from envpg.exact.theorem import Question, analyse
from envpg.exact.trouble import answered

Regulariser = Literal["kl", "entropy"]
# Probabilities [state, action] as a function of the design, written with JAX.
DesignPolicy = Callable[[Design], ArrayLike]


class GradientTerms(NamedTuple):
    """Theorem 1, term by term. Each gradient is a dict by parameter name."""

    cost: float
    direct: dict[str, Any]
    score: dict[str, Any]
    start: dict[str, Any]
    build: dict[str, Any]

    @property
    def total(self) -> dict[str, Any]:
        return jax.tree.map(lambda *terms: sum(terms), self.direct, self.score, self.start, self.build)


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
            return tuple(map(np.array, self._more()))


def value_and_grad(
    problem: Problem, numbers: Floats, temperature: float, regulariser: Regulariser, tolerance: float
) -> tuple[float, float, Floats]:
    """The cost, its error bound and the gradient."""
    with jax.enable_x64(True):
        known, question = _best(problem, numbers, temperature, regulariser, tolerance)
        answer = answered(_cost_and_gradient, known, question)
    return float(answer[0]), float(answer[1]), answer[2:]


def optimal_policy(
    problem: Problem,
    design: Design,
    *,
    temperature: float = 0.0,
    regulariser: Regulariser = "kl",
    tolerance: float = TOLERANCE,
) -> Optimum:
    """The optimal policy at `design`, with its cost, values and occupancy. Soft if `temperature` > 0.

    On a large model, `tolerance` is the error allowed, as a share of the cost.
    """
    with jax.enable_x64(True):
        known, question = _best(problem, problem.checked(design), temperature, regulariser, tolerance)
        cost, error, values, choices = answered(_optimum, known, question)
    following = question._replace(policy=choices)
    return Optimum(
        float(cost), float(error), np.array(values), choices, lambda: answered(_visits, known, following)[1:]
    )


def gradient_terms(
    problem: Problem,
    design: Design,
    policy: DesignPolicy,
    *,
    temperature: float = 0.0,
    regulariser: Regulariser = "kl",
) -> GradientTerms:
    """Theorem 1 for any differentiable `policy(design)`, which gives probabilities [state, action].

    With a temperature this is equation (14).
    """
    with jax.enable_x64(True):
        known, numbers, softness = (
            KnownProblem.of(problem),
            problem.checked(design),
            _softness(temperature, regulariser),
        )
        chances, pull_back = jax.vjp(lambda numbers: _chances(known, policy, numbers), numbers)
        analysis = _analysis(known, Question(numbers, softness, np.asarray(chances)))
        valid, terminal = _masks(known, numbers)
        paid = analysis.action_values + softness.penalties(chances, valid)
        (score,) = pull_back((analysis.occupancy * ~terminal)[..., None] * paid)
    terms: Any = analysis.direct, np.asarray(score), analysis.start, analysis.build
    return GradientTerms(float(analysis.cost), *map(problem.space.layout.gradient, terms))


def generalised_q(
    problem: Problem,
    step_design: Design,
    future_design: Design,
    policy: DesignPolicy,
    *,
    temperature: float = 0.0,
    regulariser: Regulariser = "kl",
) -> Floats:
    """Equation (5), [state, action]: one step under `step_design`, then `policy` under `future_design`.

    The first step's own entropy term is left out, and invalid actions are NaN.
    """
    with jax.enable_x64(True):
        known, step, future = (
            KnownProblem.of(problem),
            problem.checked(step_design),
            problem.checked(future_design),
        )
        chances = np.asarray(_chances(known, policy, future))
        values = _analysis(known, Question(future, _softness(temperature, regulariser), chances)).values
        if known.rules.horizon:
            values = values[1] if len(values) > 1 else 0 * values[0]
        action_values = _generalised_q(known, step, values)
        return np.where(_masks(known, step)[0], action_values, np.nan)


def assess(problem: Problem, numbers: Floats, policy: Any, prices: Floats | None = None) -> Assessment:
    """Of a table policy, or a function from a state to an action. `prices` count only in the gradient."""
    with jax.enable_x64(True):
        known = KnownProblem.of(problem)
        valid, terminal = jax.device_get(_masks(known, numbers))
        table = _table(policy, valid.shape, known.rules.horizon)
        _check_policy(table, valid, terminal)
        prices = np.zeros(known.limits.size) if prices is None else prices
        cost, error, totals, gradient = answered(
            _assessment, known, Question(numbers, policy=table, prices=prices)
        )
    return Assessment(float(cost), float(error), totals, gradient)


def _best(
    problem: Problem, numbers: Floats, temperature: float, regulariser: Regulariser, tolerance: float
) -> tuple[KnownProblem, Question]:
    """The question whose answer is the best policy among those that meet the bounds on expected costs."""
    softness = _softness(temperature, regulariser)
    if not (constraints := problem.expected_constraints):
        return KnownProblem.of(problem, tolerance), Question(numbers, softness)
    if temperature:
        raise InputError("A temperature cannot be combined with a constraint on an expected cost")
    method = ExactSearch(Exact(tolerance=tolerance), replace(problem, constraints=constraints))
    runner = method.run(method.start(problem.space.to_unit(numbers), 0), 400, 0, held=True)
    policy, _ = method.answer(runner)
    if not runner.feasible:
        worst = list(constraints)[runner.state.best.excess.argmax()]
        raise SolveError(
            f"At {describe(problem.space.layout.design(numbers))}, no policy meets the constraint {worst!r}"
        )
    table = policy.chances if isinstance(policy, RandomTablePolicy) else policy.actions.astype(np.int32)  # type: ignore[attr-defined]
    return method.known, Question(numbers, policy=table, prices=runner.prices)


def _softness(temperature: float, regulariser: Regulariser) -> Softness:
    if regulariser not in ("kl", "entropy"):
        raise InputError(f'regulariser must be "kl" or "entropy", got {regulariser!r}')
    if not 0 <= temperature < np.inf:
        raise InputError(f"temperature must be 0 or more, got {temperature}")
    return Softness(np.array(temperature, float) if temperature else None, regulariser == "kl")


def _chances(known: KnownProblem, policy: DesignPolicy, numbers: Any) -> Array:
    chances, horizon = jnp.asarray(with_text(policy, known.space.decode(numbers)), float), known.rules.horizon
    return jnp.broadcast_to(chances, (horizon, *chances.shape)) if horizon and chances.ndim == 2 else chances


def _table(policy: Any, shape: tuple[int, int], horizon: int | None) -> np.ndarray:
    """Actions or probabilities, with a first axis of time under a finite horizon."""
    if isinstance(policy, TablePolicy | RandomTablePolicy):
        table, timed = policy.actions if isinstance(policy, TablePolicy) else policy.chances, policy.timed
    else:
        timed = bool(horizon) and len(inspect.signature(policy).parameters) > 1
        moments = [{"time": time} for time in range(horizon or 1)] if timed else [{}]
        table = np.array([[policy(state, **when) for state in range(shape[0])] for when in moments])
        table = table if timed else table[0]
    wanted = ((horizon,) if timed else ()) + (shape if isinstance(policy, RandomTablePolicy) else shape[:1])
    if table.shape != wanted or not (isinstance(policy, RandomTablePolicy) or table.dtype.kind in "iu"):
        raise InputError(
            f"The policy must give one action for each of the {shape[0]} states, as `.greedy` does, "
            f"and may depend on the time only under FiniteHorizon: got a table of shape {table.shape}"
        )
    table = table if table.dtype.kind == "f" else table.clip(-1, shape[1]).astype(np.int32)
    return np.broadcast_to(table, (horizon, *table.shape)) if horizon and not timed else table


def _analysis(known: KnownProblem, question: Question) -> Analysis:
    valid, terminal = jax.device_get(_masks(known, question.numbers))
    wanted = ((known.rules.horizon,) if known.rules.horizon else ()) + valid.shape
    if question.policy.shape != wanted:
        raise InputError(
            f"The policy must give probabilities of shape {valid.shape}, got {question.policy.shape}"
        )
    _check_policy(question.policy, valid, terminal)
    analysis = answered(_analyse, known, question)
    if not np.isfinite(analysis.cost):
        design = describe(known.space.layout.design(question.numbers))
        raise SolveError(f"At {design}, the policy's cost is not finite: it may never terminate")
    return analysis


def _check_policy(policy: np.ndarray, valid: np.ndarray, terminal: np.ndarray) -> None:
    if policy.dtype.kind == "i":
        legal = np.pad(valid, ((0, 0), (0, 1)))[np.arange(len(valid)), policy]
    else:
        sums = policy.sum(axis=-1), (policy * valid).sum(axis=-1)
        legal = (policy >= 0).all(axis=-1) & np.isclose(sums, 1, rtol=0, atol=1e-6).all(axis=0)
    for *_, state in np.argwhere(~legal & ~terminal)[:1]:
        raise InputError(
            f"In state {state} the policy must choose among the valid actions "
            f"{np.flatnonzero(valid[state]).tolist()}, with probabilities that sum to 1"
        )


_analyse = compiled(analyse)
_generalised_q = compiled(KnownProblem.generalised_q)
_masks = compiled(KnownProblem.masks)


@compiled
def _cost_and_gradient(known: KnownProblem, question: Question) -> Array:
    analysis = analyse(known, question)
    # One array, since on a small model fetching a result takes as long as computing it.
    return jnp.concatenate([analysis.cost[None], analysis.error[None], analysis.gradient])


@compiled
def _optimum(known: KnownProblem, question: Question) -> tuple[Array, ...]:
    analysis = analyse(known, question)
    return analysis.rough_cost, analysis.error, analysis.values, analysis.policy


@compiled
def _visits(known: KnownProblem, question: Question) -> tuple[Array, ...]:
    analysis, (valid, terminal) = analyse(known, question), known.masks(question.numbers)
    return analysis.cost, as_chances(analysis.policy, valid) * ~terminal[:, None], analysis.occupancy


@compiled
def _assessment(known: KnownProblem, question: Question) -> tuple[Array, ...]:
    analysis = analyse(known, question)
    return analysis.cost, analysis.error, analysis.totals, analysis.gradient
