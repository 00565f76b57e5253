"""The cost and the gradient at a given design: exact with a model, and else sampled."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from envpg.core.intervals import Interval
from envpg.core.model import Model
from envpg.core.parameters import Floats
from envpg.core.policy import Policy, TablePolicy
from envpg.core.problem import Problem
from envpg.core.space import Design
from envpg.driver.playing import playable
from envpg.driver.sampled import Evaluation, Measure, evaluation_steps, sampled_cost, sound_world
from envpg.errors import InputError, SolveError
from envpg.exact import optimum
from envpg.exact.given import assess
from envpg.exact.known import TOLERANCE
from envpg.exact.policy_iteration import Regulariser
from envpg.learn.gradient import sample_gradient, trained
from envpg.learn.method import learning
from envpg.learn.policies import NetworkPolicy, tabulated
from envpg.learn.settings import Learn
from envpg.limits import MIN_STEPS, check_whole
from envpg.runs.solution import Solution
from envpg.search.region import Region

GRADIENT_SPREAD = 0.02


class ValueAndGrad(tuple[float, dict[str, Any]]):
    """A pair of the cost and its gradient by parameter name, which also carries their 95% intervals."""

    cost_interval: Interval
    gradient_interval: dict[str, Interval]
    simulator_steps: int

    @staticmethod
    def of(cost: Evaluation, gradient: dict[str, Any], margins: dict[str, Any]) -> "ValueAndGrad":
        pair = ValueAndGrad((cost.cost, gradient))
        pair.cost_interval = cost.cost_interval
        pair.simulator_steps = cost.simulator_steps
        # Whatever makes the cost's interval unsure does so to that of its differences.
        pair.gradient_interval = {
            name: Interval((mean - margins[name], mean + margins[name]), cost.cost_interval.warning)
            for name, mean in gradient.items()
        }
        return pair


def has_exact_answers(problem: Problem) -> bool:
    return isinstance(problem.dynamics, Model)


def evaluate(
    problem: Problem,
    design: Design,
    policy: Solution | Policy | Callable[..., Any] | np.ndarray | list[int],
    *,
    steps: int = 200_000,
    seed: int = 0,
) -> Evaluation:
    """The cost of `policy` on `design`: exact with a model, else from at most `steps` sampled steps.

    `policy` is a solution's, an action for each state, or a function from an observation to an action.
    Under `FiniteHorizon` that function may also take the time. For a `Simulator` it is written with JAX.
    """
    numbers = problem.checked(design)
    if isinstance(policy, Solution):
        policy = policy.policy
    if not callable(policy):
        policy = TablePolicy(np.asarray(policy))
    if has_exact_answers(problem):
        return exact_cost(problem, numbers, policy).evaluation(problem, numbers)

    check_whole("steps", steps, MIN_STEPS)
    world, check = sound_world(problem)
    unit, spent = problem.space.to_unit(numbers), check.simulator_steps
    with playable(policy, world) as (fitted, width):
        sampled = sampled_cost(world, Region(problem), unit, fitted, steps - spent, seed, spent, width=width)
    return sampled._replace(steps=sampled.steps + spent).evaluation(problem, numbers)


def exact_cost(problem: Problem, numbers: Floats, policy: Any, multipliers: Floats | None = None) -> Measure:
    if isinstance(policy, NetworkPolicy):
        policy = tabulated(policy)
    return Measure.of(assess(problem, numbers, policy, multipliers))


def value_and_grad(
    problem: Problem,
    design: Design,
    *,
    steps: int = 1_000_000,
    seed: int = 0,
    temperature: float = 0.0,
    regulariser: Regulariser = "kl",
    tolerance: float = TOLERANCE,
) -> ValueAndGrad:
    """The least cost at `design` over all policies, and its gradient.

    With a model both are exact to `tolerance`, and soft if `temperature` > 0. Otherwise a policy is
    learned there, and measured on whole episodes, so that the intervals owe nothing to a critic.
    """
    space, numbers = problem.space, problem.checked(design)
    if has_exact_answers(problem):
        cost, error, slopes = optimum.value_and_grad(problem, numbers, temperature, regulariser, tolerance)
        gradient = space.layout.gradient(slopes)
        exact = Evaluation(cost, Interval((cost - error, cost + error)), 0, {})
        return ValueAndGrad.of(exact, gradient, dict.fromkeys(gradient, 0.0))
    if problem.expected_constraints:
        raise InputError(
            "From samples, a bound on an expected cost needs solve: hold the design with equal bounds"
        )
    if temperature:
        raise InputError("A temperature needs a model: sampled values are those of the greedy policy")
    check_whole("steps", steps, MIN_STEPS)
    return _sampled_value_and_grad(replace(problem, constraints={}), numbers, steps, seed)


def _sampled_value_and_grad(problem: Problem, numbers: Floats, steps: int, seed: int) -> ValueAndGrad:
    space, unit = problem.space, problem.space.to_unit(numbers)
    world, check = sound_world(problem)
    kept = evaluation_steps(world, steps)
    half = (steps - kept - check.simulator_steps) // 2
    with learning(world, Learn().recipe(world, "episode", half), rounds=[]) as learner:
        state, training_steps = trained(learner, unit, half, seed)
        slope = sample_gradient(learner, state, GRADIENT_SPREAD, half, seed)
    value = sampled_cost(
        world, Region(problem), unit, learner.policy_of(state, unit), kept, seed, learner.steps
    )
    if not np.isfinite([*value.means, *slope.mean]).all():
        raise SolveError(f"Too few episodes ended within {steps:,} steps: raise steps, or use FiniteHorizon")
    used = check.simulator_steps + training_steps + slope.steps + value.steps
    by_name = (space.layout.gradient(flat / space.scale) for flat in (slope.mean, slope.margin))
    return ValueAndGrad.of(value._replace(steps=used).evaluation(problem, numbers), *by_name)
