"""The co-design loop: Algorithm 1 of the paper, for any agent, design gradient and optimiser."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PRNGKeyArray

from envpg.core.compiling import compiled_float32
from envpg.envs.evaluation import size_counts
from envpg.envs.problem import SampledProblem
from envpg.envs.rollout import Episodes, Transition, all_costs, flat, rollout
from envpg.learn.agent import Agent, BatchShape, Context
from envpg.learn.design_gradient import DesignGradient, SamplerState
from envpg.learn.faults import first_fault
from envpg.learn.networks import Moments
from envpg.search.annealing import Schedule
from envpg.search.multipliers import Multipliers
from envpg.search.optimiser import DesignState

RECENT = 40  # iterations, over which the reported gradient and its standard error are taken


class Parts(NamedTuple):
    """What a learner is made of. It is fixed at compile time."""

    agent: Agent
    gradient: DesignGradient
    optimiser: optax.GradientTransformation
    shape: BatchShape


class State(NamedTuple):
    agent: Any
    design: DesignState
    multipliers: Multipliers
    episodes: tuple[Episodes, SamplerState]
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
        return self._replace(
            **{name: getattr(earlier, name) + getattr(self, name) for name in self._fields[:4]}
        )


def step(
    problem: SampledProblem, parts: Parts, state: State, schedule: Schedule, count: Any, key: PRNGKeyArray
) -> tuple[State, Info]:
    """One iteration, the `count`-th of a schedule. On the host, only the rollout runs in Python."""
    settings, draws, key = _prepare(problem, parts, state, schedule, count, key)
    context = Context(problem, parts.shape, *settings)
    actor = parts.agent.actor(state.agent, context)
    episodes, batch = rollout(problem, actor, parts.gradient, state.episodes, draws)
    return _update(context, parts, state._replace(episodes=episodes), batch, schedule.pace, key)


@compiled_float32
def _update(
    context: Context, parts: Parts, state: State, raw: Transition, pace: Array, key: PRNGKeyArray
) -> tuple[State, Info]:
    (problem, _, unit, hyper, *_), (gradient_key, agent_key) = context, jax.random.split(key)
    length, totals = state.episodes[1].totals(context, raw)
    batch = raw._replace(costs=context.lagrangian(raw.costs, raw.auxiliary_costs))

    # Improve the policy.
    agent = parts.agent.update(state.agent, context, batch, agent_key)

    # Estimate the design gradient, with the critic as it was: one fitted on this batch would bias it.
    gradient, weight = parts.gradient.estimate(parts.agent, state.agent, context, batch, length, gradient_key)
    build_cost, build_gradient = problem.build_cost_and_gradient(unit)
    gradient += hyper.build_share * build_gradient
    recent = state.recent_gradient.including(gradient[None], RECENT)

    # Step the design, inside its limits. No constant in the build cost changes the scale of the multipliers.
    cost_scale, usual_norm = (
        abs(totals[0]) + abs(build_gradient).sum(),
        jnp.sqrt((recent.mean**2 + recent.variance).sum()),
    )
    multipliers = state.multipliers.for_expected_costs(
        problem.constraints, totals[1:], cost_scale, hyper.temperature, pace
    )
    multipliers, penalty = multipliers.for_design(
        problem.constraints, problem.space, unit, usual_norm, hyper.design_rate
    )
    stepped = state.design.step(
        parts.optimiser, (gradient + penalty) * problem.space.smooth, hyper.design_rate, problem.space.extent
    )

    fault, where = first_fault(context, raw, jnp.isfinite(gradient).all() & jnp.isfinite(build_cost))
    skipped = state.design.skip(hyper.design_rate), state.recent_gradient
    design, recent = jax.tree.map(partial(jnp.where, (fault == 0) & (weight > 0)), (stepped, recent), skipped)
    state = State(agent, design, multipliers, state.episodes, recent, state.iteration + 1, state.step_counts)
    counts, one = size_counts(flat(all_costs(raw))), jnp.ones((), jnp.float32)
    return state, Info(
        jnp.ones((), int), one * weight, weight * gradient, counts, one * length, totals[0], fault, where
    )


def train(
    problem: SampledProblem, parts: Parts, state: State, schedule: Schedule, key: PRNGKeyArray
) -> tuple[State, Info]:
    """A schedule's iterations, up to the first batch with a fault."""

    def iterate(carry: tuple[State, Info]) -> tuple[State, Info]:
        state, earlier = carry
        state, info = step(problem, parts, state, schedule, earlier.iterations, key)
        return state, info.after(earlier)

    none, zero, zeros = (
        np.zeros((), np.int32),
        np.zeros((), np.float32),
        np.zeros(problem.space.size, np.float32),
    )
    first = Info(none, zero, zeros, np.zeros(state.step_counts.shape, np.int32), zero, zero, none, zeros)
    return problem.env.while_loop(
        lambda carry: (carry[1].fault == 0) & (carry[1].iterations < schedule.iterations),
        iterate,
        (state, first),
    )


@compiled_float32
def _prepare(
    problem: SampledProblem, parts: Parts, state: State, schedule: Schedule, count: Any, key: PRNGKeyArray
) -> tuple:
    """The arrays of an iteration's context, its random numbers, and a key for its update."""
    hyper, (draw_key, key) = schedule.at(count), jax.random.split(jax.random.fold_in(key, count))
    restart = problem.objective.restart_probability(hyper.temperature, parts.gradient.per_episode)
    settings = state.design.unit, hyper, problem.constraints.cost_rates(state.multipliers.current), restart
    return (
        settings,
        parts.gradient.draw(state.episodes[1], Context(problem, parts.shape, *settings), draw_key),
        key,
    )
