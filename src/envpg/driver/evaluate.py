"""The cost of a given design."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from scipy.special import stdtrit

from envpg.core.model import Model
from envpg.core.policy import Policy, TablePolicy
from envpg.core.problem import Problem
from envpg.core.snapshot import Snapshot
from envpg.core.space import Design
from envpg.errors import InputError
from envpg.exact.queries import policy_cost
from envpg.learn.episodes import sample_cost
from envpg.learn.world import World

# Without a discount nothing says how long an episode is, so sampling leaves room for long ones.
ASSUMED_LENGTH = 100


class Evaluation(NamedTuple):
    cost: float  # inf if the policy may never terminate
    cost_interval: tuple[float, float]  # 95%
    simulator_steps: int


class _FunctionPolicy(Policy):
    function: Snapshot

    def __call__(self, observation: Any, *, time: int | None = None, key: PRNGKeyArray | None = None) -> Any:
        return self.act(observation)

    def act(self, observation: Any) -> Array:
        return jnp.asarray(self.function(observation), jnp.int32).reshape(())


def evaluate(
    problem: Problem,
    design: Design,
    policy: Policy | Callable[[Any], Any] | np.ndarray | list[int],
    *,
    steps: int = 1_000_000,
    seed: int = 0,
) -> Evaluation:
    """The cost of `policy` on `design`: exact with a model, else from at most `steps` sampled steps.

    `policy` is a solution's, an action for each state, or a function from an observation to an action,
    which for a simulator is written with JAX.
    """
    design = problem.checked(design)
    if not callable(policy):
        policy = TablePolicy(np.asarray(policy))
    if isinstance(problem.dynamics, Model):
        cost = policy_cost(problem, design, policy.actions if isinstance(policy, TablePolicy) else policy)
        return Evaluation(cost, (cost, cost), 0)

    world = World(problem)
    if isinstance(policy, TablePolicy) and policy.actions.shape != (world.senses.observations,):
        raise InputError("A table of actions needs a Discrete observation_space, and one action for each")
    if not isinstance(policy, Policy):
        policy = _FunctionPolicy(Snapshot(policy, world.observation))
    length = ASSUMED_LENGTH if world.discount == 1 else 2 / (1 - float(world.discount))
    sample = sample_cost(world, problem.space.to_unit(design), policy, steps, length, seed)
    margin = float(stdtrit(sample.episodes - 1, 0.975)) * sample.standard_error if np.isfinite(sample.cost) else 0
    return Evaluation(sample.cost, (sample.cost - margin, sample.cost + margin), sample.steps)
