"""Solving: once, again from where a run stopped, or for many problems and seeds."""

import time
import warnings
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from envpg.core.problem import Problem
from envpg.driver.identity import finished_solution
from envpg.driver.jobs import Brief, Settings, as_json, check_problem, from_json, named_settings
from envpg.driver.loop import drive
from envpg.errors import InputError, SolveError, WorkerError
from envpg.parcels import checked_executor, each_result
from envpg.runs.folder import (
    CHECKPOINTS,
    JOB,
    claimed_for_solve,
    finish,
    held,
    is_plan,
    place_for,
    read_job,
    recorded,
    reopened,
    resumable,
)
from envpg.runs.history import Record
from envpg.runs.policies import from_arrays, to_arrays
from envpg.runs.solution import Solution, save_held


def solve(
    problem: Problem,
    method: str | Settings | None = None,
    *,
    steps: int | None = None,
    seed: int = 0,
    progress: bool = False,
    callback: Callable[[Record], object] | None = None,
    executor: Executor | None = None,
    out: str | Path | None = None,
    force: bool = False,
    checkpoints: str | Path | None = None,
) -> Solution:
    """Find the best design and its policy.

    `method` is "exact", "learn", "paper", "oracle" or an object of settings; by default exact where
    there is a model. `steps` caps all simulator steps. `callback` gets each record of the history.
    `executor` runs the candidates of a search side by side. Ctrl-C or SIGTERM returns the best so far.

    `out` is a run folder to write, from which `resume` can carry on; `force` replaces a run there.
    `checkpoints` is a folder for checkpoints alone: the same call carries on from what it finds there.
    """
    began = time.perf_counter()
    checked_executor(executor)
    if out is None:
        brief, folder = Brief.of(problem, method, steps, seed), Path(checkpoints) if checkpoints else None
        with held(folder) if folder else nullcontext():
            return drive(brief, progress, callback, executor, folder, began)
    if checkpoints:
        raise InputError("A run folder has its own checkpoints: give out or checkpoints, not both")
    with claimed_for_solve(run := Path(out), force, *map(as_json, (method, steps, seed))):
        return carry_on(run, read_job(run), problem, progress, callback, executor)


def resume(
    run: str | Path,
    problem: Problem,
    *,
    progress: bool = False,
    callback: Callable[[Record], object] | None = None,
    executor: Executor | None = None,
) -> Solution:
    """Carry on a run with its own settings, and write the result. A finished run is only opened.

    Either is refused if it was begun for another problem.
    """
    checked_executor(executor)
    with reopened(Path(run)) as job:
        return carry_on(Path(run), job, problem, progress, callback, executor)


def carry_on(
    run: Path,
    job: dict[str, Any] | None,
    problem: Problem,
    progress: bool,
    callback: Callable[[Record], object] | None,
    executor: Executor | None,
) -> Solution:
    """`resume`, for a caller who holds the folder."""
    began = time.perf_counter()
    check_problem(problem)
    if job is None and not is_plan(recorded(run)):
        return finished_solution(run, problem)
    if job is None or job.get("command") != "solve":
        raise InputError(
            f"{run} is a relay run, which takes no problem: use envpg resume RUN, or envpg.relay.resume_plans"
        )
    try:
        method, steps, seed = from_json(job["method"]), job["steps"], job["seed"]
    except (KeyError, TypeError) as error:
        raise InputError(f"{run / CHECKPOINTS / JOB} is damaged: {error!r}") from None
    if job.get("starts"):
        method = replace(named_settings(problem, method)[1], starts=job["starts"])
    try:
        brief = Brief.of(problem, method, steps, seed)
        solution = drive(brief, progress, callback, executor, run / CHECKPOINTS, began)
    except WorkerError:
        raise
    except SolveError as error:
        if error.solution is None:
            if not any((run / CHECKPOINTS).glob("state-*")):
                finish(run)  # There is nothing to carry on from.
        else:
            save_held(error.solution, kept := place_for(run, "failed"), force=True)
            error.add_note(f"The progress so far is in {kept}")
        raise
    with resumable(run):
        save_held(solution, place_for(run, solution.status), force=True)
    if solution.status != "interrupted":
        finish(run)
    return solution


def sweep(
    problems: Problem | Iterable[Problem],
    method: str | Settings | None = None,
    *,
    seeds: Iterable[int] = (0,),
    steps: int | None = None,
    executor: Executor | None = None,
) -> list[Solution]:
    """Solve each problem with each seed, side by side on `executor`. Seeds vary fastest in the list.

    After Ctrl-C, the list holds those that had finished.
    """
    checked_executor(executor)
    seeds = list(seeds)
    cases = [
        (problem, seed)
        for problem in ([problems] if isinstance(problems, Problem) else problems)
        for seed in seeds
    ]
    answers = each_result(
        executor, (partial(_portable, problem, method, steps, seed) for problem, seed in cases)
    )
    solutions = {}
    with suppress(KeyboardInterrupt):
        for number, (solution, policy) in answers:
            solutions[number] = replace(
                solution, policy=from_arrays(policy, solution.design, cases[number][0])
            )
            if solution.status == "interrupted":
                break
    if len(solutions) < len(cases):
        warnings.warn(f"Stopped after {len(solutions)} of {len(cases)} solves", stacklevel=2)
    return [solutions[number] for number in sorted(solutions)]


def _portable(problem: Problem, method: Any, steps: int | None, seed: int) -> tuple[Solution, dict[str, Any]]:
    """A policy may hold compiled code, so it travels as the arrays that a run folder would hold."""
    solution = solve(problem, method, steps=steps, seed=seed)
    return replace(solution, policy=None), to_arrays(solution.policy)  # type: ignore[arg-type]
