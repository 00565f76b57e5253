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

from envpg.core.external import ExternalSimulator
from envpg.core.problem import Problem
from envpg.core.simulator import Simulator, Step
from envpg.core.space import Design, DesignSpace
from envpg.errors import InputError
from envpg.learn.host_engine import HostEngine
from envpg.learn.jax_engine import JaxEngine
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

    @staticmethod
    def of(problem: Problem) -> "World":
        simulator = problem.dynamics
        assert isinstance(simulator, Simulator | ExternalSimulator), "The learner is never handed a model"
        space = problem.space
        blurred = (space.extent > 0) & (space.scale < NARROWEST * np.maximum(abs(space.low), abs(space.high)))
        for label in np.array(space.labels())[blurred][:1]:
            raise InputError(
                f"The range of {label} is too narrow beside its size for a learner's float32: "
                "make the parameter an offset from the middle of that range"
            )
        engine, senses = (
            JaxEngine.of(problem, simulator)
            if isinstance(simulator, Simulator)
            else HostEngine.of(problem, simulator)
        )
        build_cost = problem.prepared_build_cost(problem.example_design())
        return World(engine, senses, problem.space, np.array(problem.objective.discount, float), build_cost)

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
        return self.engine.reset(where, states, self._designs(units, len(keys)), keys)

    def step(
        self, where: Array, states: Any, times: Array, actions: Array, units: Array, keys: PRNGKeyArray
    ) -> Step:
        step = self.engine.step(where, states, actions, self._designs(units, len(keys)), keys)
        at_horizon = False if self.senses.horizon is None else times + 1 >= self.senses.horizon
        return step._replace(terminated=jnp.logical_or(step.terminated, at_horizon))

    def observe(self, states: Any, times: Array, units: Array) -> View:
        observations = self.engine.observe(states, self._designs(units, len(times)))
        return View(observations, None if self.senses.horizon is None else times)

    def sense(self, views: View, unit: Array) -> tuple[Array, Array]:
        """Network inputs and valid actions for a batch of views."""
        return jax.vmap(self.senses, (0, None))(views, self.space.from_unit(unit))

    def priced(self, unit: Any) -> tuple[Array, Array]:
        """The build cost, and its gradient in the cube."""
        cost, gradient = jax.value_and_grad(lambda design: 1.0 * self.build_cost(design))(
            self.space.from_unit(unit)
        )
        return cost, self.space.unit_gradient(gradient)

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

    def _designs(self, units: Array, lanes: int) -> Design:
        return self.space.from_unit(jnp.broadcast_to(units, (lanes, self.space.size)))
