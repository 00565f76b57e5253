"""The driver: one loop for every method."""

import time
import warnings
from collections.abc import Callable
from concurrent.futures import Executor
from pathlib import Path

import numpy as np

from envpg.core.intervals import Interval
from envpg.driver.answers import Answer
from envpg.driver.bounds import holding_bounds
from envpg.driver.identity import SAME_COST
from envpg.driver.jobs import Config, Job, job_for
from envpg.driver.parallel import runs_of
from envpg.driver.progress import progress_bar
from envpg.driver.sampled import Evaluation, Measure
from envpg.driver.signals import stop_requests
from envpg.errors import SolveError, WorkerError
from envpg.learn.method import Learner
from envpg.runs.checkpoints import Checkpoints, Progress
from envpg.runs.history import History, Record
from envpg.runs.solution import Solution
from envpg.search.halving import SearchState, SuccessiveHalving

CHANGED = "another problem, as the simulator no longer gives the same episodes"
NOT_CONVERGED = "The last local search used up its evaluations before it converged"


def drive(
    config: Config,
    progress: bool,
    callback: Callable[[Record], object] | None,
    executor: Executor | None,
    folder: Path | None,
    began: float,
) -> Solution:
    """`folder` holds the checkpoints, and the solve goes on from the latest."""
    with (
        stop_requests() as stop,
        progress_bar(config.name, progress) as show,
        job_for(config) as job,
        runs_of(job.local, config, executor) as runs,
    ):
        halving = SuccessiveHalving(
            job.local, config.problem.design, job.region, config.seed, runs, config.start.numbers
        )
        rounds = len(job.local.rounds)
        checkpoints = _checkpoints(config, job, folder) if folder else None
        search, records, seconds, former_costs = _carried_on(job, checkpoints)
        began -= seconds

        def so_far() -> Progress:
            return Progress(search, records, time.perf_counter() - began, former_costs)

        try:
            while search.rounds_run < rounds and not (stop.is_set() and records):
                search = halving.run_round(search)
                records += (_record(config, search, rounds),)
                if checkpoints:
                    checkpoints.save_if_due(so_far())
                show(records[-1])
                if callback is not None:
                    callback(records[-1])
            if checkpoints:
                checkpoints.save(so_far())
            cut_short = search.rounds_run < rounds
            answer = job.answer(search.winner, search.steps, cut_short)
        except SolveError as error:
            if checkpoints and records:
                checkpoints.save(so_far())
            if records and isinstance(job.local, Learner) and not isinstance(error, WorkerError):
                error.solution = _failed(config, job, job.local, so_far(), error.step)
            raise
        if checkpoints and not (cut_short or job.identity.is_conclusive):
            # The final episodes show what a few replays may not, such as the price of a rare event.
            if former_costs.size and not np.allclose(
                former_costs, answer.measure.means, rtol=SAME_COST, atol=0
            ):
                raise checkpoints.refusal(CHANGED)
            measured = search._replace(steps=search.steps + answer.measure.steps)
            checkpoints.save(so_far()._replace(search=measured, final_costs=answer.measure.means))
        if search.leaders[0].unconverged and not cut_short:
            warnings.warn(NOT_CONVERGED, stacklevel=3)
        # Even after the last round, so that a caller with more to solve stops too.
        return _solution(config, job, so_far(), answer, "interrupted" if stop.is_set() else None)


def _checkpoints(config: Config, job: Job, folder: Path) -> Checkpoints:
    space = config.problem.space
    unit = space.to_unit(config.problem.example)
    state, design = job.local.start(unit, 0), space.design_at(unit)
    return Checkpoints(folder, config.digest(job), state, design, job.identity.episodes)


def _carried_on(job: Job, checkpoints: Checkpoints | None) -> Progress:
    progress, episodes = (checkpoints and checkpoints.latest()) or (Progress(SearchState()), {})
    is_same, replayed = job.identity.replays(episodes)
    if checkpoints and not is_same:
        raise checkpoints.refusal(CHANGED)
    steps = progress.search.steps + job.steps_so_far + replayed
    return progress._replace(search=progress.search._replace(steps=steps))


def _record(config: Config, search: SearchState, rounds: int) -> Record:
    best = search.winner if search.rounds_run == rounds else search.leaders[0]
    design = config.problem.space.design_at(best.unit)
    return Record(search.rounds_run / rounds, search.steps, best.cost, best.gradient_norm, design)


def _solution(config: Config, job: Job, progress: Progress, answer: Answer, status: str | None) -> Solution:
    policy, measure, idle = answer
    best, space = progress.search.winner, config.problem.space
    evaluation = measure.evaluation(config.problem, space.numbers(best.unit), best.multipliers)
    known = np.isfinite(evaluation.cost)
    return Solution(
        design=space.design_at(best.unit),
        policy=policy,
        cost=evaluation.cost,
        cost_interval=evaluation.cost_interval if known else Interval((-np.inf, np.inf)),
        status=status or _status(evaluation),
        constraints=evaluation.constraints if known else {},
        gradient=space.layout.gradient(best.gradient if measure.gradient is None else measure.gradient),
        on_bounds=holding_bounds(job.region, best, measure.gradient, idle),
        method=config.name,
        seed=config.seed,
        simulator_steps=progress.search.steps + measure.steps,
        seconds=progress.seconds,
        history=History.of(list(progress.records)),
        idle=tuple(np.take(space.labels(), idle).tolist()) if idle else (),
        fingerprint=job.identity.fingerprint(),
    )


def _failed(config: Config, job: Job, learner: Learner, progress: Progress, step: int) -> Solution:
    """The last good design and policy, whose cost is unknown."""
    search, costs = progress.search, 1 + learner.problem.constraints.expected
    unknown = Measure.unknown(costs, max(0, step - search.steps))
    return _solution(config, job, progress, Answer(learner.policy(*search.winner[:2]), unknown, []), "failed")


def _status(evaluation: Evaluation) -> str:
    if not np.isfinite(evaluation.cost):
        return "no finite cost"
    unmet = [name for name, result in evaluation.constraints.items() if not result.met]
    return f"infeasible: {', '.join(unmet)}" if unmet else "solved"
