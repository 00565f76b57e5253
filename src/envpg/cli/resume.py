"""`envpg resume`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from envpg.cli.outcome import tell
from envpg.cli.shared import Json, Run, Scheduler, Workers, compiling, executor_for, problem_at
from envpg.errors import InputError
from envpg.runs.folder import place_for, reopened
lazy from envpg.driver import solve
lazy from envpg.relay.runs import carry_on_plans
lazy from envpg.runs.result import reading


def resume(
    run: Run,
    target: Annotated[
        str | None,
        typer.Argument(metavar="[FILE.py:NAME]", help="The Problem again. A relay run needs none."),
    ] = None,
    controller: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="Its Controller. An unfinished run of `envpg solve` knows the name."
        ),
    ] = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> int:
    """Carry on a run that was stopped or killed."""
    with reopened(run) as job:
        return carry_on(run, job, target, workers, scheduler, as_json, controller)


def carry_on(
    run: Path,
    job: dict[str, Any] | None,
    target: str | None,
    workers: int | None,
    scheduler: str | None,
    as_json: bool,
    controller: str | None = None,
) -> int:
    """For a caller who holds the folder."""
    if target is None and job is None:
        with reading(run) as result:
            return tell(result, run, as_json, f"{run} had already finished: {result['status']}")
    if target is None and job and job.get("command") == "relay":
        with executor_for(workers, scheduler) as executor, compiling():
            return tell(carry_on_plans(run, job, True, executor), run, as_json)
    if target is None:
        raise InputError(f"A run holds no code, so name its problem again: envpg resume {run} FILE.py:NAME")
    if controller is None and job and isinstance(job.get("controller"), str):
        controller = job["controller"]
    with executor_for(workers, scheduler) as executor, problem_at(target, controller) as problem:
        solution = solve.carry_on(run, job, problem, True, None, executor)
    steps = f"{solution.simulator_steps:,} simulator steps and " if solution.simulator_steps else ""
    summary = f"{solution}\nIt took {steps}{solution.seconds:.1f} s"
    summary = summary if job else f"{run} had already finished: {solution}"
    with reading(place_for(run, solution.status)) as result:
        return tell(result, run, as_json, summary, target)
