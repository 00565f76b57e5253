"""One iteration of the learner: collect, take the design gradient, improve the agent, step the design."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from envpg.core.compiling import compiled
from envpg.learn.agent import Outlook, Situation
from envpg.learn.faults import first_fault
from envpg.learn.networks import Moments
from envpg.learn.pricing import Pricing
from envpg.learn.probing import episode_means, probed
from envpg.learn.recipe import Recipe
from envpg.learn.rollouts import merged
from envpg.learn.sizes import size_counts
from envpg.learn.world import World
from envpg.search.annealing import Knobs, Schedule, Walk

RECENT = 40  # iterations
# Under AverageCost, a pair perturbed per episode runs this long on average.
PAIR_LENGTH = 500


class Training(NamedTuple):
    agent: Any
    walk: Walk
    lanes: Any
    pricing: Pricing
    recent: Moments  # of the gradient, without the terms of constraints on the design
    sharpness: Any  # of the last policy that acted
    step_counts: Any  # [cost, size], of the steps since the policy had begun to settle


class Report(NamedTuple):
    """What some iterations saw."""

    iterations: Array
    gradients: Array  # their weighted sum, in the unit cube
    weight: Array
    episode_length: Array
    cost: Array  # of the exploring policy under perturbed designs, without the build cost
    fault: Array  # an index in FAULTS
    last_unit: Array  # the design of the step with the fault, if there was one
    step_counts: Array

    def after(self, past: "Report") -> "Report":
        summed = "iterations", "gradients", "weight", "step_counts"
        return self._replace(**{name: getattr(past, name) + getattr(self, name) for name in summed})


@compiled
def train(
    world: World, recipe: Recipe, training: Training, stretch: Schedule, key: PRNGKeyArray
) -> tuple[Training, Report]:
    """Iterate, up to the first batch with a fault."""

    def body(state: tuple[Training, Report]) -> tuple[Training, Report]:
        training, past = state
        knobs = stretch.knobs(past.iterations)
        count_key = jax.random.fold_in(key, past.iterations)
        training, report = iterate(world, recipe, training, knobs, stretch.pace, count_key)
        return training, report.after(past)

    zero, unit = jnp.zeros(()), training.walk.unit
    first = (
        training,
        Report(
            jnp.zeros((), int), 0 * unit, zero, zero, zero, jnp.zeros((), int), unit, 0 * training.step_counts
        ),
    )
    return jax.lax.while_loop(
        lambda state: (state[1].fault == 0) & (state[1].iterations < stretch.iterations), body, first
    )


def iterate(
    world: World, recipe: Recipe, training: Training, knobs: Knobs, pace: Array, key: PRNGKeyArray
) -> tuple[Training, Report]:
    collect_key, improve_key = jax.random.split(key)
    unit, pricing = training.walk.unit, training.pricing
    world = replace(world, prices=pricing.prices, cut=_cut(world, recipe, knobs))
    situation = Situation(world, unit, knobs, recipe.shape)
    outlook: Outlook = recipe.algorithm.outlook(training.agent, situation)

    # The gradient comes before the agent learns: a critic fitted on this batch would bias it.
    probe = probed(outlook, situation, recipe, training.lanes, collect_key)
    build_cost, build_term = world.priced(unit)
    gradient = probe.gradient + knobs.build_share * build_term

    agent = outlook.improved(probe.batch, probe.targets, improve_key)

    length, costs = episode_means(situation, probe.lanes, probe.batch)
    recent, pull = training.recent.including(gradient[None], RECENT), gradient
    if world.constraints.expected:
        size = abs(costs[0]) + abs(build_term).sum()  # No constant in the build cost changes it.
        pricing = pricing.after(world.constraints, costs[1:], size, knobs.temperature, pace)
    if world.constraints.functions:
        force = jnp.sqrt((recent.mean**2 + recent.variance).sum())
        pricing, push = pricing.confined(world, unit, force, knobs.design_rate)
        pull += push

    fault, culprit = first_fault(world, probe.batch, unit)
    fault = jnp.where(fault, fault, ~(jnp.isfinite(gradient).all() & jnp.isfinite(build_cost)))
    moved = training.walk.step(pull * world.space.smooth, knobs.design_rate, world.space.extent), recent
    still = training.walk.waited(knobs.design_rate), training.recent
    walk, recent = jax.tree.map(partial(jnp.where, (fault == 0) & (probe.weight > 0)), moved, still)

    each_cost = merged(probe.batch.outcomes.each_cost)
    report = Report(
        jnp.ones((), int),
        probe.weight * gradient,
        probe.weight,
        length,
        costs[0],
        fault,
        culprit,
        size_counts(each_cost, jnp.ones(len(each_cost), bool)),
    )
    sharpness = recipe.algorithm.sharpness(agent, knobs)
    return Training(agent, walk, probe.lanes, pricing, recent, sharpness, training.step_counts), report


def _cut(world: World, recipe: Recipe, knobs: Knobs) -> Any:
    """Under AverageCost, episodes are at first cut often: an untrained policy may drift without bound."""
    if not world.average:
        return world.cut
    return knobs.temperature**2 / 4 if recipe.perturb == "step" else jnp.array(1 / PAIR_LENGTH)
