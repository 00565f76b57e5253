"""The co-design loop: Algorithm 1 of the paper, for any agent, design gradient and optimiser."""

import operator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PRNGKeyArray

from envpg.core.compiling import compiled_float32
from envpg.core.python_state import attributes, plain_values
from envpg.envs.evaluation import size_counts
from envpg.envs.problem import SampledProblem
from envpg.envs.rollout import Episodes, Transition, all_costs, flat, rollout
from envpg.learn.agent import Agent, BatchShape, Context
from envpg.learn.design_gradient import DesignGradient, Draws, SamplerState
from envpg.learn.faults import first_fault
from envpg.learn.networks import Moments
from envpg.search.annealing import Schedule
from envpg.search.multipliers import Multipliers
from envpg.search.optimiser import DesignState, trial_updates
from envpg.search.quasi_newton import tree_where

RECENT = 40  # iterations, over which the reported gradient and its standard error are taken


class Parts(NamedTuple):
    """What a learner is made of. It is fixed at compile time."""

    agent: Agent
    gradient: DesignGradient
    optimiser: optax.GradientTransformation
    shape: BatchShape

    def signature(self) -> str:
        """Their settings, for a checkpoint. Of a user's own classes, the code is not covered."""
        own = [
            (type(part).__name__, plain_values({**vars(type(part)), **attributes(part)})) for part in self[:2]
        ]
        return repr((own, trial_updates(self.optimiser).tolist(), self.shape))


class State(NamedTuple):
    agent: Any
    design: DesignState
    multipliers: Multipliers
    episodes: Episodes
    sampler: SamplerState
    recent_gradient: Moments  # without the terms of constraints on the design
    iteration: Any
    step_counts: Any  # [cost, size], of the steps since the policy had begun to settle


class Info(NamedTuple):
    """Diagnostics of some iterations. The first four are summed, and the others are of the last."""

    iterations: Any
    weight: Any
    weighted_gradient: Any  # in the unit cube
    step_counts: Any
    episode_length: Any
    cost: Any  # of the exploring policy under perturbed designs, without the build cost
    fault: Any  # see `first_fault`
    fault_unit: Any

    def after(self, earlier: Info) -> Info:
        return Info._make([*map(operator.add, earlier[:4], self[:4], strict=True), *self[4:]])


def step(
    problem: SampledProblem, parts: Parts, state: State, schedule: Schedule, count: Any, key: PRNGKeyArray
) -> tuple[State, Info]:
    """One iteration, the `count`-th of a schedule: collect a perturbed batch, and learn from it."""
    context, agent, draws, key = _prepare(problem, parts, state, schedule, count, key)
    context = context._replace(problem=problem, shape=parts.shape)
    actor = parts.agent.actor(agent, context)
    # The design gradient is the sampler too, since it alone knows how its steps must be perturbed.
    (episodes, sampler), batch = rollout(
        problem, actor, parts.gradient, (state.episodes, state.sampler), draws
    )
    return _learn(
        context,
        parts,
        state._replace(agent=agent, episodes=episodes, sampler=sampler),
        batch,
        schedule.pace,
        key,
    )


@compiled_float32
def _learn(
    context: Context, parts: Parts, state: State, raw: Transition, pace: Array, key: PRNGKeyArray
) -> tuple[State, Info]:
    agent_key, gradient_key = jax.random.split(key)
    batch = raw._replace(costs=context.lagrangian(raw.costs, raw.auxiliary_costs))
    length, totals = state.sampler.totals(context, raw)

    # Improve the policy.
    agent = parts.agent.update(state.agent, context, batch, agent_key)

    # Estimate the design gradient, with the critic as it was: one fitted on this batch would bias it.
    gradient, weight = parts.gradient.estimate(parts.agent, state.agent, context, batch, length, gradient_key)
    build_cost, build_gradient = context.problem.build_cost_and_gradient(context.unit)
    gradient += context.hyper.build_share * build_gradient

    # Step the design, inside its limits.
    fault, fault_unit = first_fault(context, raw, jnp.isfinite(gradient).all() & jnp.isfinite(build_cost))
    scale = abs(totals[0]) + abs(build_gradient).sum()  # No constant in the build cost changes it.
    multipliers = state.multipliers.for_expected_costs(
        context.problem.constraints, totals[1:], scale, context.hyper.temperature, pace
    )
    state = state._replace(agent=agent, multipliers=multipliers, iteration=state.iteration + 1)
    state = _step_design(context, parts, state, gradient, is_usable=(fault == 0) & (weight > 0))

    sums = jnp.int32(1), jnp.float32(weight), weight * gradient, size_counts(flat(all_costs(raw)))
    return state, Info(*sums, jnp.float32(length), totals[0], fault, fault_unit)


def _step_design(context: Context, parts: Parts, state: State, gradient: Array, is_usable: Array) -> State:
    constraints, space, rate = context.problem.constraints, context.problem.space, context.hyper.design_rate
    recent = state.recent_gradient.including(gradient[None], RECENT)
    usual_norm = jnp.sqrt((recent.mean**2 + recent.variance).sum())
    multipliers, penalty = state.multipliers.for_design(constraints, space, context.unit, usual_norm, rate)
    stepped = state.design.step(parts.optimiser, (gradient + penalty) * space.smooth, rate, space.extent)
    design, recent = tree_where(
        is_usable, (stepped, recent), (state.design.skip(rate), state.recent_gradient)
    )
    return state._replace(design=design, multipliers=multipliers, recent_gradient=recent)


def train(
    problem: SampledProblem, parts: Parts, state: State, schedule: Schedule, key: PRNGKeyArray
) -> tuple[State, Info]:
    """A schedule's iterations, up to the first batch with a fault."""

    def iterate(carry: tuple[State, Info]) -> tuple[State, Info]:
        state, info = step(problem, parts, carry[0], schedule, carry[1].iterations, key)
        return state, info.after(carry[1])

    def is_unfinished(carry: tuple[State, Info]) -> Any:
        return (carry[1].fault == 0) & (carry[1].iterations < schedule.iterations)

    none, zero, zeros = np.int32(0), np.float32(0), np.zeros(problem.space.size, np.float32)
    first = Info(none, zero, zeros, 0 * state.step_counts, zero, zero, none, zeros)
    return problem.env.while_loop(is_unfinished, iterate, (state, first))


@compiled_float32
def _prepare(
    problem: SampledProblem, parts: Parts, state: State, schedule: Schedule, count: Any, key: PRNGKeyArray
) -> tuple[Any, Any, Draws, PRNGKeyArray]:
    """The arrays of an iteration's context, its agent's state, its random numbers, and a key."""
    draw_key, key = jax.random.split(jax.random.fold_in(key, count))
    hyper, rates = schedule.at(count), problem.constraints.cost_rates(state.multipliers.current)
    restart = problem.objective.restart_probability(hyper.temperature, parts.gradient.per_episode)
    context: Any = Context(problem, parts.shape, state.design.unit, hyper, rates, restart)
    # Without the barrier, XLA would compute the random numbers again in each use of them.
    draws = jax.lax.optimization_barrier(parts.gradient.draw(state.sampler, context, draw_key))
    return context._replace(problem=None, shape=None), parts.agent.prepare(state.agent, context), draws, key
