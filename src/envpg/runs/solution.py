"""What a solve returns, and its files: JSON and plain arrays, never a pickle."""

import html
import math
import warnings
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
lazy from matplotlib import pyplot
lazy from matplotlib.figure import Figure

from envpg.core.constraints import ConstraintResult
from envpg.core.controller import Controller
from envpg.core.intervals import Interval
from envpg.core.parameters import describe, shown
from envpg.core.policy import Policy
from envpg.core.problem import Problem
from envpg.errors import InputError
from envpg.runs.fingerprint import Fingerprint, statement_of
from envpg.runs.folder import (
    CHECKPOINTS,
    CUT_SHORT,
    JOB,
    SOLUTION_FILES,
    finish,
    held,
    refuse_unfinished,
    writing,
)
from envpg.runs.history import History
from envpg.runs.policies import from_arrays, to_arrays
from envpg.runs.result import plain, reading, write_result
lazy from envpg.report.figures import all_panels
lazy from envpg.report.page import run_page

_AS_THEY_ARE = "status", "method", "seed", "on_bounds", "simulator_steps", "seconds"
NAMED = 12  # in a message


@dataclass(frozen=True, eq=False)
class Solution:
    """`cost` is that of `policy` on `design`, with the build cost, and no entropy term or perturbation."""

    design: dict[str, Any]
    policy: Policy = field(repr=False)
    cost: float  # inf where it is not known
    cost_interval: Interval  # 95% if sampled, and else a bound
    status: str  # "solved", "infeasible: " and names, "no finite cost", "interrupted" or "failed"
    constraints: dict[str, ConstraintResult]
    gradient: dict[str, Any]  # of the cost, by the name of each continuous parameter
    on_bounds: dict[str, str]  # "low" or "high" for each number that a bound holds back
    method: str
    seed: int
    simulator_steps: int
    seconds: float
    history: History = field(repr=False)
    idle: tuple[str, ...] = ()  # the numbers that had no effect on the dynamics
    fingerprint: Fingerprint | None = field(default=None, repr=False)

    @property
    def warnings(self) -> list[str]:
        """What to know before using this answer."""
        intervals = {"the cost": self.cost_interval} | {
            name: each.interval for name, each in self.constraints.items()
        }
        found = [
            f"The interval of {name} cannot be trusted: {interval.warning}. "
            "If rare or large costs are possible, evaluate with many more steps"
            for name, interval in intervals.items()
            if not interval.trusted
        ]
        if self.idle:
            names = ", ".join(self.idle[:NAMED]) + f" and {len(self.idle) - NAMED:,} more" * (
                len(self.idle) > NAMED
            )
            found.append(
                f"No effect of {names} on the dynamics was seen. Unless the build cost or a constraint "
                "decides it, its value means nothing: check its name and its use"
            )
        return found

    def __str__(self) -> str:
        low, high = map(shown, self.cost_interval)
        interval = f" ({'95%: ' * (self.method != 'exact')}{low} to {high})" * (low != high)
        cost = f"cost {shown(self.cost)}{interval}" if math.isfinite(self.cost) else "cost unknown"
        bounds = ", ".join(f"{name} ({side})" for name, side in self.on_bounds.items())
        lines = [
            f"{self.status}{',' * (':' in self.status)} by {self.method}: {cost}"
            + f" at {describe(self.design)}" * bool(self.design)
        ]
        lines += [f"{name}: {result}" for name, result in self.constraints.items()]
        lines += [f"on a bound: {bounds}"] * bool(bounds)
        return "\n".join(lines + [f"warning: {warning}" for warning in self.warnings])

    def _repr_html_(self) -> str:
        page = html.escape(run_page(plain(_result(self)), self.history))
        # A frame keeps the page's style out of the notebook.
        return f'<iframe sandbox srcdoc="{page}" style="width: 100%; height: 40rem; border: 0"></iframe>'

    def plot(self) -> Figure:
        """The report's figures, as one figure of pyplot's."""
        return all_panels(self.history, self.cost, pyplot.figure(layout="constrained"))

    def save(self, folder: str | Path, *, force: bool = False) -> None:
        """Write a run folder that `envpg.load` opens. An earlier run there is replaced only by force.

        Args:
            folder: Where to write.
            force: Whether to replace a run there.
        """
        with held(folder := Path(folder)):
            refuse_unfinished(folder, force)
            save_held(self, folder, force)
            if self.status not in CUT_SHORT and (folder / CHECKPOINTS / JOB).exists():
                finish(folder)  # Or else resuming the run that was replaced would overwrite this one.


