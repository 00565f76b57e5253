"""`envpg resume`."""

from typing import Annotated

import typer

import envpg
from envpg.cli.outcome import tell
from envpg.cli.shared import Json, Run, Scheduler, Workers, compiling, executor_for, problem_at
from envpg.errors import InputError
from envpg.runs.folder import place_for, read_job


def resume(
    run: Run,
    target: Annotated[
        str | None,
        typer.Argument(metavar="[FILE.py:NAME]", help="The Problem again. A relay run needs none."),
    ] = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> int:
    """Carry on a run that was stopped or killed."""
    from envpg.runs.result import reading

    if (job := read_job(run)) is None:
        with reading(run) as result:
            return tell(result, run, as_json, f"{run} had already finished: {result['status']}")
    if job.get("command") == "relay":
        with executor_for(workers, scheduler) as executor, compiling():
            return tell(envpg.relay.resume_plans(run, progress=True, executor=executor), run, as_json)
    if target is None:
        raise InputError(f"A run holds no code, so name its problem again: envpg resume {run} FILE.py:NAME")
    with executor_for(workers, scheduler) as executor, problem_at(target) as problem:
        solution = envpg.resume(run, problem, progress=True, executor=executor)
    steps = f"{solution.simulator_steps:,} simulator steps and " if solution.simulator_steps else ""
    with reading(place_for(run, solution.status)) as result:
        return tell(result, run, as_json, f"{solution}\nIt took {steps}{solution.seconds:.1f} s", target)
