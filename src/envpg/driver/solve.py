"""The driver: one loop for every method."""

import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from envpg.core.external import SimulatorFault
from envpg.core.parameters import Floats
from envpg.core.policy import Policy
from envpg.core.problem import Problem
from envpg.core.space import as_numpy
from envpg.driver.evaluate import evaluate, has_exact_answers
from envpg.driver.progress import progress_bar
from envpg.driver.sampled import Evaluation, evaluation_steps, sampled_cost, sound_world
from envpg.errors import InputError, SolveError
from envpg.exact.method import Exact, ExactSearch
from envpg.exact.oracle import Oracle, OracleDescent
from envpg.learn.method import learning
from envpg.learn.settings import PAPER, Learn
from envpg.limits import MIN_STEPS, check_whole
from envpg.runs.solution import History, Record, Solution, Status
from envpg.search.race import LocalMethod, Race, Standings

Settings = Exact | Learn | Oracle
METHODS: dict[str, Settings] = {"exact": Exact(), "learn": Learn(), "paper": PAPER, "oracle": Oracle()}

# A number this close to a bound, as a share of its range, is reported as on it: a learner never quite rests.
BOUND_TOLERANCE = 2e-3


class _Job(NamedTuple):
    """A method at work on a problem."""

    local: LocalMethod
    measure: Callable[[Floats, Policy, int], Evaluation]
    steps_so_far: int = 0


def solve(
    problem: Problem,
    method: str | Settings | None = None,
    *,
    steps: int | None = None,
    seed: int = 0,
    progress: bool = False,
    callback: Callable[[Record], object] | None = None,
) -> Solution:
    """Find the best design and its policy.

    `method` is "exact", "learn", "paper", "oracle" or an object of settings; by default exact where
    there is a model. `steps` caps all simulator steps. `callback` gets each record of the history.
    """
    began = time.perf_counter()
    settings = _settings(problem, method)
    name = "paper" if settings == PAPER else type(settings).__name__.lower()
    check_whole("seed", seed, 0)
    records: list[Record] = []

    def solution(status: Status, policy: Policy, evaluation: Evaluation) -> Solution:
        return Solution(
            design=as_numpy(records[-1].design),
            policy=policy,
            cost=evaluation.cost,
            cost_interval=evaluation.cost_interval,
            status=status,
            on_bounds=problem.space.on_bounds(standings.leaders[0].unit, BOUND_TOLERANCE),
            method=name,
            seed=int(seed),
            simulator_steps=standings.steps + evaluation.simulator_steps,
            seconds=time.perf_counter() - began,
            history=History.of(records),
        )

    # Compiled code releases the interpreter, and small programs fill cores better side by side.
    with (
        progress_bar(name, progress) as show,
        _job(problem, settings, steps, seed) as job,
        _threads() as threads,
    ):
        race = Race(
            job.local, problem.design, problem.space, seed, threads.map if job.local.concurrent else map
        )
        standings = Standings(steps=job.steps_so_far)
        try:
            while standings.heats_run < len(job.local.heats):
                standings = race.run_heat(standings)
                records.append(_record(problem, standings, len(job.local.heats)))
                show(records[-1])
                if callback is not None:
                    callback(records[-1])
            policy = job.local.policy(standings.leaders[0])
            evaluation = job.measure(standings.leaders[0].unit, policy, standings.steps)
        except SolveError as error:
            if records and isinstance(settings, Learn):
                unknown = Evaluation(np.inf, (-np.inf, np.inf), max(0, error.step - standings.steps))
                error.solution = solution("failed", job.local.policy(standings.leaders[0]), unknown)
            raise
    return solution("solved" if np.isfinite(evaluation.cost) else "no finite cost", policy, evaluation)


def _settings(problem: Problem, method: str | Settings | None) -> Settings:
    if method is None:
        method = "exact" if has_exact_answers(problem) else "learn"
    if isinstance(method, Settings):
        return method
    if not isinstance(method, str) or method not in METHODS:
        raise InputError(
            f"method must be one of {list(METHODS)}, or settings such as Learn(PPO()), got {method!r}"
        )
    return METHODS[method]


@contextmanager
def _job(problem: Problem, settings: Settings, steps: int | None, seed: int) -> Iterator[_Job]:
    def exactly(unit: Floats, policy: Policy, steps_so_far: int) -> Evaluation:
        return evaluate(problem, problem.space.from_unit(unit), policy)

    if not isinstance(settings, Learn):
        yield _Job(
            ExactSearch(settings, problem)
            if isinstance(settings, Exact)
            else OracleDescent(settings, problem),
            exactly,
        )
        return

    steps = settings.default_steps(problem) if steps is None else steps
    check_whole("steps", steps, MIN_STEPS)
    world, check = sound_world(problem)
    kept = 0 if has_exact_answers(problem) else evaluation_steps(world, steps)

    def by_sampling(unit: Floats, policy: Policy, steps_so_far: int) -> Evaluation:
        evaluation = sampled_cost(world, unit, policy, kept, seed, steps_so_far)
        if evaluation.cost == np.inf:
            what = "still has episodes that do not end: raise steps, or use Discounted or FiniteHorizon"
            raise SimulatorFault(what, problem.space.from_unit(unit)).at_step(
                steps_so_far + evaluation.simulator_steps
            )
        return evaluation

    left = steps - kept - check.simulator_steps
    recipe, heats = settings.plan(problem, world, check.perturb, left)
    with learning(world, recipe, heats, check.simulator_steps) as learner:
        yield _Job(learner, by_sampling if kept else exactly, check.simulator_steps)


@contextmanager
def _threads() -> Iterator[ThreadPoolExecutor]:
    threads = ThreadPoolExecutor(os.cpu_count())
    try:
        yield threads
    finally:
        threads.shutdown(cancel_futures=True)


def _record(problem: Problem, standings: Standings, heats: int) -> Record:
    best = standings.leaders[0]
    design = as_numpy(problem.space.from_unit(best.unit))
    return Record(standings.heats_run / heats, standings.steps, best.cost, best.gradient_norm, design)
