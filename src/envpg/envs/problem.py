"""A problem as sampled methods see it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from envpg.core.constraints import Constraints
from envpg.core.external import ExternalSimulator
from envpg.core.objectives import Objective
from envpg.core.problem import Problem
from envpg.core.simulator import Simulator, Step
from envpg.core.space import Design, DesignSpace
from envpg.envs.encoder import Observation, ObservationEncoder
from envpg.envs.host_env import HostEnv
from envpg.envs.jax_env import JaxEnv
from envpg.envs.vector_env import VectorEnv
from envpg.errors import InputError

# Below this share of its size, a range leaves a perturbation only a few steps of float32.
NARROWEST = 1e-4


class SampledProblem(NamedTuple):
    """It holds no model. In compiled code, an `env` that runs on the host is None."""

    env: VectorEnv
    encoder: ObservationEncoder
    space: DesignSpace
    objective: Objective
    build_cost: Callable[[Design], Array]
    constraints: Constraints
    observation: Observation  # the shapes and types of one
    input_shape: jax.ShapeDtypeStruct  # of the rows of network inputs for one observation

    compile_key: Any = None

    @staticmethod
    def of(problem: Problem, x64: bool = False) -> SampledProblem:
        simulator, space = problem.dynamics, problem.space
        assert isinstance(simulator, Simulator | ExternalSimulator), "The learner is never handed a model"
        blurred = space.smooth & (space.scale < NARROWEST * np.maximum(abs(space.low), abs(space.high)))
        for label in np.array(space.labels())[blurred][:1]:
            raise InputError(
                f"The range of {label} is too narrow beside its size for a learner's float32: "
                "make the parameter an offset from the middle of that range"
            )
        env: Any
        with jax.enable_x64(x64), jax.numpy_rank_promotion("allow"):
            design = problem.example_design()
            build_cost, constraints = (
                problem.prepared_build_cost(design),
                problem.prepared_constraints(design),
            )
            if isinstance(simulator, Simulator):
                env, encoder = JaxEnv.of(problem, simulator, constraints)
            else:
                env = HostEnv(problem, simulator, constraints)
                encoder = env.encoder
            observation = Observation(env.observation, jax.ShapeDtypeStruct((), np.int32))
            inputs = jax.eval_shape(encoder.one, observation, design)[0]
        return SampledProblem(
            env, encoder, space, problem.objective, build_cost, constraints, observation, inputs
        )

    @contextmanager
    def opened(self, num_envs: int, steps_so_far: int = 0) -> Iterator[SampledProblem]:
        """This problem, ready to step so many environments."""
        with self.env.opened(num_envs, steps_so_far) as env:
            yield self._replace(env=env)

    def recompiling_for(self, *parts: Any) -> SampledProblem:
        """A user's own class may read attributes or globals that have changed, so it reuses no program."""
        if all(type(part).__module__.startswith("envpg.") for part in parts):
            return self
        return self._replace(compile_key=object())

    def step(self, where: Any, states: Any, times: Any, actions: Any, units: Any, seeds: Any) -> Step:
        """A step of the vector environment, in which reaching the horizon is a true ending."""
        step, horizon = self.env.step(where, states, actions, units, seeds), self.objective.horizon
        return step if horizon is None else step._replace(terminated=step.terminated | (times >= horizon - 1))

    def encode(self, observations: Observation, unit: Array) -> tuple[Array, Array]:
        """Network inputs [batch, row, feature] and valid actions, for a batch of observations."""
        return self.encoder(observations, self.space.from_unit(unit) if self.encoder.hooks else {})

    def build_cost_and_gradient(self, unit: Any) -> tuple[Array, Array]:
        """In the unit cube."""
        cost, gradient = self.space.value_and_grad(self.build_cost, self.space.numbers(unit))
        return cost, gradient * self.space.scale
