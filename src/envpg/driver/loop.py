"""The driver: one loop for every method."""

import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from envpg.core.policy import Policy
from envpg.driver.jobs import Brief, Job, job_for
from envpg.driver.progress import progress_bar
from envpg.driver.sampled import Evaluation, Measure
from envpg.driver.spread import runs_of
from envpg.errors import SolveError, WorkerError
from envpg.learn.method import Learner
from envpg.runs.checkpoints import Checkpoints, Progress
from envpg.runs.history import History, Record
from envpg.runs.solution import Solution
from envpg.search.race import Race, Standings

# A number this close to a bound, as a share of its range, is reported as on it: a learner never quite rests.
BOUND_TOLERANCE = 2e-3
RESTLESS = "The last local search used up its evaluations before it came to rest"


def drive(
    brief: Brief,
    progress: bool,
    callback: Callable[[Record], object] | None,
    executor: Executor | None,
    folder: Path | None,
    began: float,
) -> Solution:
    """`folder` holds the checkpoints, and the solve goes on from the latest."""
    with (
        _stop_requests() as stop,
        progress_bar(brief.name, progress) as show,
        job_for(brief) as job,
        runs_of(job.local, brief, executor) as runs,
    ):
        race = Race(job.local, brief.problem.design, job.region, brief.seed, runs)
        heats = len(job.local.heats)
        checkpoints = folder and _checkpoints(brief, job, folder)
        standings, records, seconds = (checkpoints and checkpoints.latest()) or Progress(Standings())
        standings = standings._replace(steps=standings.steps + job.steps_so_far)
        began -= seconds

        def so_far() -> Progress:
            return Progress(standings, records, time.perf_counter() - began)

        try:
            while standings.heats_run < heats and not (stop.is_set() and records):
                standings = race.run_heat(standings)
                records += (_record(brief, standings, heats),)
                if checkpoints:
                    checkpoints.save_if_due(so_far())
                show(records[-1])
                if callback is not None:
                    callback(records[-1])
            if checkpoints:
                checkpoints.save(so_far())
            cut_short = standings.heats_run < heats
            policy, measure = job.answer(standings.winner, standings.steps, cut_short)
        except SolveError as error:
            if checkpoints and records:
                checkpoints.save(so_far())
            if records and isinstance(job.local, Learner) and not isinstance(error, WorkerError):
                error.solution = _failed(brief, job.local, so_far(), error.step)
            raise
        if standings.leaders[0].restless and not cut_short:
            warnings.warn(RESTLESS, stacklevel=3)
        # Even after the last heat, so that a caller with more to solve stops too.
        return _solution(brief, so_far(), policy, measure, "interrupted" if stop.is_set() else None)


def _checkpoints(brief: Brief, job: Job, folder: Path) -> Checkpoints:
    space = brief.problem.space
    unit = space.to_unit(brief.problem.example)
    return Checkpoints(folder, brief.fingerprint(job), job.local.start(unit, 0), space.design_at(unit))


def _record(brief: Brief, standings: Standings, heats: int) -> Record:
    best = standings.winner if standings.heats_run == heats else standings.leaders[0]
    design = brief.problem.space.design_at(best.unit)
    return Record(standings.heats_run / heats, standings.steps, best.cost, best.gradient_norm, design)


def _solution(
    brief: Brief, progress: Progress, policy: Policy, measure: Measure, status: str | None
) -> Solution:
    best, space = progress.standings.winner, brief.problem.space
    evaluation = measure.evaluation(brief.problem, space.numbers(best.unit), best.prices)
    known = np.isfinite(evaluation.cost)
    return Solution(
        design=space.design_at(best.unit),
        policy=policy,
        cost=evaluation.cost,
        cost_interval=evaluation.cost_interval if known else (-np.inf, np.inf),
        status=status or _status(evaluation),
        constraints=evaluation.constraints if known else {},
        gradient=space.layout.gradient(best.gradient if measure.gradient is None else measure.gradient),
        on_bounds=space.on_bounds(best.unit, BOUND_TOLERANCE),
        method=brief.name,
        seed=brief.seed,
        simulator_steps=progress.standings.steps + measure.steps,
        seconds=progress.seconds,
        history=History.of(list(progress.records)),
    )


def _failed(brief: Brief, learner: Learner, progress: Progress, step: int) -> Solution:
    """The last good design and policy, whose cost is unknown."""
    standings, costs = progress.standings, 1 + learner.world.limits.expected
    unknown = Measure(np.full(costs, np.inf), np.zeros(costs), max(0, step - standings.steps))
    return _solution(brief, progress, learner.policy(standings.winner), unknown, "failed")


def _status(evaluation: Evaluation) -> str:
    if not np.isfinite(evaluation.cost):
        return "no finite cost"
    unmet = [name for name, result in evaluation.constraints.items() if not result.met]
    return f"infeasible: {', '.join(unmet)}" if unmet else "solved"


@contextmanager
def _stop_requests() -> Iterator[threading.Event]:
    """The first Ctrl-C asks for a stop after the heat in progress, and a second stops at once."""
    stop = threading.Event()
    in_main_thread = threading.current_thread() is threading.main_thread()
    if not in_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield stop
        return

    def request(*_: Any) -> None:
        if stop.is_set():
            raise KeyboardInterrupt
        stop.set()

    signal.signal(signal.SIGINT, request)
    try:
        yield stop
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
