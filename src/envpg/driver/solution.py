"""What a solve returns."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from envpg.core.policy import Policy
from envpg.core.space import describe

Status = Literal["solved", "no finite cost"]


class Record(NamedTuple):
    """The best candidate at one moment of a solve."""

    progress: float  # from 0 to 1
    simulator_steps: int
    cost: float  # as the method could tell it then
    gradient_norm: float  # with each parameter's range as its unit
    design: dict[str, Any]


@dataclass(frozen=True)
class History:
    """The records of a solve, stacked: each array has a row per record."""

    simulator_steps: np.ndarray
    cost: np.ndarray
    gradient_norm: np.ndarray
    design: dict[str, np.ndarray]

    @staticmethod
    def of(records: list[Record]) -> "History":
        _, steps, costs, norms, designs = zip(*records, strict=True)
        paths = {name: np.array([design[name] for design in designs]) for name in designs[0]}
        return History(np.array(steps), np.array(costs), np.array(norms), paths)


@dataclass(frozen=True, eq=False)
class Solution:
    """`cost` is that of `policy` on `design`, with the build cost, and no entropy term or perturbation."""

    design: dict[str, Any]
    policy: Policy = field(repr=False)
    cost: float
    cost_interval: tuple[float, float]  # 95%; a single point where the cost is exact
    status: Status
    method: str
    seed: int
    simulator_steps: int
    seconds: float
    history: History = field(repr=False)

    def __str__(self) -> str:
        low, high = self.cost_interval
        interval = f" (95%: {low:.6g} to {high:.6g})" if low < high else ""
        return f"{self.status} by {self.method}: cost {self.cost:.6g}{interval} at {describe(self.design)}"