def save_held(solution: Solution, folder: Path, force: bool) -> None:
    with writing(folder, SOLUTION_FILES, force) as draft:
        write_solution(solution, draft)


def write_solution(solution: Solution, folder: Path, **details: Any) -> dict[str, Any]:
    """Write into an existing folder, and return result.json's content, which gains any `details`."""
    np.savez(folder / "policy.npz", **to_arrays(solution.policy))
    solution.history.write(folder / "history.npz")
    if solution.fingerprint is not None:
        np.savez_compressed(folder / "fingerprint.npz", **solution.fingerprint.arrays())
    return write_result(_result(solution) | details, folder)


def load(
    folder: str | Path, problem: Problem | None = None, *, controller: Controller | None = None
) -> Solution:
    """Open a run folder, executing nothing from it.

    Args:
        folder: The run.
        problem: Needed only to call a policy whose simulator has `valid_actions` or `action_features`.
        controller: Needed only to call the policy of a run on a simulator that had one.

    Returns:
        The `Solution` as it was saved.

    Example:
        >>> tables = envpg.Tables(np.zeros((1, 2, 1), int), np.ones((1, 2, 1)), np.array([[3.0, 2.0]]))
        >>> problem = envpg.Problem({}, envpg.TabularModel(lambda design: tables), envpg.AverageCost())
        >>> envpg.solve(problem).save("saved")
        >>> envpg.load("saved").policy(0)
        1
    """
    solution = opened(Path(folder), problem, controller)
    lacks_parameters = controller is None and bool(getattr(solution.policy, "parameters", ()))
    if (
        problem
        and solution.fingerprint
        and not lacks_parameters
        and solution.fingerprint.statement != statement_of(problem.with_controller(controller))
    ):
        what = "was solved with other parameters, constraints or another objective than this problem has"
        warnings.warn(f"{folder} {what}: its design and cost are not this problem's", stacklevel=2)
    return solution


def opened(folder: Path, problem: Problem | None, controller: Controller | None) -> Solution:
    with reading(folder) as result:
        if "curve" in result:
            raise InputError(f"{folder} holds several plans: open one of its folders")
        design, (low, high) = _arrays(result["design"]), result["cost_interval"]
        ends = -math.inf if low is None else low, math.inf if high is None else high
        fingerprint = None
        if "fingerprint.npz" in result.get("files", ()) and (folder / "fingerprint.npz").exists():
            with np.load(folder / "fingerprint.npz") as arrays:
                fingerprint = Fingerprint.of(arrays)
        with np.load(folder / "policy.npz") as policy:
            return Solution(
                design=design,
                policy=from_arrays(policy, design, problem, controller),
                cost=math.inf if result["cost"] is None else result["cost"],
                cost_interval=Interval(ends, result.get("cost_interval_warning")),
                # Format 1 has neither.
                gradient=_arrays(result.get("gradient", {})),
                constraints={
                    name: _constraint(entry) for name, entry in result.get("constraints", {}).items()
                },
                history=History.read(folder / "history.npz"),
                idle=tuple(result.get("idle", ())),
                fingerprint=fingerprint,
                **{name: result[name] for name in _AS_THEY_ARE},
            )


def _result(solution: Solution) -> dict[str, Any]:
    return {
        **{
            name: getattr(solution, name)
            for name in (*_AS_THEY_ARE, "design", "cost", "cost_interval", "gradient", "idle", "warnings")
        },
        "cost_interval_warning": solution.cost_interval.warning,
        "constraints": {
            name: result._asdict() | {"interval_warning": result.interval.warning}
            for name, result in solution.constraints.items()
        },
        "versions": {package: version(package) for package in ("envpg", "jax", "numpy")},
    }


def _array(value: Any) -> Any:
    if isinstance(value, list):
        return np.array(list(map(_array, value)))
    return math.nan if value is None else value


def _arrays(entries: dict[str, Any]) -> dict[str, Any]:
    return {name: _array(value) for name, value in entries.items()}


def _constraint(entry: dict[str, Any]) -> ConstraintResult:
    arrays = _arrays({name: entry[name] for name in ("value", "multiplier")})
    arrays["interval"] = Interval(tuple(map(_array, entry["interval"])), entry.pop("interval_warning", None))
    return ConstraintResult(**entry | arrays)
