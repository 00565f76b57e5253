"""The design gradient from whole episodes, which is right whatever the observation hides.

Neighbouring environments form an antithetic pair: they begin together, with opposite perturbations and equal
random numbers, and the difference of their returns gives the gradient (Schaff et al., 2019). It needs no
critic, and includes the start term. The one that ends first plays on for the policy's sake alone.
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
from envpg.learn.agent import Agent, BatchShape, Context, on_policy
from envpg.learn.design_gradient import DesignGradient, Draws, Estimate, SamplerState


class _Pairs(NamedTuple):
    units: Any  # [environment, parameter]: the design of the episode
    scores: Any  # its perturbation over the variance
    returned: Any  # whether the episode that counts has ended


class _Returns(NamedTuple):
    complete: Any  # where both episodes of a pair have ended
    totals: Any  # [environment, cost]
    scores: Any


@dataclass(frozen=True)
class PerEpisode(DesignGradient):
    per_episode = True

    def init(self, problem: SampledProblem, shape: BatchShape) -> SamplerState:
        state, blank = (
            super().init(problem, shape),
            np.zeros((shape.num_envs, problem.space.size), np.float32),
        )
        first_length = state.first_length[np.arange(shape.num_envs) // 2]
        return state._replace(
            first_length=first_length, own=_Pairs(blank, blank, np.zeros(shape.num_envs, bool))
        )

    def draw(self, state: SamplerState, context: Context, key: PRNGKeyArray) -> Draws:
        """Each odd environment takes the random numbers of the one before it."""
        envs, perturbation = np.arange(context.shape.num_envs), self.perturbation(context)
        draws = jax.tree.map(lambda array: array[:, envs & ~1], super().draw(state, context, key))
        offsets = (1 - 2 * (envs % 2))[:, None] * draws.assigned.perturbations
        units, scores = perturbation.centre + offsets, perturbation.precision * offsets
        return draws._replace(assigned=draws.assigned._replace(units=units, perturbations=scores))

    def assign(self, state: SamplerState, times: Any, draws: Draws) -> tuple[SamplerState, Assignment]:
        xp, (units, scores, returned), offered = library_of(times), state.own, draws.assigned
        begins = ((times == 0) & ~returned)[:, None]
        units, scores = (
            xp.where(begins, offered.units, units),
            xp.where(begins, offered.perturbations, scores),
        )
        # The episode's design is its nominal one, so a critic is told of no perturbation.
        return state._replace(own=_Pairs(units, scores, returned)), Assignment(
            units, units, offered.seeds, 0 * units
        )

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
        return state, whole | over, _Returns(complete, state.last[:, 2:], pairs.scores)

    def estimate(
        self, agent: Agent, state: Any, context: Context, batch: Transition, length: Any, key: PRNGKeyArray
    ) -> Estimate:
        complete, totals, scores = on_policy(context, batch.info)
        returns = context.lagrangian(totals[..., 0], totals[..., 1:])
        differences = jnp.where(complete[:, ::2], returns[:, ::2] - returns[:, 1::2], 0.0)
        count = complete[:, ::2].sum()
        mean = (differences[..., None] * scores[:, ::2]).sum(axis=(0, 1)) / (2 * jnp.maximum(count, 1))
        return Estimate(context.problem.objective.return_scale(context.restart_probability) * mean, count)
