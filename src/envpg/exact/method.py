"""The `exact` method: policy iteration, the exact gradient and a quasi-Newton step."""

from dataclasses import dataclass
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array

from envpg.core.parameters import Floats, Points
from envpg.core.policy import TablePolicy
from envpg.core.problem import Problem
from envpg.core.space import DesignSpace
from envpg.exact.policy_iteration import Softness
from envpg.exact.queries import optimal_policy
from envpg.exact.theorem import KnownProblem
from envpg.limits import check_whole
from envpg.search import quasi_newton
from envpg.search.quasi_newton import Descent
from envpg.search.race import Heat, Leg, Runner

LEADERS = 10
MOVES_PER_HEAT = 32
# On a large model the default search is cut, until its local searches times their work come to this.
SEARCH_WORK = 40_000_000


@dataclass(frozen=True)
class Exact:
    """Settings of the `exact` method. `Exact(starts=1, moves=0)` is a plain local search."""

    starts: int | None = None  # by default 32
    moves: int | None = None  # by default 32, and 384 more for each row of `Points`

    def __post_init__(self) -> None:
        for name, least in (("starts", 1), ("moves", 0)):
            if getattr(self, name) is not None:
                check_whole(name, getattr(self, name), least)


class ExactSearch:
    """The local method. Its effort is a number of evaluations."""

    concurrent = True

    def __init__(self, settings: Exact, problem: Problem) -> None:
        self.problem, self.known = problem, KnownProblem.of(problem, problem.example_design())
        rows = sum(kind.count for kind in problem.design.values() if isinstance(kind, Points))
        affordable = SEARCH_WORK // self.known.work(problem.example_design())
        starts = settings.starts or int(np.clip(affordable // 4, 2, 32))
        moves = min(32 + 384 * rows, affordable) if settings.moves is None else settings.moves
        legs = Leg(20, MOVES_PER_HEAT // 3), Leg(60, LEADERS)
        self.heats = [
            Heat(legs, starts=starts),
            *(Heat(legs, moves=min(left, MOVES_PER_HEAT)) for left in range(moves, 0, -MOVES_PER_HEAT)),
            Heat((Leg(200 + 50 * problem.space.size, 1),)),
        ]

    def start(self, unit: Floats, seed: int) -> Descent:
        return quasi_newton.begin(unit)

    def move(self, parent: Descent, unit: Floats) -> Descent:
        return quasi_newton.begin(unit)

    def run(self, state: Descent, effort: int, seed: int) -> Runner:
        with jax.enable_x64(True):
            state = jax.tree.map(
                np.asarray, _descend(self.known, self.problem.space, state, np.array(effort))
            )
        return Runner(
            state, np.asarray(state.point), float(state.cost), float(np.linalg.norm(state.gradient))
        )

    def policy(self, runner: Runner) -> TablePolicy:
        return optimal_policy(self.problem, self.problem.space.from_unit(runner.unit)).greedy


@eqx.filter_jit
def _descend(known: KnownProblem, space: DesignSpace, descent: Descent, evaluations: Any) -> Descent:
    def iterate(state: tuple[Descent, Array]) -> tuple[Descent, Array]:
        descent, left = state
        analysis = known.optimal(space.from_unit(descent.trial), Softness())
        gradient = space.unit_gradient(analysis.gradient)
        return quasi_newton.update(descent, analysis.cost, gradient, space.extent), left - 1

    return jax.lax.while_loop(lambda state: ~state[0].done & (state[1] > 0), iterate, (descent, evaluations))[
        0
    ]
