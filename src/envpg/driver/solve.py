"""The driver: one loop for every method."""

import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np

from envpg.core.policy import Policy
from envpg.core.problem import Problem
from envpg.driver.jobs import Settings, job_for, named_settings
from envpg.driver.progress import progress_bar
from envpg.driver.sampled import Evaluation, Measure
from envpg.errors import SolveError
from envpg.learn.settings import Learn
from envpg.limits import check_whole
from envpg.runs.solution import History, Record, Solution
from envpg.search.race import Race, Standings
from envpg.search.region import Region

# A number this close to a bound, as a share of its range, is reported as on it: a learner never quite rests.
BOUND_TOLERANCE = 2e-3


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
    name, settings = named_settings(problem, method)
    check_whole("seed", seed, 0)
    records: list[Record] = []

    def solution(policy: Policy, measure: Measure, failed: bool = False) -> Solution:
        best, space = standings.winner, problem.space
        evaluation = measure.evaluation(problem, space.numbers(best.unit), best.prices)
        gradient = best.gradient if measure.gradient is None else measure.gradient
        return Solution(
            design=space.design_at(best.unit),
            policy=policy,
            cost=evaluation.cost,
            cost_interval=(-np.inf, np.inf) if failed else evaluation.cost_interval,
            status="failed" if failed else _status(evaluation),
            constraints={} if failed else evaluation.constraints,
            gradient=space.layout.gradient(gradient),
            on_bounds=space.on_bounds(best.unit, BOUND_TOLERANCE),
            method=name,
            seed=int(seed),
            simulator_steps=standings.steps + measure.steps,
            seconds=time.perf_counter() - began,
            history=History.of(records),
        )

    region = Region(problem)
    with (
        progress_bar(name, progress) as show,
        job_for(problem, settings, region, steps, seed) as job,
        _threads() as threads,
    ):
        spread = threads.map if job.local.concurrent else map
        race = Race(job.local, problem.design, region, seed, spread)
        standings = Standings(steps=job.steps_so_far)
        try:
            while standings.heats_run < len(job.local.heats):
                standings = race.run_heat(standings)
                records.append(_record(problem, standings, len(job.local.heats)))
                show(records[-1])
                if callback is not None:
                    callback(records[-1])
            policy = job.local.policy(standings.winner)
            return solution(policy, job.measure(standings.winner, policy, standings.steps))
        except SolveError as error:
            if records and isinstance(settings, Learn):
                costs = 1 + region.limits.expected
                unknown = Measure(
                    np.full(costs, np.inf), np.zeros(costs), max(0, error.step - standings.steps)
                )
                error.solution = solution(job.local.policy(standings.winner), unknown, failed=True)
            raise


def _status(evaluation: Evaluation) -> str:
    if not np.isfinite(evaluation.cost):
        return "no finite cost"
    unmet = [name for name, result in evaluation.constraints.items() if not result.met]
    return f"infeasible: {', '.join(unmet)}" if unmet else "solved"


@contextmanager
def _threads() -> Iterator[ThreadPoolExecutor]:
    """Compiled code releases the interpreter, and small programs fill cores best side by side."""
    threads = ThreadPoolExecutor(os.cpu_count())
    try:
        yield threads
    finally:
        threads.shutdown(cancel_futures=True)


def _record(problem: Problem, standings: Standings, heats: int) -> Record:
    best = standings.winner if standings.heats_run == heats else standings.leaders[0]
    design = problem.space.design_at(best.unit)
    return Record(standings.heats_run / heats, standings.steps, best.cost, best.gradient_norm, design)
