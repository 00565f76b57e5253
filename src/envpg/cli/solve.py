"""`envpg solve`."""

import json
from typing import Annotated

import typer

from envpg.cli.shared import Force, Json, Method, Out, Seed, Steps, Target, problem_at
from envpg.errors import SolveError
from envpg.runs.folder import RESULT, SOLUTION_FILES, writing


def solve(
    target: Target,
    out: Out,
    method: Annotated[
        Method | None, typer.Option(help="By default exact for a model, and else learn.")
    ] = None,
    steps: Steps = None,
    seed: Seed = 0,
    force: Force = False,
    as_json: Json = False,
) -> int:
    """Find the best design and policy for any Problem."""
    try:
        with writing(out, SOLUTION_FILES, force) as draft:
            problem = problem_at(target)
            from envpg.driver.solve import solve
            from envpg.runs.solution import write_solution

            solution = solve(problem, method and method.value, steps=steps, seed=seed, progress=True)
            result = write_solution(solution, draft)
    except SolveError as error:
        if error.solution is not None:
            # A failure never replaces an earlier run.
            kept = out / "failed" if (out / RESULT).exists() else out
            error.solution.save(kept, force=True)
            error.add_note(f"The progress so far is in {kept}")
        raise
    spent = f"{solution.simulator_steps:,} simulator steps and {solution.seconds:.1f} s"
    print(json.dumps(result, indent=2) if as_json else f"{solution}\nWrote {out}, after {spent}")
    return 0 if solution.status == "solved" else 1
