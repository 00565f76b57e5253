"""From a method's name or settings to that method at work on a problem."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np

from envpg.core.external import SimulatorFault
from envpg.core.policy import Policy
from envpg.core.problem import Problem
from envpg.driver.evaluate import exact_cost, has_exact_answers
from envpg.driver.sampled import Measure, evaluation_steps, sampled_cost, sound_world
from envpg.errors import InputError
from envpg.exact.method import Exact, ExactSearch
from envpg.exact.oracle import Oracle, OracleDescent
from envpg.learn.method import learning
from envpg.learn.settings import PAPER, Learn
from envpg.learn.world import World
from envpg.limits import MIN_STEPS, check_whole
from envpg.search.race import LocalMethod, Runner
from envpg.search.region import Region

Settings = Exact | Learn | Oracle
METHODS: dict[str, Settings] = {"exact": Exact(), "learn": Learn(), "paper": PAPER, "oracle": Oracle()}


class Job(NamedTuple):
    local: LocalMethod
    # The final cost of a runner's design under a policy, given the steps taken so far.
    measure: Callable[[Runner, Policy, int], Measure]
    steps_so_far: int = 0


def named_settings(problem: Problem, method: str | Settings | None) -> tuple[str, Settings]:
    if isinstance(method, Settings):
        kind = next(name for name, usual in METHODS.items() if isinstance(method, type(usual)))
        return "paper" if method == PAPER else kind, method
    if method is None:
        method = "exact" if has_exact_answers(problem) else "learn"
    if not isinstance(method, str) or method not in METHODS:
        raise InputError(
            f"method must be one of {list(METHODS)}, or settings such as Learn(PPO()), got {method!r}"
        )
    return method, METHODS[method]


@contextmanager
def job_for(
    problem: Problem, settings: Settings, region: Region, steps: int | None, seed: int
) -> Iterator[Job]:
    exactly = partial(_exact_cost, problem)
    if isinstance(settings, Exact):
        yield Job(ExactSearch(settings, problem), exactly)
    elif isinstance(settings, Oracle):
        yield Job(OracleDescent(settings, problem), exactly)
    else:
        steps = settings.default_steps(problem) if steps is None else steps
        check_whole("steps", steps, MIN_STEPS)
        world, check = sound_world(problem)
        kept = 0 if has_exact_answers(problem) else evaluation_steps(world, steps)
        measure = partial(_sampled_cost, world, kept, seed) if kept else exactly
        recipe, heats = settings.plan(problem, world, check.perturb, steps - kept - check.simulator_steps)
        with learning(world, recipe, heats, check.simulator_steps, region) as learner:
            yield Job(learner, measure, check.simulator_steps)


def _exact_cost(problem: Problem, runner: Runner, policy: Policy, steps_so_far: int) -> Measure:
    return exact_cost(problem, problem.space.numbers(runner.unit), policy, runner.prices)


def _sampled_cost(
    world: World, steps: int, seed: int, runner: Runner, policy: Policy, steps_so_far: int
) -> Measure:
    measure = sampled_cost(world, runner.unit, policy, steps, seed, steps_so_far)
    if measure.means[0] == np.inf:
        what = "still has episodes that do not end: raise steps, or use Discounted or FiniteHorizon"
        fault = SimulatorFault(what, world.space.design_at(runner.unit))
        raise fault.at_step(steps_so_far + measure.steps)
    return measure
