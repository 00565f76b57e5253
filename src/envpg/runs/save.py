"""Writing a solution: JSON and plain arrays, never a pickle. docs/runs.md states the format."""

import json
import math
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from envpg.core.policy import TablePolicy
from envpg.driver.solution import Solution
from envpg.runs.folder import RESULT

FORMAT = 1


def summary(solution: Solution) -> dict[str, Any]:
    """What result.json holds."""
    finite = math.isfinite(solution.cost)  # JSON has no infinity.
    return {
        "format": FORMAT,
        "status": solution.status,
        "method": solution.method,
        "seed": solution.seed,
        "design": {name: np.asarray(value).tolist() for name, value in solution.design.items()},
        "cost": solution.cost if finite else None,
        "cost_interval": list(solution.cost_interval) if finite else None,
        "simulator_steps": solution.simulator_steps,
        "seconds": round(solution.seconds, 3),
        "versions": {package: version(package) for package in ("envpg", "jax", "numpy")},
    }


def write_solution(solution: Solution, folder: Path, **details: Any) -> dict[str, Any]:
    """Write a solution's files, and return result.json's content, which gains any `details`."""
    assert isinstance(solution.policy, TablePolicy)
    np.savez(folder / "policy.npz", actions=solution.policy.actions)
    history = dict(vars(solution.history))
    paths = {f"design/{name}": path for name, path in history.pop("design").items()}
    np.savez(folder / "history.npz", **history, **paths)
    result = summary(solution) | details
    (folder / RESULT).write_text(json.dumps(result, indent=2) + "\n", encoding="utf-8")
    return result
