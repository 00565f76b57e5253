"""Questions that a user may ask of a known model. Each runs in float64 and answers in NumPy."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from envpg.core.parameters import Floats, describe
from envpg.core.policy import TablePolicy
from envpg.core.problem import Problem
from envpg.core.space import Design, DesignSpace, as_numpy
from envpg.errors import InputError, SolveError
from envpg.exact.policy_iteration import Softness, terminating_actions
from envpg.exact.theorem import Analysis, KnownProblem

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


class Optimum(NamedTuple):
    """The optimal policy at one design."""

    cost: float
    policy: Floats  # probabilities [state, action]; zero at terminal states
    values: Floats  # [state]
    occupancy: Floats  # [state]: the discounted number of visits

    @property
    def greedy(self) -> TablePolicy:
        """The likeliest action in each state."""
        return TablePolicy(self.policy.argmax(axis=-1))


def lean_jit(function: Callable[..., Any]) -> Callable[..., Any]:
    """`eqx.filter_jit` for array results, without the bookkeeping that outweighs a small model's work."""

    @partial(jax.jit, static_argnums=(0, 1))
    def compiled(structure: Any, fixed: tuple, *arrays: Array) -> Any:
        rest = iter(arrays)
        return function(
            *jax.tree.unflatten(structure, [next(rest) if leaf is None else leaf for leaf in fixed])
        )

    def call(*arguments: Any) -> Any:
        leaves, structure = jax.tree.flatten(arguments)
        fixed = tuple(None if isinstance(leaf, np.ndarray | jax.Array) else leaf for leaf in leaves)
        return compiled(
            structure, fixed, *(leaf for leaf, kept in zip(leaves, fixed, strict=True) if kept is None)
        )

    return call


def value_and_grad(
    problem: Problem, design: Design, temperature: float, regulariser: Regulariser
) -> tuple[float, dict[str, Any]]:
    numbers = _ask_optimum(_cost_and_gradient, problem, design, temperature, regulariser)
    gradient = DesignSpace.split(sorted(problem.space.shapes), numbers[1:])  # JAX sorts a dict's keys.
    return float(numbers[0]), as_numpy({name: gradient[name] for name in problem.design})


def optimal_policy(
    problem: Problem, design: Design, *, temperature: float = 0.0, regulariser: Regulariser = "kl"
) -> Optimum:
    """The optimal policy at `design`, with its cost, values and occupancy. Soft if `temperature` > 0."""
    cost, *arrays = _ask_optimum(_optimum, problem, design, temperature, regulariser)
    return Optimum(float(cost), *map(np.array, arrays))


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
        design, softness = problem.checked(design), _softness(temperature, regulariser)
        known = KnownProblem.of(problem, design)
        probabilities, pull_back = jax.vjp(lambda design: jnp.asarray(policy(design), float), design)
        analysis = _analysis(known, design, probabilities, softness)
        paid = analysis.action_values + softness.penalties(probabilities, _masks(known, design)[0])
        is_live = analysis.policy.any(axis=-1)
        (score,) = pull_back((analysis.occupancy * is_live)[:, None] * paid)
        terms = analysis.direct, score, analysis.start, analysis.build
        return GradientTerms(float(analysis.cost), *map(as_numpy, terms))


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
        step_design, future_design = problem.checked(step_design), problem.checked(future_design)
        known = KnownProblem.of(problem, step_design)
        probabilities = jnp.asarray(policy(future_design), float)
        future = _analysis(known, future_design, probabilities, _softness(temperature, regulariser))
        action_values = eqx.filter_jit(KnownProblem.generalised_q)(known, step_design, future.values)
        return np.where(_masks(known, step_design)[0], action_values, np.nan)


def policy_cost(problem: Problem, design: Design, policy: Callable[[int], int] | np.ndarray) -> float:
    """The cost of a deterministic policy, given as a function or a table; inf if it may never end."""
    known = KnownProblem.of(problem, design)
    with jax.enable_x64(True):
        valid, terminal = jax.device_get(_masks(known, design))
    actions = np.array([policy(state) for state in range(len(valid))]) if callable(policy) else policy
    if actions.shape != valid.shape[:1]:
        raise InputError(
            f"The policy must give one action for each of the {len(valid)} states, as `.greedy` does"
        )
    probabilities = (actions[:, None] == np.arange(valid.shape[1])).astype(float)
    _check_policy(probabilities, valid, terminal)
    with jax.enable_x64(True):
        return float(_cost_of(known, design, probabilities))


