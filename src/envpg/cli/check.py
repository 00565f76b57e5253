"""`envpg check`."""

from typing import Annotated

import typer

import envpg
from envpg.cli.shared import Seed, Target, problem_at


def check(
    target: Target,
    quick: Annotated[
        bool, typer.Option("--quick", help="Only the short probes, without comparing gradients.")
    ] = False,
    seed: Seed = 0,
) -> int:
    """Look for faults that would give a wrong design gradient without any error."""
    with problem_at(target) as problem:
        found = envpg.check(problem, steps=0, seed=seed) if quick else envpg.check(problem, seed=seed)
    print(found)
    return 0 if found.ok else 2
