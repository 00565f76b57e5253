"""From the winner of a search to its policy, its cost measured afresh, and the numbers that did nothing."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from envpg.core.external import SimulatorFault
from envpg.core.parameters import Floats, Points
from envpg.core.policy import Policy
from envpg.core.problem import Problem
from envpg.driver.evaluate import exact_cost
from envpg.driver.sampled import ASSUMED_LENGTH, Measure, brief_steps, sampled_cost
from envpg.envs.controller_policy import ControllerPolicy
from envpg.envs.evaluation import num_envs_for
from envpg.envs.idle import idle_numbers
from envpg.envs.jax_env import JaxEnv
from envpg.envs.problem import SampledProblem
from envpg.exact.controlled import controller_table
from envpg.exact.method import Exact, ExactSearch
from envpg.learn.method import Learner
from envpg.search.halving import Candidate
from envpg.search.region import Region

PolicyOf = Callable[[Any, Floats], Policy]  # from a local method's state and its design

# The most that looking for idle numbers may take of the steps that were kept for the final cost.
IDLE_SHARE = 1 / 3


class Answer(NamedTuple):
    policy: Policy
    measure: Measure
    idle: list[int]  # places among the design's numbers


def searched_answer(
    problem: Problem, region: Region, search: ExactSearch, candidate: Candidate, _: int, brief: bool
) -> Answer:
    policy, assessment = search.answer(candidate)
    measure, unit = Measure.of(assessment), candidate.unit
    if problem.expected_constraints and not candidate.feasible:
        # Beside such multipliers the cost loses its digits.
        measure = exact_cost(problem, problem.space.numbers(unit), policy)
    suspects = [] if brief else _without_gradient(problem, region, unit, assessment.gradient)
    return Answer(
        _as_given(problem, unit, policy), measure, search.idle_numbers(unit, suspects, candidate.state)
    )


def exact_answer(
    problem: Problem, region: Region, policy_of: PolicyOf, candidate: Candidate, _: int, brief: bool
) -> Answer:
    unit, numbers = candidate.unit, problem.space.numbers(candidate.unit)
    policy = controller_table(problem, numbers) if problem.controller else policy_of(candidate.state, unit)
    measure = exact_cost(problem, numbers, policy, candidate.multipliers)
    assert measure.gradient is not None
    suspects = [] if brief else _without_gradient(problem, region, unit, measure.gradient)
    idle = suspects and ExactSearch(Exact(), problem).idle_numbers(unit, suspects)
    return Answer(_as_given(problem, unit, policy), measure, idle)


def sampled_answer(
    problem: Problem,
    learner: Learner,
    steps: int,
    seed: int,
    candidate: Candidate,
    steps_so_far: int,
    brief: bool,
) -> Answer:
    (state, unit), sampled, objective = candidate[:2], learner.problem, problem.objective
    player = learner.player(state, unit)
    steps = brief_steps(objective, steps) if brief else steps
    (idle, suspects), used = _unread_and_unknown(problem, sampled), 0
    if suspects and not brief:
        # Each environment needs several episodes, one after another.
        num_envs = num_envs_for(objective, steps, ASSUMED_LENGTH, left_over=0)
        more, used = idle_numbers(
            sampled, unit, suspects, player, num_envs, int(IDLE_SHARE * steps), seed + 1
        )
        idle = sorted(idle + more)
    budget = steps - used, seed, steps_so_far + used
    measure = sampled_cost(sampled, learner.region, unit, player, *budget, training_counts=state.step_counts)
    measure = measure._replace(steps=measure.steps + used)
    if measure.means[0] == np.inf and not brief:
        what = "still has episodes that do not end: raise steps, or use Discounted or FiniteHorizon"
        raise SimulatorFault(what, problem.space.design_at(unit)).at_step(steps_so_far + measure.steps)
    return Answer(learner.policy(state, unit), measure, idle)


def _as_given(problem: Problem, unit: Floats, table: Any) -> Policy:
    """On a model, a controller's table comes with the controller."""
    if (controller := problem.controller) is None:
        return table
    return ControllerPolicy(
        controller, problem.space.design_at(unit), tuple(controller.parameters), table=table
    )


def _free_numbers(problem: Problem) -> list[tuple[int, str]]:
    """With their parameters' names. One of some `Points` may rightly have nothing to do."""
    space = problem.space
    return [
        (place, slot.name)
        for place, (_, slot) in enumerate(space.layout.labels())
        if space.extent[place] and not isinstance(problem.design[slot.name], Points)
    ]


def _without_gradient(problem: Problem, region: Region, unit: Floats, gradient: Floats) -> list[int]:
    """The numbers in which the running cost has no gradient, as a discrete one never has."""
    is_flat = np.isclose(gradient, region.build_cost(unit)[1], rtol=1e-12, atol=0)
    return [place for place, _ in _free_numbers(problem) if is_flat[place]]


def _unread_and_unknown(problem: Problem, sampled: SampledProblem) -> tuple[list[int], list[int]]:
    """The numbers that the simulator surely ignores, and those that only episodes can tell about."""
    free, env = _free_numbers(problem), sampled.env
    # The probes refuse a design that changes nothing, unless a controller may read it.
    if np.count_nonzero(problem.space.extent) < 2 and not problem.controller:
        return [], []
    if not isinstance(env, JaxEnv) or problem.controller:
        return [], [place for place, _ in free]
    is_read = {name: env.reads(name, sampled.encoder) for name in problem.design}
    # A policy keeps to its own design's mask, so no episode would show what another mask allows.
    in_mask = problem.space.discrete & (sampled.encoder.hooks is not None)
    return (
        [place for place, name in free if not is_read[name]],
        [place for place, name in free if is_read[name] and not in_mask[place]],
    )
