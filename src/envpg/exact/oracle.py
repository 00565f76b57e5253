"""The paper's oracle: Algorithm 1's start, schedule and design step, with the exact soft gradient."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from envpg.core.compiling import compiled
from envpg.core.parameters import Floats
from envpg.core.policy import TablePolicy
from envpg.core.problem import Problem
from envpg.errors import InputError
from envpg.exact.known import KnownProblem
from envpg.exact.optimum import optimal_policy
from envpg.exact.policy_iteration import Softness
from envpg.exact.theorem import Query, analyse
from envpg.search.annealing import PAPER_ANNEALING, Annealing, Schedule
from envpg.search.halving import Candidate, single_rounds
from envpg.search.optimiser import CLIPPED_ADAM, DesignState


@dataclass(frozen=True)
class Oracle:
    """Settings of the yardstick for `paper`. To solve a model, `exact` is better and faster.

    Args:
        annealing: The schedule, which is by default that of `paper`.
        iterations: How many design steps to take.

    Example:
        >>> method = envpg.Oracle(iterations=500)
    """

    annealing: Annealing = PAPER_ANNEALING
    iterations: int = 2_600

    def __post_init__(self) -> None:
        if self.iterations < 1:
            raise InputError(f"iterations must be at least 1, got {self.iterations}")


class _State(NamedTuple):
    design: DesignState
    step_cost: Array  # the unit of temperature, as for the learner
    cost: Array


class OracleDescent:
    """The local method."""

    concurrent = True

    def __init__(self, settings: Oracle, problem: Problem) -> None:
        if problem.constraints or problem.space.discrete.any() or problem.controller:
            raise InputError(
                'The oracle takes no constraints, no discrete parameter and no controller: use method="exact"'
            )
        with jax.enable_x64(True):
            self.problem, self.known = problem, KnownProblem.of(problem).on_device()
        self.rounds = single_rounds(Schedule(settings.annealing, settings.iterations).split())

    def start(self, unit: Floats, seed: int) -> _State:
        with jax.enable_x64(True):
            return jax.device_get(
                _State(DesignState.init(CLIPPED_ADAM, jnp.asarray(unit)), jnp.ones(()), jnp.zeros(()))
            )

    def move(self, parent: _State, unit: Floats) -> _State:
        return self.start(unit, 0)

    def run(self, state: _State, effort: Schedule, seed: int) -> Candidate:
        with jax.enable_x64(True):
            state = jax.device_get(_descend(self.known, state, jax.tree.map(np.array, effort)))
        return Candidate(
            state, np.asarray(state.design.unit), float(state.cost), float(state.design.gradient_norm)
        )

    def policy(self, state: _State, unit: Floats) -> TablePolicy:
        return optimal_policy(self.problem, self.problem.space.design_at(unit)).greedy


@compiled
def _descend(known: KnownProblem, state: _State, schedule: Schedule) -> _State:
    space = known.space

    def iterate(iteration: Array, state: _State) -> _State:
        hyper, numbers = schedule.at(iteration), space.numbers(state.design.unit)
        analysis = analyse(known, Query(numbers, Softness(hyper.temperature * state.step_cost)))
        design = state.design.step(
            CLIPPED_ADAM, analysis.gradient * space.scale, hyper.design_rate, space.extent
        )
        costs = abs(known.generalised_q(numbers, jnp.zeros(analysis.values.shape[-1])))
        step_cost = (analysis.flows * costs).sum() / analysis.flows.sum()
        return _State(design, jnp.where(step_cost > 0, step_cost, 1.0), analysis.cost)

    return jax.lax.fori_loop(0, schedule.iterations, iterate, state)
