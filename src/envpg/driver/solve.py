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

from envpg.core.controller import Controller
from envpg.core.problem import Problem
from envpg.driver.identity import finished_solution
from envpg.driver.jobs import Config
from envpg.driver.loop import drive
from envpg.driver.methods import Settings, as_json, from_json, named_settings
from envpg.driver.start import Given, Start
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
    controller: Controller | None = None,
    start: Given = None,
    progress: bool = False,
    callback: Callable[[Record], object] | None = None,
    executor: Executor | None = None,
    out: str | Path | None = None,
    force: bool = False,
    checkpoints: str | Path | None = None,
) -> Solution:
    """Find the best design and its policy. Ctrl-C or SIGTERM returns the best so far.

    Args:
        problem: The problem.
        method: "exact", "learn", "paper", "oracle" or an object of settings. By default it is exact where
            there is a model.
        steps: The most simulator steps to take in all.
        seed: Equal seeds give equal results.
        controller: Your own rule, in place of a learned policy. Its parameters join the design.
        start: A solution or run of this or a similar problem, whose design and policy are gone on from. Or
            values for some parameters.
        progress: Whether to show a bar.
        callback: It gets each `Record` of the history.
        executor: It runs the candidates of a search side by side.
        out: A run folder to write, from which `resume` can carry on.
        force: Whether to replace a run there.
        checkpoints: A folder for checkpoints alone: the same call carries on from what it finds there.

    Returns:
        The `Solution`. Print it, to see its status and warnings.

    Example:
        >>> def tables(design):  # Pay (z - 2)² at every step.
        ...     return envpg.Tables(np.zeros((1, 1), int), np.ones((1, 1)), (design["z"][None] - 2) ** 2)
        >>> problem = envpg.Problem({"z": envpg.Real(0, 5)}, envpg.TabularModel(tables), envpg.AverageCost())
        >>> round(envpg.solve(problem).design["z"], 4)
        2.0
    """
    began, problem = time.perf_counter(), stated(problem, controller)
    checked_executor(executor)
    begin = Start.of(problem, start)
    if out is None:
        config, folder = (
            Config.of(problem, method, steps, seed, begin),
            Path(checkpoints) if checkpoints else None,
        )
        with held(folder) if folder else nullcontext():
            return drive(config, progress, callback, executor, folder, began)
    if checkpoints:
        raise InputError("A run folder has its own checkpoints: give out or checkpoints, not both")
    asked = {"method": method, "steps": steps, "seed": seed, "controller": problem.controller is not None}
    with claimed_for_solve(
        run := Path(out), force, **{name: as_json(value) for name, value in asked.items()}
    ):
        return carry_on(run, read_job(run), problem, progress, callback, executor, begin)


def resume(
    run: str | Path,
    problem: Problem,
    *,
    controller: Controller | None = None,
    progress: bool = False,
    callback: Callable[[Record], object] | None = None,
    executor: Executor | None = None,
) -> Solution:
    """Carry on a run with its own settings, and write the result. A finished run is only opened.

    Args:
        run: Its folder.
        problem: The problem that it was begun for, since a run holds no code. Another is refused.
        controller: Its controller, if it had one.
        progress: Whether to show a bar.
        callback: It gets each `Record` of the history.
        executor: It runs the candidates of a search side by side.

    Returns:
        The `Solution`.

    Example:
        >>> def tables(design):  # Pay (z - 2)² at every step.
        ...     return envpg.Tables(np.zeros((1, 1), int), np.ones((1, 1)), (design["z"][None] - 2) ** 2)
        >>> problem = envpg.Problem({"z": envpg.Real(0, 5)}, envpg.TabularModel(tables), envpg.AverageCost())
        >>> solution = envpg.solve(problem, out="first")
        >>> envpg.resume("first", problem).design == solution.design
        True
    """
    checked_executor(executor)
    with reopened(Path(run)) as job:
        return carry_on(Path(run), job, stated(problem, controller), progress, callback, executor)


def stated(problem: Any, controller: Controller | None) -> Problem:
    if not isinstance(problem, Problem):
        raise InputError(
            f"solve needs an envpg.Problem, got {type(problem).__name__}: for several, use sweep"
        )
    return problem.with_controller(controller)


def carry_on(
    run: Path,
    job: dict[str, Any] | None,
    problem: Problem,
    progress: bool,
    callback: Callable[[Record], object] | None,
    executor: Executor | None,
    start: Start | None = None,
) -> Solution:
    """`resume`, for a caller who holds the folder. A new run is given its `start`, and keeps it."""
    began = time.perf_counter()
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
    if bool(job.get("controller")) != bool(problem.controller):
        raise InputError(
            f"{run} was begun "
            + ("with a controller: give it again" if job.get("controller") else "without a controller")
        )
    if (path := run / CHECKPOINTS / "start.npz").exists():
        start = Start.read(path)
    else:
        (start := start or Start.of(problem, job.get("start"))).write(path)
    if job.get("starts"):
        method = replace(named_settings(problem, method)[1], starts=job["starts"])
    try:
        solution = drive(
            Config.of(problem, method, steps, seed, start),
            progress,
            callback,
            executor,
            run / CHECKPOINTS,
            began,
        )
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
    controller: Controller | None = None,
    executor: Executor | None = None,
) -> list[Solution]:
    """Solve each problem with each seed.

    Args:
        problems: One or several.
        method: As for `solve`.
        seeds: For each problem.
        steps: For each solve.
        controller: For all.
        executor: It runs the solves side by side.

    Returns:
        The solutions, with seeds varying fastest. After Ctrl-C, those that had finished.

    Example:
        >>> def aiming_at(best):
        ...     def tables(design):
        ...         return envpg.Tables(np.array([[0]]), np.array([[1]]), (design["z"][None] - best) ** 2)
        ...     return envpg.Problem({"z": envpg.Real(0, 5)}, envpg.TabularModel(tables), envpg.AverageCost())
        >>> [round(each.design["z"], 4) for each in envpg.sweep([aiming_at(2), aiming_at(3)])]
        [2.0, 3.0]
    """
    checked_executor(executor)
    seeds = list(seeds)
    cases = [
        (problem, seed)
        for problem in ([problems] if isinstance(problems, Problem) else problems)
        for seed in seeds
    ]
    answers = each_result(
        executor, (partial(_portable, problem, method, steps, seed, controller) for problem, seed in cases)
    )
    solutions = {}
    with suppress(KeyboardInterrupt):
        for number, (solution, policy) in answers:
            solutions[number] = replace(
                solution, policy=from_arrays(policy, solution.design, cases[number][0], controller)
            )
            if solution.status == "interrupted":
                break
    if len(solutions) < len(cases):
        warnings.warn(f"Stopped after {len(solutions)} of {len(cases)} solves", stacklevel=2)
    return [solutions[number] for number in sorted(solutions)]


def _portable(
    problem: Problem, method: Any, steps: int | None, seed: int, controller: Controller | None
) -> tuple[Solution, dict[str, Any]]:
    """A policy may hold compiled code, so it travels as the arrays that a run folder would hold."""
    solution = solve(problem, method, steps=steps, seed=seed, controller=controller)
    return replace(solution, policy=None), to_arrays(solution.policy)  # type: ignore[arg-type]
