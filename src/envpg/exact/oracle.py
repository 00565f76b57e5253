"""The paper's oracle: Algorithm 1's start, schedule and design step, with the exact soft gradient."""

from dataclasses import dataclass
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from envpg.core.parameters import Floats
from envpg.core.policy import TablePolicy
from envpg.core.problem import Problem
from envpg.core.softness import state_values
from envpg.core.space import DesignSpace
from envpg.errors import InputError
from envpg.exact.policy_iteration import Softness
from envpg.exact.queries import optimal_policy
from envpg.exact.theorem import KnownProblem
from envpg.search.annealing import PAPER_ANNEALING, Annealing, Stretch, Walk
from envpg.search.race import Runner, lone_heats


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
        self.problem, self.known = problem, KnownProblem.of(problem, problem.example_design())
        self.heats = lone_heats(Stretch(settings.annealing, settings.iterations).split())

    def start(self, unit: Floats, seed: int) -> _Cooling:
        with jax.enable_x64(True):
            return jax.device_get(_Cooling(Walk.begin(jnp.asarray(unit)), jnp.ones(()), jnp.zeros(())))

    def move(self, parent: _Cooling, unit: Floats) -> _Cooling:
        return self.start(unit, 0)

    def run(self, state: _Cooling, effort: Stretch, seed: int) -> Runner:
        with jax.enable_x64(True):
            state = jax.device_get(
                _cool(self.known, self.problem.space, state, jax.tree.map(np.array, effort))
            )
        return Runner(state, np.asarray(state.walk.unit), float(state.cost), float(state.walk.gradient_norm))

    def policy(self, runner: Runner) -> TablePolicy:
        return optimal_policy(self.problem, self.problem.space.from_unit(runner.unit)).greedy


@eqx.filter_jit
def _cool(known: KnownProblem, space: DesignSpace, cooling: _Cooling, stretch: Stretch) -> _Cooling:
    def iterate(iteration: Array, cooling: _Cooling) -> _Cooling:
        knobs, design = stretch.knobs(iteration), space.from_unit(cooling.walk.unit)
        analysis = known.optimal(design, Softness(knobs.temperature * cooling.step_cost))
        walk = cooling.walk.step(space.unit_gradient(analysis.gradient), knobs.design_rate, space.extent)
        visits = analysis.occupancy * analysis.policy.sum(axis=-1)
        costs = state_values(analysis.policy, abs(known.generalised_q(design, 0 * analysis.values)))
        step_cost = visits @ costs / visits.sum()
        return _Cooling(walk, jnp.where(step_cost > 0, step_cost, 1.0), analysis.cost)

    return jax.lax.fori_loop(0, stretch.iterations, iterate, cooling)
