"""`envpg solve`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from envpg.cli.resume import carry_on
from envpg.cli.shared import Force, Json, Method, Out, Scheduler, Seed, Steps, Target, Workers
from envpg.errors import InputError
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
    controller: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="A Controller in the same file, in place of a learned policy."),
    ] = None,
    start: Annotated[
        list[str] | None,
        typer.Option(
            metavar="RUN|NAME=VALUE",
            help="Go on from one earlier run, or from a value. Repeat it for more values.",
        ),
    ] = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    force: Force = False,
    as_json: Json = False,
) -> int:
    """Find the best design and policy for any Problem."""
    asked = {"method": method, "steps": steps, "seed": seed, "starts": starts, "controller": controller}
    with claimed_for_solve(out, force, **asked, start=_start(start or [])):
        return carry_on(out, read_job(out), target, workers, scheduler, as_json)


def _start(texts: list[str]) -> str | dict[str, Any]:
    """A run's folder, or values by name."""
    if len(texts) == 1 and (Path(texts[0]).is_dir() or "=" not in texts[0]):
        return str(Path(texts[0]).resolve())
    values = {}
    for name, equals, text in (text.partition("=") for text in texts):
        if not equals:
            raise InputError(
                f"--start takes one run, or values such as size=2.5 and gains=[1,2], got {name!r}"
            )
        try:
            values[name.strip()] = json.loads(text)
        except ValueError:  # An option of a Choice, or a number such as .5
            values[name.strip()] = text.strip()
    return values