def explain_failure(known: KnownProblem, design: Design, softness: Softness) -> str:
    """Why no optimal policy was found at `design`."""
    at = f"At {describe(design)}"
    if known.must_end:
        for state in np.flatnonzero(~np.asarray(_can_end(known, design)))[:1]:
            return (
                f"{at}, no policy leads from state {state} to a terminal state: "
                "give it a way out, mark it terminal, or use Discounted"
            )
        if softness.temperature is not None and not softness.against_uniform:
            return (
                f"{at}, the entropy form is unbounded below: its bonus pays the policy for circling. "
                'Use regulariser="kl", a lower temperature, or Discounted'
            )
    return (
        f"{at}, the cost is not finite or policy iteration did not settle: "
        "look for NaN in the model or the build cost, or a cycle whose total cost is negative"
    )


def _softness(temperature: float, regulariser: Regulariser) -> Softness:
    if regulariser not in ("kl", "entropy"):
        raise InputError(f'regulariser must be "kl" or "entropy", got {regulariser!r}')
    if not 0 <= temperature < np.inf:
        raise InputError(f"temperature must be 0 or more, got {temperature}")
    return Softness(np.array(temperature, float) if temperature else None, regulariser == "kl")


def _ask_optimum(
    question: Callable, problem: Problem, design: Design, temperature: float, regulariser: Regulariser
) -> Any:
    with jax.enable_x64(True):
        design, softness = problem.checked(design), _softness(temperature, regulariser)
        known = KnownProblem.of(problem, design)
        answer = jax.tree.map(np.asarray, question(known, design, softness))
        if not np.isfinite(answer[0]):
            raise SolveError(explain_failure(known, design, softness))
        return answer


def _analysis(known: KnownProblem, design: Design, policy: Array, softness: Softness) -> Analysis:
    _check_policy(np.asarray(policy), *jax.device_get(_masks(known, design)))
    analysis = eqx.filter_jit(KnownProblem.following)(known, design, policy, softness)
    if not np.isfinite(analysis.cost):
        raise SolveError(f"At {describe(design)}, the policy's cost is not finite: it may never terminate")
    return analysis


def _check_policy(policy: np.ndarray, valid: np.ndarray, terminal: np.ndarray) -> None:
    if policy.shape != valid.shape:
        raise InputError(f"The policy must give probabilities of shape {valid.shape}, got {policy.shape}")
    legal = (policy >= 0).all(axis=-1) & np.isclose((policy * valid).sum(axis=-1), 1, rtol=0, atol=1e-6)
    for state in np.flatnonzero(~(legal & np.isclose(policy.sum(axis=-1), 1)) & ~terminal)[:1]:
        raise InputError(
            f"In state {state} the policy must choose among the valid actions "
            f"{np.flatnonzero(valid[state]).tolist()}, with probabilities that sum to 1"
        )


@eqx.filter_jit
def _masks(known: KnownProblem, design: Design) -> tuple[Array, Array]:
    return known.model.valid(design), known.model.terminal(design)


@lean_jit
def _cost_and_gradient(known: KnownProblem, design: Design, softness: Softness) -> Array:
    analysis = known.optimal(design, softness)
    # One array, since on a small model fetching a result takes as long as computing it.
    return jnp.concatenate([analysis.cost[None], *map(jnp.ravel, jax.tree.leaves(analysis.gradient))])


@eqx.filter_jit
def _optimum(known: KnownProblem, design: Design, softness: Softness) -> tuple[Array, ...]:
    analysis = known.optimal(design, softness)
    return analysis.cost, analysis.policy, analysis.values, analysis.occupancy


@eqx.filter_jit
def _cost_of(known: KnownProblem, design: Design, policy: Array) -> Array:
    return known.following(design, policy, Softness()).cost


@eqx.filter_jit
def _can_end(known: KnownProblem, design: Design) -> Array:
    return terminating_actions(known.chain(design))[1]
