"""The design gradient from whole episodes, which is right whatever the observation hides.

Neighbouring environments form an antithetic pair: they begin together, with opposite perturbations and equal
random numbers, and the difference of their returns gives the gradient (Schaff et al., 2019). It needs no
critic, and includes the start term. The one that ends first begins another, which only trains the policy.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from envpg.core.space import library_of
from envpg.envs.problem import SampledProblem
from envpg.envs.rollout import Assignment, Transition
from envpg.learn.agent import Agent, BatchShape, Context, gradient_steps
from envpg.learn.design_gradient import COSTS, LENGTH, DesignGradient, Draws, Estimate, SamplerState


class _Pairs(NamedTuple):
    units: Any  # [environment, parameter]: the design of the episode
    scores: Any  # its perturbation over the variance
    returned: Any  # whether the episode that counts has ended


class _Returns(NamedTuple):
    complete: Any  # where both episodes of a pair have ended
    statistics: Any  # of the episode that counts
    scores: Any


@dataclass(frozen=True)
class PerEpisode(DesignGradient):
    # Under a policy that is already good, the running cost's gradient nearly cancels the build cost's. Only
    # the difference then needs estimating, and the noise shrinks with it.
    control_variate: bool = False

    per_episode = True

    def init(self, problem: SampledProblem, shape: BatchShape) -> SamplerState:
        state, count = super().init(problem, shape), shape.num_envs
        blank = np.zeros((count, problem.space.size), np.float32)
        pairs = _Pairs(blank, blank, np.zeros(count, bool))
        return state._replace(first_length=state.first_length[np.arange(count) // 2], own=pairs)

    def draw(self, state: SamplerState, context: Context, key: PRNGKeyArray) -> Draws:
        """Each odd environment takes the random numbers of the one before it."""
        envs, perturbation = np.arange(context.shape.num_envs), self.perturbation(context)
        draws = jax.tree.map(lambda array: array[:, envs & ~1], super().draw(state, context, key))
        offsets = (1 - 2 * (envs % 2))[:, None] * draws.assigned.perturbations
        assigned = draws.assigned._replace(units=perturbation.centre + offsets)
        return draws._replace(assigned=assigned, scores=perturbation.precision * offsets)

    def assign(self, state: SamplerState, times: Any, draws: Draws) -> tuple[SamplerState, Assignment]:
        xp, pairs = library_of(times), state.own
        begins = ((times == 0) & ~pairs.returned)[:, None]
        units = xp.where(begins, draws.assigned.units, pairs.units)
        pairs = _Pairs(units, xp.where(begins, draws.scores, pairs.scores), pairs.returned)
        # The episode's design is its nominal one, so a critic is told of no perturbation.
        return state._replace(own=pairs), Assignment(units, units, draws.assigned.seeds, 0 * units)

    def conclude(
        self, state: SamplerState, transition: Transition, draws: Draws
    ) -> tuple[SamplerState, Any, Any]:
        pairs, partner = state.own, np.arange(len(draws.restarts)) ^ 1
        whole = transition.terminated | draws.restarts
        returned = pairs.returned | whole
        complete, given_up = returned & returned[partner], state.is_overdue(transition, draws) & ~returned
        over = complete | given_up | given_up[partner]
        state = state.after(transition, whole & ~pairs.returned, whole | over)
        state = state._replace(own=pairs._replace(returned=returned & ~over))
        return state, whole | over, _Returns(complete, state.last, pairs.scores)

    def estimate(
        self, agent: Agent, state: Any, context: Context, batch: Transition, length: Any, key: PRNGKeyArray
    ) -> Estimate:
        (complete, statistics, scores), units = gradient_steps(context, (batch.info, batch.assigned.units))
        problem, restart, costs = context.problem, context.restart_probability, statistics[..., COSTS]
        returns = problem.objective.return_scale(restart) * context.lagrangian(costs[..., 0], costs[..., 1:])
        guess = jnp.zeros_like(context.unit)
        if self.control_variate:
            guess = jnp.where(problem.space.smooth, -problem.build_cost_and_gradient(context.unit)[1], 0.0)
            returns -= problem.objective.return_share(statistics[..., LENGTH], restart) * (
                (units - context.unit) @ guess
            )
        differences = jnp.where(complete[:, ::2], returns[:, ::2] - returns[:, 1::2], 0.0)
        count = complete[:, ::2].sum()
        mean = (differences[..., None] * scores[:, ::2]).sum(axis=(0, 1)) / (2 * jnp.maximum(count, 1))
        return Estimate(guess + mean, count)
