"""Table I: the published rows beside ours."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from envpg.paper.experiment import METHODS, RELIABILITIES
from envpg.relay import Plan

PUBLISHED = {
    "published Algorithm 1": (12.99, 14.00, 14.80, 15.60),
    "published oracle": (13.00, 13.83, 14.76, 15.27),
}


class Cell(NamedTuple):
    method: str
    reliability: float
    median: float
    lowest: float | None = None
    highest: float | None = None
    seeds: int | None = None


class Run(NamedTuple):
    method: str
    reliability: float
    seed: int
    cost: float
    simulator_steps: int
    seconds: float

    @staticmethod
    def of(plan: Plan) -> Run:
        solution = plan.solution
        spent = solution.simulator_steps, round(solution.seconds, 2)
        return Run(solution.method, plan.site.reliability, solution.seed, plan.cost, *spent)


def cells(runs: list[Run]) -> Iterable[Cell]:
    for method, row in PUBLISHED.items():
        yield from (Cell(method, *column) for column in zip(RELIABILITIES, row, strict=True))
    for method in METHODS:
        for reliability in RELIABILITIES:
            costs = [run.cost for run in runs if (run.method, run.reliability) == (method, reliability)]
            if costs:
                yield Cell(method, reliability, float(np.median(costs)), min(costs), max(costs), len(costs))


def gaps_to_oracle(runs: list[Run]) -> np.ndarray:
    """How far each run of Algorithm 1 ended above the oracle's run from the same start, as a share."""
    oracle = {(run.reliability, run.seed): run.cost for run in runs if run.method == "oracle"}
    return np.array(
        [run.cost / oracle[run.reliability, run.seed] - 1 for run in runs if run.method == "paper"]
    )


def as_text(runs: list[Run]) -> str:
    rows = {"reliability": [f"{reliability:.2f}" for reliability in RELIABILITIES]}
    for cell in cells(runs):
        interval = f" ({cell.lowest:.2f}-{cell.highest:.2f})" if cell.seeds else ""
        rows.setdefault(cell.method, []).append(f"{cell.median:.2f}{interval}")
    lines = [f"{name:22}{''.join(f'{text:21}' for text in row)}".rstrip() for name, row in rows.items()]
    gaps = gaps_to_oracle(runs)
    note = (
        "Ours: the median (lowest-highest) over seeds of each policy's own cost. From equal starts, paper "
        f"ends {gaps.mean():+.2%} from the oracle on average, and {abs(gaps).mean():.2%} ignoring sign."
    )
    return "\n".join([*lines, "", note])
