"""From the winner of a search to its policy, its cost measured afresh, and the numbers that did nothing."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from envpg.core.external import SimulatorFault
from envpg.core.parameters import Floats, Points
from envpg.core.policy import Policy
from envpg.core.problem import Problem
from envpg.driver.evaluate import exact_cost
from envpg.driver.sampled import ASSUMED_LENGTH, Measure, brief_steps, sampled_cost
from envpg.exact.method import Exact, ExactSearch
from envpg.learn.episodes import batch_size
from envpg.learn.host_engine import HostEngine
from envpg.learn.idle import idle_numbers
from envpg.learn.policies import NetworkPolicy
from envpg.learn.world import World
from envpg.search.halving import Candidate
from envpg.search.region import Region

PolicyOf = Callable[[Candidate], Policy]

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
    measure = Measure.of(assessment)
    if (
        problem.expected_constraints and not candidate.feasible
    ):  # Beside such multipliers the cost loses its digits.
        measure = exact_cost(problem, problem.space.numbers(candidate.unit), policy)
    suspects = [] if brief else _without_slope(problem, region, candidate.unit, assessment.gradient)
    return Answer(policy, measure, search.idle_numbers(candidate.unit, suspects, candidate.state))


def exact_answer(
    problem: Problem, region: Region, policy_of: PolicyOf, candidate: Candidate, _: int, brief: bool
) -> Answer:
    policy = policy_of(candidate)
    measure = exact_cost(problem, problem.space.numbers(candidate.unit), policy, candidate.multipliers)
    assert measure.gradient is not None
    suspects = [] if brief else _without_slope(problem, region, candidate.unit, measure.gradient)
    return Answer(
        policy, measure, suspects and ExactSearch(Exact(), problem).idle_numbers(candidate.unit, suspects)
    )


def sampled_answer(
    problem: Problem,
    region: Region,
    world: World,
    policy_of: PolicyOf,
    steps: int,
    seed: int,
    candidate: Candidate,
    steps_so_far: int,
    brief: bool,
) -> Answer:
    policy, unit = policy_of(candidate), candidate.unit
    steps = brief_steps(world, steps) if brief else steps
    width = batch_size(world, steps, ASSUMED_LENGTH)
    idle, suspects = _unread_and_unknown(problem, world)
    used = 0
    if suspects and not brief:
        more, used = idle_numbers(world, unit, suspects, policy, width, int(IDLE_SHARE * steps), seed + 1)
        idle = sorted(idle + more)
    counts = candidate.state.step_counts
    measure = sampled_cost(
        world,
        region,
        unit,
        policy,
        steps - used,
        seed,
        steps_so_far + used,
        width=width,
        training_counts=counts,
    )
    measure = measure._replace(steps=measure.steps + used)
    if measure.means[0] == np.inf and not brief:
        what = "still has episodes that do not end: raise steps, or use Discounted or FiniteHorizon"
        raise SimulatorFault(what, world.space.design_at(unit)).at_step(steps_so_far + measure.steps)
    if isinstance(world.engine, HostEngine) and isinstance(policy, NetworkPolicy):
        policy = replace(policy, known_masks=world.engine.known_masks(unit))
    return Answer(policy, measure, idle)


def _free_numbers(problem: Problem) -> list[tuple[int, str]]:
    """With their parameters' names. One of some `Points` may rightly have nothing to do."""
    space = problem.space
    return [
        (place, slot.name)
        for place, (_, slot) in enumerate(space.layout.labels())
        if space.extent[place] and not isinstance(problem.design[slot.name], Points)
    ]


def _without_slope(problem: Problem, region: Region, unit: Floats, gradient: Floats) -> list[int]:
    """The numbers in which the running cost has no slope, as a discrete one never has."""
    is_flat = np.isclose(gradient, region.build_cost(unit)[1], rtol=1e-12, atol=0)
    return [place for place, _ in _free_numbers(problem) if is_flat[place]]


def _unread_and_unknown(problem: Problem, world: World) -> tuple[list[int], list[int]]:
    """The numbers that the simulator surely ignores, and those that only episodes can tell about."""
    free, engine = _free_numbers(problem), world.engine
    if np.count_nonzero(problem.space.extent) < 2:  # The probes refuse a design that changes nothing.
        return [], []
    if isinstance(engine, HostEngine):
        return [], [place for place, _ in free]
    is_read = {name: engine.reads(name, world.senses) for name in problem.design}
    # A policy keeps to its own design's mask, so no episode would show what another mask allows.
    in_mask = problem.space.discrete & (world.senses.hooks is not None)
    return (
        [place for place, name in free if not is_read[name]],
        [place for place, name in free if is_read[name] and not in_mask[place]],
    )
