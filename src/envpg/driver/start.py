"""Where a solve begins, if it goes on from an earlier solution or a given design."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from envpg.core.parameters import Choice, Floats
from envpg.core.policy import Policy
from envpg.core.problem import Problem
from envpg.core.space import Design
from envpg.driver.players import policy_player
from envpg.driver.sampled import checked_for_sampling
from envpg.envs.controller_policy import ControllerPolicy
from envpg.envs.players import Player
from envpg.envs.problem import SampledProblem
from envpg.errors import InputError, suggestion
from envpg.runs.folder import replacing
from envpg.runs.history import under
from envpg.runs.policies import WaitingPolicy, from_arrays, to_arrays
from envpg.runs.solution import Solution, opened

Given = Solution | Design | str | Path | None


class Start(NamedTuple):
    numbers: Floats  # NaN where none was given
    policy: Policy | None = None

    @staticmethod
    def of(problem: Problem, given: Given) -> Start:
        given = opened(Path(given), None, None) if isinstance(given, str | Path) else given
        numbers = {name: np.full(kind.shape, np.nan) for name, kind in problem.design.items()}
        if isinstance(given, Solution):
            numbers |= _carried_over(problem, given.design)
            if numbers and not numbers.keys() & given.design.keys():
                warnings.warn("The start has none of this problem's parameters", stacklevel=3)
        elif isinstance(given, Mapping):
            for name in given.keys() - numbers.keys():
                raise InputError(
                    f"start has a value for {name!r}, which is no parameter{suggestion(name, numbers)}"
                )
            numbers |= {name: problem.design[name].numbers(name, value) for name, value in given.items()}
        elif given is not None:
            raise InputError(f"start must be a Solution, a run's folder or a design, got {given!r}")
        start, policy = Start(problem.space.flatten(numbers)), getattr(given, "policy", None)
        if problem.controller or policy is None:
            return start
        if isinstance(policy, ControllerPolicy) and policy.table is None and policy.controller is None:
            warnings.warn(
                "The start's controller was not loaded with it, so only its design is used", stacklevel=4
            )
            return start
        return start._replace(policy=(isinstance(policy, ControllerPolicy) and policy.table) or policy)

    def filled(self, problem: Problem) -> Floats:
        return np.where(np.isnan(self.numbers), problem.example, self.numbers)

    def teacher(
        self, problem: Problem, sampled: SampledProblem
    ) -> tuple[SampledProblem, Player, Floats] | None:
        """The policy as a player, with a problem and a design to play on. It raises if it does not fit."""
        policy, numbers = self.policy, self.filled(problem)
        if not isinstance(policy, ControllerPolicy):
            if isinstance(policy, WaitingPolicy):
                policy = from_arrays(policy.arrays, problem.space.layout.design(numbers), problem, None)
            return sampled, policy_player(policy, problem, sampled)[0], problem.space.to_unit(numbers)
        if policy.controller is None:  # The run is being resumed, and its checkpoint holds what was learned.
            return None
        controlled = problem.with_controller(policy.controller)
        design = problem.space.layout.design(numbers) | {
            name: policy.design[name] for name in policy.parameters
        }
        sampled, _, agent = checked_for_sampling(controlled)[0]
        assert agent is not None
        return sampled, agent.player(), controlled.space.to_unit(controlled.checked(design))

    def write(self, path: Path) -> None:
        arrays = {} if self.policy is None else to_arrays(self.policy)
        with replacing(path) as file:
            np.savez(
                file, numbers=self.numbers, **{f"policy/{name}": array for name, array in arrays.items()}
            )

    @staticmethod
    def read(path: Path) -> Start:
        with np.load(path) as file:
            arrays = under("policy", file)
            return Start(file["numbers"], from_arrays(arrays, {}, None, None) if arrays else None)


def _carried_over(problem: Problem, design: Design) -> dict[str, Any]:
    """What fits of a similar problem's design, moved inside this one's bounds."""
    numbers = {}
    for name in problem.design.keys() & design.keys():
        kind, value = problem.design[name], design[name]
        try:
            if not isinstance(kind, Choice):
                value = np.clip(np.round(value) if kind.discrete else value, kind.low, kind.high)
            numbers[name] = kind.numbers(name, value)
        except TypeError, ValueError:
            warnings.warn(
                f"The start's value of {name!r} does not fit this problem, so it is not used", stacklevel=5
            )
    return numbers
