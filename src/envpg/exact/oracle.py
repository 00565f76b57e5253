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
from envpg.exact.theorem import Question, analyse
from envpg.search.annealing import PAPER_ANNEALING, Annealing, Schedule, Walk
from envpg.search.halving import Candidate, lone_rounds


@dataclass(frozen=True)
class Oracle:
    """Settings of the yardstick for `paper`. To solve a model, `exact` is better and faster."""

    annealing: Annealing = PAPER_ANNEALING
    iterations: int = 2_600

    def __post_init__(self) -> None:
        if self.iterations < 1:
            raise InputError(f"iterations must be at least 1, got {self.iterations}")


class _Cooling(NamedTuple):
    walk: Walk
    step_cost: Array  # the unit of temperature, as for the learner
    cost: Array


class OracleDescent:
    """The local method."""

    concurrent = True

    def __init__(self, settings: Oracle, problem: Problem) -> None:
        if problem.constraints or problem.space.discrete.any():
            raise InputError('The oracle takes no constraints and no discrete parameters: use method="exact"')
        with jax.enable_x64(True):
            self.problem, self.known = problem, KnownProblem.of(problem).on_device()
        self.rounds = lone_rounds(Schedule(settings.annealing, settings.iterations).split())

    def start(self, unit: Floats, seed: int) -> _Cooling:
        with jax.enable_x64(True):
            return jax.device_get(_Cooling(Walk.begin(jnp.asarray(unit)), jnp.ones(()), jnp.zeros(())))

    def move(self, parent: _Cooling, unit: Floats) -> _Cooling:
        return self.start(unit, 0)

    def run(self, state: _Cooling, effort: Schedule, seed: int) -> Candidate:
        with jax.enable_x64(True):
            state = jax.device_get(_cool(self.known, state, jax.tree.map(np.array, effort)))
        return Candidate(
            state, np.asarray(state.walk.unit), float(state.cost), float(state.walk.gradient_norm)
        )

    def policy(self, candidate: Candidate) -> TablePolicy:
        return optimal_policy(self.problem, self.problem.space.design_at(candidate.unit)).greedy


@compiled
def _cool(known: KnownProblem, cooling: _Cooling, stretch: Schedule) -> _Cooling:
    space = known.space

    def iterate(iteration: Array, cooling: _Cooling) -> _Cooling:
        knobs, numbers = stretch.knobs(iteration), space.numbers(cooling.walk.unit)
        analysis = analyse(known, Question(numbers, Softness(knobs.temperature * cooling.step_cost)))
        walk = cooling.walk.step(analysis.gradient * space.scale, knobs.design_rate, space.extent)
        costs = abs(known.generalised_q(numbers, jnp.zeros(analysis.values.shape[-1])))
        step_cost = (analysis.flows * costs).sum() / analysis.flows.sum()
        return _Cooling(walk, jnp.where(step_cost > 0, step_cost, 1.0), analysis.cost)

    return jax.lax.fori_loop(0, stretch.iterations, iterate, cooling)
