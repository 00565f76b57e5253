"""What a run keeps of its problem, so that it is not taken for another's. A run holds no code."""

import hashlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from envpg.core.problem import Problem
from envpg.runs.history import under


class Fingerprint(NamedTuple):
    statement: str  # a digest of what is stated in numbers and names, which every release computes alike
    program: str  # a digest of the code and its data
    compiler: str  # `program` compares only with one that this made
    episodes: dict[str, np.ndarray]  # a transcript of an external simulator

    def arrays(self) -> dict[str, Any]:
        texts = {name: np.array(getattr(self, name)) for name in self._fields[:3]}
        return texts | {f"episodes/{name}": array for name, array in self.episodes.items()}

    @staticmethod
    def of(arrays: Mapping[str, np.ndarray]) -> Fingerprint:
        episodes = under("episodes", arrays)
        return Fingerprint(
            str(arrays["statement"]), str(arrays["program"]), str(arrays["compiler"]), episodes
        )


def statement_of(problem: Problem) -> str:
    """Saved runs hold this digest, so its form must never change."""
    objective = problem.objective
    parameters = [
        (
            name,
            list(getattr(kind, "options", ())),
            kind.discrete,
            [np.asarray(values).tolist() for values in (kind.low, kind.high, kind.start)],
        )
        for name, kind in problem.design.items()
    ]
    constraints = [
        (name, limit.is_expected and limit.quantity, limit.at_most is None, float(limit.bound))
        for name, limit in sorted(problem.constraints.items())
    ]
    totalled = type(objective).__name__, float(objective.discount), int(objective.horizon or 0)
    return hashlib.sha256(repr((parameters, totalled, constraints)).encode()).hexdigest()
