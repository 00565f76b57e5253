"""What a given policy costs on a known model, and its gradient. Answers are float64, in NumPy."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from envpg.core.compiling import compiled
from envpg.core.parameters import Floats, describe
from envpg.core.policy import RandomTablePolicy, Table, TablePolicy, with_time
from envpg.core.problem import Problem
from envpg.core.python_state import called_for_draws
from envpg.core.snapshot import with_text
from envpg.core.space import Design
from envpg.errors import InputError, SolveError
from envpg.exact.diagnosis import checked_answer
from envpg.exact.known import Analysis, Assessment, KnownProblem, masks
from envpg.exact.policy_iteration import Regulariser, Softness
from envpg.exact.theorem import Query, analyse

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


def gradient_terms(
    problem: Problem,
    design: Design,
    policy: DesignPolicy,
    *,
    temperature: float = 0.0,
    regulariser: Regulariser = "kl",
) -> GradientTerms:
    """Split the gradient of a given policy's cost into the terms of Theorem 1.

    Args:
        problem: A problem whose dynamics are a model.
        design: A value for each parameter, by name.
        policy: A function from a design to probabilities [state, action], which JAX can differentiate.
        temperature: The weight of the regulariser. Above 0 this is equation (14).
        regulariser: "kl" for the KL divergence from the uniform policy, or the paper's "entropy".

    Returns:
        The `cost`, and the terms `direct`, `score`, `start` and `build` with their `total`, each by name.

    Example:
        >>> def tables(design):  # One state, whose actions cost z and 1.
        ...     costs = jnp.array([[design["z"], 1.0]])
        ...     return envpg.Tables(np.zeros((1, 2, 1), int), np.ones((1, 2, 1)), costs)
        >>> model = envpg.TabularModel(tables)
        >>> problem = envpg.Problem({"z": envpg.Real(0, 4)}, model, envpg.Discounted(0.5))
        >>> def policy(design):
        ...     return jnp.array([[design["z"] / 4, 1 - design["z"] / 4]])
        >>> terms = envpg.gradient_terms(problem, {"z": 2.0}, policy)
        >>> round(terms.direct["z"], 9), round(terms.score["z"], 9)
        (1.0, 0.5)
    """
    with jax.enable_x64(True):
        known = KnownProblem.of(problem)
        numbers = problem.checked(design)
        softness = Softness.of(temperature, regulariser)
        probabilities, pull_back = jax.vjp(lambda numbers: _probabilities(known, policy, numbers), numbers)
        analysis = _analysis(known, Query(numbers, softness, np.asarray(probabilities)))
        valid, terminal = masks(known, numbers)
        regularised = analysis.action_values + softness.penalties(probabilities, valid)
        (score,) = pull_back((analysis.occupancy * ~terminal)[..., None] * regularised)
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
    """Compute equation (5): one step under one design, and then a policy under another.

    Args:
        problem: A problem whose dynamics are a model.
        step_design: The design of the first step.
        future_design: The design of all later steps, which the policy gets too.
        policy: A function from a design to probabilities [state, action], written with JAX.
        temperature: The weight of the regulariser. The first step's own term is left out.
        regulariser: "kl" for the KL divergence from the uniform policy, or the paper's "entropy".

    Returns:
        Action values [state, action], which are NaN for invalid actions.

    Example:
        >>> def tables(design):  # One state, whose actions cost z and 1.
        ...     costs = jnp.array([[design["z"], 1.0]])
        ...     return envpg.Tables(np.zeros((1, 2, 1), int), np.ones((1, 2, 1)), costs)
        >>> model = envpg.TabularModel(tables)
        >>> problem = envpg.Problem({"z": envpg.Real(0, 4)}, model, envpg.Discounted(0.5))
        >>> envpg.generalised_q(problem, {"z": 0.0}, {"z": 3.0}, lambda design: [[1, 0]]).round(9).tolist()
        [[3.0, 4.0]]
    """
    with jax.enable_x64(True):
        known = KnownProblem.of(problem)
        step, future = problem.checked(step_design), problem.checked(future_design)
        probabilities = np.asarray(_probabilities(known, policy, future))
        softness = Softness.of(temperature, regulariser)
        values = _analysis(known, Query(future, softness, probabilities)).values
        if known.rules.horizon:
            values = values[1] if len(values) > 1 else 0 * values[0]
        return np.where(masks(known, step)[0], _generalised_q(known, step, values), np.nan)


def assess(problem: Problem, numbers: Floats, policy: Any, multipliers: Floats | None = None) -> Assessment:
    """Evaluate a table, or a function from a state to an action. `multipliers` affect only the gradient."""
    with jax.enable_x64(True):
        known = KnownProblem.of(problem)
        valid, terminal = jax.device_get(masks(known, numbers))
    if known.is_controlled:  # The closed loop has one action, whatever the policy.
        policy = TablePolicy(np.zeros(len(valid), int))
    # The user's function runs in the precision that they chose.
    table = _table(policy, valid.shape, known.rules.horizon)
    _check_policy(table, valid, terminal)
    multipliers = np.zeros(known.constraints.size) if multipliers is None else multipliers
    with jax.enable_x64(True):
        return checked_answer(_assessment, known, Query(numbers, policy=table, multipliers=multipliers))


def _probabilities(known: KnownProblem, policy: DesignPolicy, numbers: Any) -> Array:
    probabilities = jnp.asarray(with_text(policy, known.space.decode(numbers)), float)
    horizon = known.rules.horizon
    if horizon and probabilities.ndim == 2:
        return jnp.broadcast_to(probabilities, (horizon, *probabilities.shape))
    return probabilities


def _table(policy: Any, shape: tuple[int, int], horizon: int | None) -> np.ndarray:
    """Actions or probabilities, with a first axis of time under a finite horizon."""
    if isinstance(policy, Table):
        table, timed = policy.table, policy.timed
    else:
        function = with_time(policy) if horizon else None
        timed = function is not None
        moments = [(time,) for time in range(horizon or 1)] if timed else [()]
        rows, is_random = called_for_draws(
            lambda: [[(function or policy)(state, *when) for state in range(shape[0])] for when in moments],
            [policy],
        )
        table = np.array(rows if timed else rows[0])
        if is_random:
            raise InputError(
                "The policy draws random numbers, but is asked once for each state: "
                "give its probabilities, as envpg.RandomTablePolicy(array [state, action])"
            )
    wanted = ((horizon,) if timed else ()) + (shape if isinstance(policy, RandomTablePolicy) else shape[:1])
    if table.shape != wanted or not (isinstance(policy, RandomTablePolicy) or table.dtype.kind in "iu"):
        raise InputError(
            f"The policy must give one action for each of the {shape[0]} states, as `.greedy` does, "
            f"and may depend on the time only under FiniteHorizon: got a table of shape {table.shape}"
        )
    table = table if table.dtype.kind == "f" else table.clip(-1, shape[1]).astype(np.int32)
    return np.broadcast_to(table, (horizon, *table.shape)) if horizon and not timed else table


def _analysis(known: KnownProblem, query: Query) -> Analysis:
    valid, terminal = jax.device_get(masks(known, query.numbers))
    wanted = ((known.rules.horizon,) if known.rules.horizon else ()) + valid.shape
    if query.policy.shape != wanted:
        raise InputError(
            f"The policy must give probabilities of shape {valid.shape}, got {query.policy.shape}"
        )
    _check_policy(query.policy, valid, terminal)
    analysis = checked_answer(_analyse, known, query)
    if not np.isfinite(analysis.cost):
        design = describe(known.space.layout.design(query.numbers))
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


@compiled
def _assessment(known: KnownProblem, query: Query) -> Assessment:
    return Assessment.of(analyse(known, query))
