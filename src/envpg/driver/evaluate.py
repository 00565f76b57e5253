"""The cost and the gradient at a given design: exact with a model, and else sampled."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from envpg.core.controller import Controller
from envpg.core.intervals import Interval
from envpg.core.model import Model
from envpg.core.parameters import Floats
from envpg.core.policy import Policy, TablePolicy
from envpg.core.problem import Problem
from envpg.core.space import Design
from envpg.driver.players import policy_player
from envpg.driver.sampled import Evaluation, Measure, checked_for_sampling, evaluation_steps, sampled_cost
from envpg.envs.controller_policy import ControllerPolicy
from envpg.errors import InputError, SolveError
from envpg.exact import optimum
from envpg.exact.controlled import controller_table
from envpg.exact.given import assess
from envpg.exact.known import TOLERANCE, KnownProblem
from envpg.exact.policy_iteration import Regulariser
from envpg.learn.fixed_design import sample_gradient, trained
from envpg.learn.method import learning
from envpg.learn.policies import NetworkPolicy, tabulated
from envpg.learn.settings import Learn
from envpg.limits import MIN_STEPS, check_whole
from envpg.runs.solution import Solution
from envpg.search.region import Region

GRADIENT_STD = 0.02  # of the perturbation, as a share of each range
NEEDS_POLICY = "This problem has decisions, so evaluate needs a policy or a Controller"


class ValueAndGrad(tuple[float, dict[str, Any]]):
    """A pair of the cost and its gradient by parameter name, which also carries their 95% intervals."""

    cost_interval: Interval
    gradient_interval: dict[str, Interval]
    simulator_steps: int

    @staticmethod
    def of(cost: Evaluation, gradient: dict[str, Any], margins: dict[str, Any]) -> ValueAndGrad:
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
    """A model's states hold no controller's memory, and no clock."""
    controller = problem.controller
    return isinstance(problem.dynamics, Model) and not (
        controller and (controller.memory is not None or "time" in controller.keywords)
    )


def evaluate(
    problem: Problem,
    design: Design,
    policy: Solution | Policy | Controller | Callable[..., Any] | np.ndarray | list[int] | None = None,
    *,
    steps: int = 200_000,
    seed: int = 0,
) -> Evaluation:
    """The cost of a policy on a design: exact with a model, and else sampled.

    Args:
        problem: The problem.
        design: A value for each parameter, and for each of a controller's.
        policy: A solution or its policy, a `Controller`, an action for each state, or a function from an
            observation to an action. Under `FiniteHorizon` that function may also take the time. For a
            `Simulator` it is written with JAX. Leave it out where there are no decisions.
        steps: The most simulator steps to take.
        seed: Equal seeds give equal random numbers, so two designs can be compared closely.

    Returns:
        `cost`, `cost_interval`, `simulator_steps` and `constraints`.

    Example:
        >>> class Leak(envpg.Simulator):
        ...     def reset(self, design, key):
        ...         return 1.0
        ...     def step(self, state, design, key):
        ...         return envpg.Step(design["kept"] * state, cost=state)
        >>> problem = envpg.Problem({"kept": envpg.Real(0, 1)}, Leak(), envpg.FiniteHorizon(3))
        >>> envpg.evaluate(problem, {"kept": 0.5}).cost
        1.75
    """
    problem, design, policy = _with_any_controller(
        problem, design, policy.policy if isinstance(policy, Solution) else policy
    )
    numbers = problem.checked(design)
    if not (callable(policy) or policy is None):
        policy = TablePolicy(np.asarray(policy))
    if has_exact_answers(problem):
        policy = controller_table(problem, numbers) if problem.controller else policy
        return exact_cost(problem, numbers, _only_action(problem) if policy is None else policy).evaluation(
            problem, numbers
        )

    check_whole("steps", steps, MIN_STEPS)
    (sampled, _, controller), check = checked_for_sampling(problem)
    unit, spent = problem.space.to_unit(numbers), check.simulator_steps
    if controller is None and policy is None:
        raise InputError(NEEDS_POLICY)
    player, num_envs = (controller.player(), None) if controller else policy_player(policy, problem, sampled)
    sampled = sampled.recompiling_for(policy) if isinstance(policy, Policy) else sampled
    found = sampled_cost(
        sampled, Region(problem), unit, player, steps - spent, seed, spent, num_envs=num_envs
    )
    return found._replace(steps=found.steps + spent).evaluation(problem, numbers)


def _with_any_controller(problem: Problem, design: Design, policy: Any) -> tuple[Problem, Design, Any]:
    """A controller moves into the problem, and the values that a solve found for it into the design."""
    if isinstance(policy, ControllerPolicy) and isinstance(design, Mapping):
        if policy.controller is None and policy.table is not None:
            return (
                problem,
                {name: x for name, x in design.items() if name not in policy.parameters},
                policy.table,
            )
        design, policy = (
            {name: policy.design[name] for name in policy.parameters} | dict(design),
            policy.with_code(),
        )
    if not isinstance(policy, Controller):
        return problem, design, policy
    return problem if problem.controller else problem.with_controller(policy), design, None


def _only_action(problem: Problem) -> TablePolicy:
    with jax.enable_x64(True):
        known = KnownProblem.of(problem)
        states, actions = known.shape(known.model)
    if actions > 1:
        raise InputError(NEEDS_POLICY)
    return TablePolicy(np.zeros(states, int))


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

    Without a model, a policy is learned there and measured on whole episodes, so that the intervals owe
    nothing to a critic.

    Args:
        problem: The problem.
        design: A value for each parameter.
        steps: Without a model, the most simulator steps to take.
        seed: Of those steps.
        temperature: With a model, above 0 gives the soft optimum.
        regulariser: For that, "kl" or the paper's "entropy".
        tolerance: On a large model, the error allowed, as a share of the cost.

    Returns:
        The pair (cost, gradient by name), which also has `cost_interval` and `gradient_interval`.

    Example:
        >>> def tables(design):  # Pay z² at every step.
        ...     return envpg.Tables(np.zeros((1, 1), int), np.ones((1, 1)), design["z"][None] ** 2)
        >>> problem = envpg.Problem({"z": envpg.Real(0, 5)}, envpg.TabularModel(tables), envpg.AverageCost())
        >>> cost, gradient = envpg.value_and_grad(problem, {"z": 3})
        >>> round(cost, 6), round(gradient["z"], 6)
        (9.0, 6.0)
    """
    space, numbers = problem.space, problem.checked(design)
    if has_exact_answers(problem):
        cost, error, flat = optimum.value_and_grad(problem, numbers, temperature, regulariser, tolerance)
        gradient = space.layout.gradient(flat)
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
    setup, check = checked_for_sampling(problem)
    kept, region = evaluation_steps(problem.objective, steps), Region(problem)
    half = (steps - kept - check.simulator_steps) // 2
    with learning(
        setup.sampled, Learn(perturb="episode").parts(setup, half), region, check.simulator_steps
    ) as learner:
        state = trained(learner, unit, half, seed)
        gradient = sample_gradient(learner, state, GRADIENT_STD, half, seed)
    value = sampled_cost(setup.sampled, region, unit, learner.player(state, unit), kept, seed, learner.steps)
    if not np.isfinite([*value.means, *gradient.mean]).all():
        raise SolveError(f"Too few episodes ended within {steps:,} steps: raise steps, or use FiniteHorizon")
    by_name = (space.layout.gradient(flat / space.scale) for flat in (gradient.mean, gradient.margin))
    return ValueAndGrad.of(
        value._replace(steps=learner.steps + value.steps).evaluation(problem, numbers), *by_name
    )
