"""A problem as the learner sees it: lanes to reset, step and observe, at designs from the unit cube."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from envpg.core.constraints import Constraints
from envpg.core.external import ExternalSimulator
from envpg.core.objectives import AverageCost
from envpg.core.problem import Problem
from envpg.core.simulator import Simulator, Step
from envpg.core.space import Design, DesignSpace
from envpg.errors import InputError
from envpg.learn.host_engine import HostEngine
from envpg.learn.jax_engine import JaxEngine
from envpg.learn.perturbation import Perturbation
from envpg.learn.senses import Senses, View

# Below this share of its size, a range leaves a perturbation only a few steps of float32.
NARROWEST = 1e-4


class World(eqx.Module):
    """`units` is one design for all lanes, or a row for each. `times` counts each lane's steps."""

    engine: JaxEngine | HostEngine
    senses: Senses
    space: DesignSpace
    discount: Any
    build_cost: Callable[[Design], Array]
    constraints: Constraints
    average: bool  # whether the objective is the cost per step
    # Set for each iteration: the probability of cutting an episode after a step, and what auxiliary costs add.
    cut: Any
    prices: Any

    @staticmethod
    def of(problem: Problem) -> "World":
        simulator = problem.dynamics
        assert isinstance(simulator, Simulator | ExternalSimulator), "The learner is never handed a model"
        space = problem.space
        blurred = space.smooth & (space.scale < NARROWEST * np.maximum(abs(space.low), abs(space.high)))
        for label in np.array(space.labels())[blurred][:1]:
            raise InputError(
                f"The range of {label} is too narrow beside its size for a learner's float32: "
                "make the parameter an offset from the middle of that range"
            )
        design = problem.example_design()
        discount = np.array(problem.objective.discount, float)
        build_cost = problem.prepared_build_cost(design)
        limits = problem.prepared_constraints(design)
        engine, senses = (
            JaxEngine.of(problem, simulator, limits)
            if isinstance(simulator, Simulator)
            else HostEngine.of(problem, simulator, limits)
        )
        average = isinstance(problem.objective, AverageCost)
        prices = np.zeros(limits.expected)
        return World(
            engine, senses, space, discount, build_cost, limits, average, np.array(1 - discount), prices
        )

    @contextmanager
    def opened(self, lanes: int, steps_so_far: int = 0) -> Iterator["World"]:
        """This world, ready to step so many lanes."""
        with self.engine.opened(lanes, steps_so_far) as engine:
            yield replace(self, engine=engine)

    @property
    def reach(self) -> float:
        """How many steps ahead matter, as far as the objective says."""
        discount = float(self.discount)
        return min(self.senses.horizon or math.inf, 1 / (1 - discount) if discount < 1 else math.inf)

    def blank_states(self, lanes: int) -> Any:
        return jax.tree.map(lambda leaf: jnp.zeros((lanes, *leaf.shape), leaf.dtype), self.engine.state)

    def reset(self, where: Array, states: Any, units: Array, keys: PRNGKeyArray) -> Any:
        return self.engine.reset(where, states, self.space, _rows(units, len(keys)), keys)

    def step(
        self, where: Array, states: Any, times: Array, actions: Array, units: Array, keys: PRNGKeyArray
    ) -> Step:
        """Its `cost` has the auxiliary costs priced in. `auxiliary_costs` is [lane, cost], the cost first."""
        step = self.engine.step(where, states, actions, self.space, _rows(units, len(keys)), keys)
        rates = self.prices * self.constraints.factors[: self.constraints.expected]
        at_horizon = False if self.senses.horizon is None else times + 1 >= self.senses.horizon
        return Step(
            step.state,
            step.cost + (rates * step.auxiliary_costs).sum(axis=-1) if rates.size else step.cost,
            jnp.logical_or(step.terminated, at_horizon),
            jnp.column_stack([step.cost, step.auxiliary_costs]),
        )

    def observe(self, states: Any, times: Array, units: Array) -> View:
        observations = self.engine.observe(states, self.space.from_unit(_rows(units, len(times))))
        return View(observations, None if self.senses.horizon is None else times)

    def sense(self, views: View, unit: Array) -> tuple[Array, Array]:
        """Network inputs and valid actions for a batch of views."""
        return jax.vmap(self.senses, (0, None))(views, self.space.from_unit(unit))

    def priced(self, unit: Any) -> tuple[Array, Array]:
        """The build cost, and its gradient in the cube."""
        cost, gradient = self.space.value_and_grad(self.build_cost, self.space.numbers(unit))
        return cost, gradient * self.space.scale

    def perturbation(self, unit: Array, spread: Array) -> Perturbation:
        """A discrete number is never perturbed: that would optimise a system which nobody can build."""
        return Perturbation.around(unit, spread * self.space.smooth, self.space.extent)

    def example_view(self) -> View:
        """The shapes and types in one view."""

        def first(unit: Array) -> View:
            return jax.tree.map(
                lambda lanes: lanes[0], self.observe(self.blank_states(1), jnp.zeros(1), unit)
            )

        return jax.eval_shape(first, self.space.extent)

    def input_shape(self) -> jax.ShapeDtypeStruct:
        """The rows of network inputs for one view."""
        return jax.eval_shape(self.senses, self.example_view(), self.space.from_unit(self.space.extent))[0]

    def lookup(self, function: Callable[[View], Any], uses: int) -> Callable[[View], Any]:
        """A function of a batch of views, tabulated if there are fewer of those than `uses`."""
        count = self.senses.count
        if count is None or count > uses:
            return function
        table = function(View(jnp.arange(count, dtype=jnp.int32), None))
        return lambda views: jax.tree.map(lambda column: column[jax.tree.leaves(views)[0]], table)


def _rows(units: Array, lanes: int) -> Array:
    return jnp.broadcast_to(units, (lanes, units.shape[-1]))
