"""The driver: one loop for every method."""

import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np

from envpg.core.policy import Policy
from envpg.core.problem import Problem
from envpg.core.space import as_numpy
from envpg.driver.jobs import Settings, job_for, named_settings
from envpg.driver.progress import progress_bar
from envpg.driver.sampled import Evaluation
from envpg.errors import SolveError
from envpg.learn.settings import Learn
from envpg.limits import check_whole
from envpg.runs.solution import History, Record, Solution, Status
from envpg.search.race import Race, Standings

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

    with (
        progress_bar(name, progress) as show,
        job_for(problem, settings, steps, seed) as job,
        _threads() as threads,
    ):
        spread = threads.map if job.local.concurrent else map
        race = Race(job.local, problem.design, problem.space, seed, spread)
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


@contextmanager
def _threads() -> Iterator[ThreadPoolExecutor]:
    """Compiled code releases the interpreter, and small programs fill cores best side by side."""
    threads = ThreadPoolExecutor(os.cpu_count())
    try:
        yield threads
    finally:
        threads.shutdown(cancel_futures=True)


def _record(problem: Problem, standings: Standings, heats: int) -> Record:
    best = standings.leaders[0]
    design = as_numpy(problem.space.from_unit(best.unit))
    return Record(standings.heats_run / heats, standings.steps, best.cost, best.gradient_norm, design)
