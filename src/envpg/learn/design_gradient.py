"""The interface of a design gradient: how a rollout is perturbed, and what its steps then say."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from envpg.core.space import library_of
from envpg.envs.actions import action_dim
from envpg.envs.problem import SampledProblem
from envpg.envs.rollout import Assignment, Transition, all_costs
from envpg.learn.agent import Agent, BatchShape, Context
from envpg.learn.perturbation import Perturbation

# Exploring episodes without a horizon are cut this often, so that absorbing states cannot hold them all.
EXPLORING_RESTART = 0.002
# A greedy policy may circle. Its episode is given up after these steps, plus so many exploring episodes'.
STUCK_STEPS, STUCK_FACTOR = 200, 5
GOLDEN_RATIO = (1 + 5**0.5) / 2
LENGTH, TERMINATED, COSTS = 0, 1, np.s_[2:]  # the columns of an episode's statistics


class Estimate(NamedTuple):
    """The gradient of the running cost in the unit cube, from one batch.

    Its standard error comes from the scatter between batches.
    """

    gradient: Array
    weight: Any = 1.0  # how many independent samples it holds, relative to other batches; 0 if none


class Draws(NamedTuple):
    """What is decided ahead of a rollout, by [time, environment]."""

    assigned: Assignment
    actions: Array  # uniform numbers for the actor
    restarts: Array  # where the discount ends an episode
    longest: Array  # the length at which an episode is given up
    scores: Any = None  # for a subclass: a perturbation over its variance


class SamplerState(NamedTuple):
    """Statistics of episodes by environment."""

    running: Any  # [environment, column]
    last: Any  # of the last whole episode
    first_length: Any  # at which the first episode is cut; inf after it
    own: Any = ()  # whatever else a subclass keeps

    def after(self, transition: Transition, whole: Any, done: Any) -> SamplerState:
        """`whole` episodes ended by themselves or by the discount."""
        xp = library_of(done)
        columns = [xp.ones_like(transition.costs), transition.terminated, transition.costs]
        running = self.running + xp.concatenate(
            [xp.stack(columns, axis=1), transition.auxiliary_costs], axis=1
        )
        last = xp.where(whole[:, None], running, self.last)
        return SamplerState(
            xp.where(done[:, None], 0, running), last, xp.where(done, np.inf, self.first_length), self.own
        )

    def is_overdue(self, transition: Transition, draws: Draws) -> Any:
        times = transition.observations.time
        return (times + 1 >= self.first_length) | (times > draws.longest)

    def totals(self, context: Context, batch: Transition) -> tuple[Any, Array]:
        """How many steps the objective sums over, and its total of each kind of cost, on-policy."""
        objective, first = context.problem.objective, context.shape.num_exploring
        so_far = self.running.at[:, TERMINATED].set(objective.discount == 1)
        means = jnp.where(self.last[:, LENGTH, None] > 0, self.last, so_far)[first:].mean(axis=0)
        length, terminated = means[LENGTH], means[TERMINATED]
        # Counting the cuts that were expected, and not those that were drawn, takes out their noise.
        endings = jnp.maximum(terminated + (1 - objective.discount) * (length - terminated), 1e-9)
        step_costs = all_costs(batch)[:, first:].mean(axis=(0, 1))
        return objective.totals(length / endings, means[COSTS] / endings, step_costs)


class DesignGradient(ABC):
    """An estimator of the design gradient. By default, every step of its rollouts is perturbed afresh.

    Give one to `Learn(gradient=...)`. docs/contributing.md has an example. `assign` and `conclude` are the
    rollout loop's sampler, and also run on NumPy arrays.
    """

    per_episode: ClassVar[bool] = False  # whether it holds a perturbed design for a whole episode

    @property
    def antithetic(self) -> bool:
        """Whether `estimate` takes each on-policy step a second time."""
        return False

    @abstractmethod
    def estimate(
        self, agent: Agent, state: Any, context: Context, batch: Transition, length: Any, key: PRNGKeyArray
    ) -> Estimate:
        """From a batch [time, environment] that the agent's `state` has not been fitted on.

        The objective sums over `length` steps on average.
        """

    def perturbation(self, context: Context) -> Perturbation:
        """A discrete number is never perturbed: that would optimise a system which nobody can build."""
        space = context.problem.space
        return Perturbation.around(context.unit, context.hyper.spread * space.smooth, space.extent)

    def init(self, problem: SampledProblem, shape: BatchShape) -> SamplerState:
        """First episodes are cut at scattered times, or else each batch would see one slice of a horizon."""
        shares = 1 - np.arange(shape.num_envs) * GOLDEN_RATIO % 1
        blank = np.zeros((shape.num_envs, 3 + problem.constraints.expected), np.float32)
        return SamplerState(blank, blank, (shares * (problem.objective.horizon or np.inf)).astype(np.float32))

    def draw(self, state: SamplerState, context: Context, key: PRNGKeyArray) -> Draws:
        (problem, shape, unit, *_), perturbation = context, self.perturbation(context)
        size = shape.length, shape.num_envs
        seed_key, perturbation_key, uniform_key = jax.random.split(key, 3)
        offsets = perturbation.sample(perturbation_key, size)
        is_held = (shape.exploring & (not shape.perturbs_exploring) & (not self.per_episode))[:, None]
        units = jnp.where(is_held, unit, perturbation.centre + offsets)
        seeds = jax.random.bits(seed_key, (*size, 2), jnp.uint32)
        uniform = jax.random.uniform(uniform_key, (*size, 1 + action_dim(problem.encoder.actions)))

        is_endless = shape.exploring & (problem.objective.horizon is None)
        restarts = uniform[..., 0] < jnp.maximum(context.restart_probability, EXPLORING_RESTART * is_endless)
        explored = state.last[: shape.num_exploring, LENGTH].max(initial=0)
        longest = jnp.where(
            (explored > 0) & problem.objective.must_terminate, STUCK_STEPS + STUCK_FACTOR * explored, jnp.inf
        )
        assigned = Assignment(jnp.broadcast_to(unit, units.shape), units, seeds, offsets * ~is_held)
        return Draws(assigned, uniform[..., 1:], restarts, jnp.full(size, longest))

    def assign(self, state: SamplerState, times: Any, draws: Draws) -> tuple[SamplerState, Assignment]:
        return state, draws.assigned

    def conclude(
        self, state: SamplerState, transition: Transition, draws: Draws
    ) -> tuple[SamplerState, Any, Any]:
        """Episodes are cut with probability 1 - γ after each step, which equals weighting steps by γ^t."""
        whole = transition.terminated | draws.restarts
        done = whole | state.is_overdue(transition, draws)
        return state.after(transition, whole, done), done, None
