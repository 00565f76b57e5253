"""The design gradient of the theorem, from every single step."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from envpg.envs.encoder import Observation
from envpg.envs.rollout import Transition, flat
from envpg.learn.agent import Agent, Context, gradient_steps
from envpg.learn.design_gradient import DesignGradient, Estimate
from envpg.learn.estimators import ESTIMATORS, Samples, baseline


@dataclass(frozen=True)
class PerStep(DesignGradient):
    estimator: str = "residual"
    antithetic: bool = False
    score_term: bool = False  # whether to count the actor's dependence on the design
    start_term: bool = False  # whether the design affects the first state

    def estimate(
        self, agent: Any, state: Any, context: Context, batch: Transition, length: Any, key: PRNGKeyArray
    ) -> Estimate:
        """Equation (14): the mean of its bracket over on-policy steps, times the length of an episode."""
        perturbation, targets = self.perturbation(context), agent.td_targets(state, context, batch)
        gain = agent.gain(state, context, batch, targets)
        steps, targets = flat(gradient_steps(context, (batch, targets)))
        offsets, targets = steps.assigned.perturbations[None], targets[None]
        if self.antithetic:
            opposite = _repeated(context, steps, perturbation.centre - offsets[0])
            offsets = jnp.concatenate([offsets, -offsets])
            targets = jnp.concatenate([targets, agent.td_targets(state, context, opposite)])

        samples = Samples(
            offsets, perturbation.precision, targets - gain, *agent.action_values(state, context, steps)
        )
        bracket = ESTIMATORS[self.estimator](samples)
        if self.score_term:
            bracket += agent.score_term(state, context, steps.observations)
        start = self._start_term(agent, state, context, key) if self.start_term else 0.0
        return Estimate(length * bracket + start)

    def _start_term(self, agent: Agent, state: Any, context: Context, key: PRNGKeyArray) -> Array:
        """Σ ∇μ(s) V(s), from antithetic resets."""
        env, count, perturbation = context.problem.env, context.shape.num_envs, self.perturbation(context)
        offset_key, seed_key = jax.random.split(key)
        offsets = jnp.array([1, -1])[:, None, None] * perturbation.sample(offset_key, (count,))
        seeds = jax.random.bits(seed_key, (count, 2), jnp.uint32)

        def first_values(units: Array) -> Array:
            states = env.reset(jnp.ones(count, bool), env.blank_states(count), units, seeds)
            observed = env.observe(states, jnp.broadcast_to(context.unit, units.shape))
            return agent.values(state, context, Observation(observed, jnp.zeros(count, int)))

        values = jax.vmap(first_values)(perturbation.centre + offsets)
        return baseline(Samples(offsets, perturbation.precision, values, values.mean(axis=0), 0 * offsets[0]))


def _repeated(context: Context, steps: Transition, units: Array) -> Transition:
    """The same states, actions and random numbers under other designs, as a batch of one row."""
    problem, times = context.problem, steps.observations.time
    step = problem.step(None, steps.states, times, steps.actions, units, steps.assigned.seeds)
    again = steps._replace(
        costs=context.lagrangian(step.cost, step.auxiliary_costs),
        terminated=step.terminated,
        next_observations=Observation(problem.env.observe(step.state, steps.assigned.nominal), times + 1),
    )
    return jax.tree.map(lambda array: array[None], again)
