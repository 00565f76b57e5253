"""`envpg paper`."""

from typing import Annotated

import typer
from rich.console import Console
from rich.progress import track

from envpg.cli.shared import Force, Out, compiling
from envpg.runs.folder import held, write_csv, writing
lazy from envpg.paper import experiment, figure, table

FILES = "table.csv", "runs.csv", "figure1.png"


def paper(
    out: Out,
    quick: Annotated[
        bool, typer.Option("--quick", help="Two seeds and fewer steps: about three minutes.")
    ] = False,
    seed: Annotated[int, typer.Option(min=0, help="The first of the seeds.")] = 0,
    force: Force = False,
) -> int:
    """Reproduce the paper's Table I and Figure 1, beside envpg's own methods."""
    with held(out), writing(out, FILES, force) as draft, compiling():
        budget = experiment.QUICK if quick else experiment.FULL
        console = Console(stderr=True)
        cases = list(experiment.cases(budget, seed))
        shown = track(cases, "Table I", console=console, transient=True, disable=not console.is_terminal)
        plans = [experiment.run(*case, budget) for case in shown]
        runs = [table.Run.of(plan) for plan in plans]
        write_csv(draft / "runs.csv", table.Run._fields, runs)
        write_csv(draft / "table.csv", table.Cell._fields, table.cells(runs))
        figure.save_figure(plans, draft / "figure1.png")
    print(f"{table.as_text(runs)}\nWrote {out}: see {', '.join(FILES)}")
    return 0 if all(plan.solution.status == "solved" for plan in plans) else 1
