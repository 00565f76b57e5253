"""`envpg check`."""

from typing import Annotated

import typer

from envpg.cli.shared import Seed, Target, problem_at


def check(
    target: Target,
    quick: Annotated[
        bool, typer.Option("--quick", help="Only the short probes, without comparing gradients.")
    ] = False,
    seed: Seed = 0,
) -> int:
    """Look for faults that would give a wrong design gradient without any error."""
    problem = problem_at(target)
    from envpg.driver.check import check

    found = check(problem, steps=0, seed=seed) if quick else check(problem, seed=seed)
    print(found)
    return 0 if found.ok else 2
