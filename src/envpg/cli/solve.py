"""`envpg solve`."""

from typing import Annotated

import typer

from envpg.cli.resume import carry_on
from envpg.cli.shared import Force, Json, Method, Out, Scheduler, Seed, Steps, Target, Workers
from envpg.runs.folder import claimed_for_solve, read_job


def solve(
    target: Target,
    out: Out,
    method: Annotated[
        Method | None, typer.Option(help="By default exact for a model, and else learn.")
    ] = None,
    steps: Steps = None,
    seed: Seed = 0,
    starts: Annotated[
        int | None, typer.Option(min=1, help="How many local searches to begin. Learners share the steps.")
    ] = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    force: Force = False,
    as_json: Json = False,
) -> int:
    """Find the best design and policy for any Problem."""
    with claimed_for_solve(out, force, method, steps, seed, starts):
        return carry_on(out, read_job(out), target, workers, scheduler, as_json)
