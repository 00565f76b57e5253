"""The interface of an agent: what improves the policy."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from envpg.core.policy import Policy
from envpg.envs.encoder import Observation
from envpg.envs.players import Player, PolicyPlayer
from envpg.envs.problem import SampledProblem
from envpg.envs.rollout import Actor, Assignment, Decision, Transition, flat, rows_of
from envpg.errors import InputError
from envpg.learn.networks import Moments, Network
from envpg.search.annealing import Knobs

# The design moves once in each iteration, so a run has about so many, whatever its budget.
ITERATIONS = 350
CONSTRAINED_ITERATIONS = 4 * ITERATIONS  # The multipliers must follow the design.
SMALLEST_BATCH, LARGEST_BATCH = 2**7, 2**13


class BatchShape(NamedTuple):
    num_envs: int
    length: int  # steps of each environment
    num_exploring: int = 0  # so many first ones act more noisily; with 0, all act alike
    antithetic: bool = False  # whether the others take each step twice, with opposite perturbations
    perturbs_exploring: bool = True  # if not, the exploring ones keep to the nominal design

    @property
    def exploring(self) -> np.ndarray:
        return np.arange(self.num_envs) < self.num_exploring

    @property
    def steps(self) -> int:
        return (self.num_envs + self.antithetic * (self.num_envs - self.num_exploring)) * self.length


class Context(NamedTuple):
    """What stays the same through one iteration."""

    problem: SampledProblem
    shape: BatchShape
    unit: Array  # the nominal design, in the unit cube
    hyper: Knobs
    cost_rates: Array  # what a unit of each auxiliary cost adds to the Lagrangian
    restart_probability: Array  # of cutting an episode after a step

    def encode(self, observations: Observation) -> tuple[Array, Array]:
        """Network inputs [batch, row, feature] and valid actions, for a batch of observations."""
        return self.problem.encode(observations, self.unit)

    def lagrangian(self, costs: Array, auxiliary_costs: Array) -> Array:
        return costs + (auxiliary_costs * self.cost_rates).sum(axis=-1)


class Agent(ABC):
    """Settings of a policy learner. Its state is a pytree of arrays, and `act` and `update` are compiled.

    Give one to `Learn(algorithm=...)`. docs/contributing.md has an example.
    """

    def batch_shape(
        self, problem: SampledProblem, steps: int, per_episode: bool, antithetic: bool
    ) -> BatchShape:
        """For a run of so many steps. By default it is about square, and its size a power of 2."""
        iterations = CONSTRAINED_ITERATIONS if problem.constraints.expected else ITERATIONS
        power = int(np.log2(np.clip(steps / iterations, SMALLEST_BATCH, LARGEST_BATCH)))
        return BatchShape(2 ** ((power + 1) // 2), 2 ** (power // 2), antithetic=antithetic)

    @abstractmethod
    def init(self, problem: SampledProblem, rng: np.random.Generator) -> Any:
        """The first state."""

    @abstractmethod
    def act(
        self,
        state: Any,
        context: Context,
        memory: Any,
        observations: Observation,
        assigned: Assignment,
        draws: Array,
    ) -> Decision:
        """Choose for every environment. `draws` [environment, part of an action] are uniform on 0 to 1."""

    @abstractmethod
    def update(self, state: Any, context: Context, batch: Transition, key: PRNGKeyArray) -> Any:
        """The state after learning from a batch [time, environment], whose costs are the Lagrangian's."""

    @abstractmethod
    def policy(self, state: Any, problem: SampledProblem, unit: np.ndarray, constrained: bool) -> Policy:
        """What the user gets. If a bound on an expected cost is active, the best policy may be randomised."""

    def init_memory(self, problem: SampledProblem, num_envs: int) -> Any:
        """What `act` carries from step to step. It must begin afresh where `observations.time` is 0."""
        return ()

    def prepare(self, state: Any, context: Context) -> Any:
        """The state for one iteration, with whatever its steps share. `update` leaves that out again."""
        return state

    def actor(self, state: Any, context: Context) -> Actor:
        """`act` for the rollout loop, compiled. Override it if `act` runs without JAX."""
        return context.problem.env.partial(type(self).act, self, state, context)

    def player(self, state: Any, problem: SampledProblem, unit: np.ndarray, constrained: bool) -> Player:
        """The policy, as an evaluation plays it."""
        return PolicyPlayer(self.policy(state, problem, unit, constrained))

    @property
    def actor_width(self) -> int:
        """Of the `Network` that `with_network` takes. With 0, a warm start keeps only the design."""
        return 0

    def with_network(self, state: Any, network: Network, inputs: Moments) -> Any:
        """A first state that acts as this network does."""
        return state

    # An agent without a critic gets its design gradient from whole episodes.

    @property
    def has_critic(self) -> bool:
        return type(self).values is not Agent.values

    def values(self, state: Any, context: Context, observations: Observation) -> Array:
        """V at the nominal design, for a batch of observations."""
        raise InputError(f"A per-step design gradient needs a critic: give {type(self).__name__} `values`")

    def action_values(self, state: Any, context: Context, steps: Transition) -> tuple[Array, Array]:
        """For a flat batch, the critic's value of each step and its gradient in the perturbation."""
        return self.values(state, context, steps.observations), jnp.zeros(steps.assigned.units.shape)

    def training_steps(self, context: Context, batch: Any) -> Any:
        """The part of a batch that the critic is fitted on."""
        return batch

    def td_targets(self, state: Any, context: Context, batch: Transition) -> Array:
        next_values = self.values(state, context, flat(batch.next_observations)).reshape(batch.costs.shape)
        return td_target(batch.costs, batch.terminated, next_values, context.problem.objective.discount)

    def gain(self, state: Any, context: Context, batch: Transition, targets: Array) -> Any:
        """What to subtract from targets so that the critic's level does not drift."""
        steps, targets = flat(self.training_steps(context, (batch, targets)))
        return context.problem.objective.gain(targets - self.action_values(state, context, steps)[0])


def td_target(costs: Array, terminated: Array, next_values: Array, discount: float) -> Array:
    """Equation (22), masked at true endings and without the step's own entropy term."""
    return costs + discount * jnp.where(terminated, 0.0, next_values)


def gradient_steps(context: Context, batch: Any) -> Any:
    """The steps of the environments that do not explore, which give the design gradient."""
    return rows_of(batch, np.s_[:, context.shape.num_exploring :])
