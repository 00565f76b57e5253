"""What a solve returns, and its files: JSON and plain arrays, never a pickle."""

import json
import math
import zipfile
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from envpg.core.constraints import ConstraintResult
from envpg.core.parameters import describe
from envpg.core.policy import Policy
from envpg.core.problem import Problem
from envpg.errors import InputError
from envpg.runs.folder import RESULT, SOLUTION_FILES, writing
from envpg.runs.policies import from_arrays, to_arrays

# docs/runs.md states each format. Every later release must open them all.
FORMAT = 2


class Record(NamedTuple):
    """The best candidate in one situation of a solve."""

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
    cost: float  # inf unless solved
    cost_interval: tuple[float, float]  # 95% if sampled, and else a bound
    status: str  # "solved", "infeasible: " and the constraints' names, "no finite cost" or "failed"
    constraints: dict[str, ConstraintResult]
    gradient: dict[str, Any]  # of the cost, by the name of each continuous parameter
    on_bounds: dict[str, str]  # "low" or "high" for each number that ended there
    method: str
    seed: int
    simulator_steps: int
    seconds: float
    history: History = field(repr=False)

    def __str__(self) -> str:
        low, high = self.cost_interval
        interval = f" (95%: {low:.6g} to {high:.6g})" if f"{low:.6g}" != f"{high:.6g}" else ""
        bounds = ", ".join(f"{name} ({side})" for name, side in self.on_bounds.items())
        line = f"{self.status} by {self.method}: cost {self.cost:.6g}{interval} at {describe(self.design)}"
        constraints = [f"{name}: {result}" for name, result in self.constraints.items()]
        return "\n".join([line, *constraints, *([f"on a bound: {bounds}"] if bounds else [])])

    def save(self, folder: str | Path, *, force: bool = False) -> None:
        """Write a run folder that `envpg.load` opens. An earlier run there is replaced only by force."""
        with writing(Path(folder), SOLUTION_FILES, force) as draft:
            write_solution(self, draft)


def write_solution(solution: Solution, folder: Path, **details: Any) -> dict[str, Any]:
    """Write into an existing folder, and return result.json's content, which gains any `details`."""
    np.savez(folder / "policy.npz", **to_arrays(solution.policy))
    history = dict(vars(solution.history))
    paths = {f"design/{name}": path for name, path in history.pop("design").items()}
    np.savez(folder / "history.npz", **history, **paths)
    result = {
        "format": FORMAT,
        "status": solution.status,
        "method": solution.method,
        "seed": solution.seed,
        "design": _plain(solution.design),
        "gradient": _plain(solution.gradient),
        "constraints": {name: _plain(result._asdict()) for name, result in solution.constraints.items()},
        "on_bounds": solution.on_bounds,
        "cost": _plain(solution.cost),
        "cost_interval": _plain(solution.cost_interval),
        "simulator_steps": solution.simulator_steps,
        "seconds": solution.seconds,
        "versions": {package: version(package) for package in ("envpg", "jax", "numpy")},
        "files": sorted(path.name for path in folder.iterdir()),
        **details,
    }
    (folder / RESULT).write_text(json.dumps(result, indent=2) + "\n", encoding="utf-8")
    return result


def load(folder: str | Path, problem: Problem | None = None) -> Solution:
    """Open a run folder, executing nothing from it.

    `problem` is needed only to call a policy whose simulator has `valid_actions` or `action_features`.
    """
    folder = Path(folder)
    if not (folder / RESULT).is_file():
        raise InputError(f"{folder} is not a run folder: it has no {RESULT}")
    try:
        result = json.loads((folder / RESULT).read_text(encoding="utf-8"))
        if result["format"] not in range(1, FORMAT + 1):
            raise InputError(f"{folder} has format {result['format']}: upgrade envpg, which reads {FORMAT}")
        design = _arrays(result["design"])
        with np.load(folder / "policy.npz") as policy, np.load(folder / "history.npz") as history:
            paths = {name: history[f"design/{name}"] for name in design}
            low, high = result["cost_interval"]
            return Solution(
                design=design,
                policy=from_arrays(policy, design, problem),
                cost=math.inf if result["cost"] is None else result["cost"],
                cost_interval=(-math.inf if low is None else low, math.inf if high is None else high),
                # Format 1 has neither.
                gradient=_arrays(result.get("gradient", {})),
                constraints={
                    name: _constraint(entry) for name, entry in result.get("constraints", {}).items()
                },
                history=History(history["simulator_steps"], history["cost"], history["gradient_norm"], paths),
                **{
                    name: result[name]
                    for name in ("status", "on_bounds", "method", "seed", "simulator_steps", "seconds")
                },
            )
    except InputError:
        raise
    except (OSError, EOFError, ValueError, KeyError, TypeError, zipfile.BadZipFile) as error:
        raise InputError(f"{folder} is not a whole envpg run: {error!r}") from error


def _plain(value: Any) -> Any:
    """As JSON can hold it. That has no infinity."""
    if isinstance(value, dict):
        return {name: _plain(entry) for name, entry in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _array(value: Any) -> Any:
    if isinstance(value, list):
        return np.array(list(map(_array, value)))
    return math.nan if value is None else value


def _arrays(entries: dict[str, Any]) -> dict[str, Any]:
    return {name: _array(value) for name, value in entries.items()}


def _constraint(entry: dict[str, Any]) -> ConstraintResult:
    arrays = {
        "value": _array(entry["value"]),
        "interval": tuple(map(_array, entry["interval"])),
        "multiplier": _array(entry["multiplier"]),
    }
    return ConstraintResult(**entry | arrays)
