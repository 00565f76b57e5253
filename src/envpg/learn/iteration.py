"""One iteration of the learner: collect, take the design gradient, improve the agent, step the design."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from envpg.core.compiling import compiled
from envpg.core.external import ENDED, NOT_FINITE
from envpg.core.findings import Perturb
from envpg.learn.actor_critic import ActorCritic, ActorCriticOutlook
from envpg.learn.agent import Outlook, Situation
from envpg.learn.estimators import ESTIMATORS, Evidence, baseline
from envpg.learn.networks import Moments
from envpg.learn.pairs import Pairs, collect_pairs
from envpg.learn.perturbation import Perturbation, mirrored
from envpg.learn.ppo import PPO
from envpg.learn.pricing import Pricing
from envpg.learn.rollouts import Batch, Lanes, Outcomes, Shape, collect_steps, merged, rows_of
from envpg.learn.world import World
from envpg.search.annealing import Knobs, Stretch, Walk

FAULTS = (
    None,
    f"or the build cost {NOT_FINITE}",
    "gave an observation outside its observation_space: widen the space",
    "reached a state with no valid action: allow one there, or end the episode",
    ENDED,
)

RECENT = 40  # iterations
# Under AverageCost, a pair perturbed per episode runs this long on average.
PAIR_LENGTH = 500


class Recipe(NamedTuple):
    """The choices that are fixed at compile time."""

    algorithm: ActorCritic | PPO
    shape: Shape
    perturb: Perturb
    estimator: str
    score_term: bool

    def idle_lanes(self, world: World) -> Lanes | Pairs:
        return (Lanes if self.perturb == "step" else Pairs).idle(world, self.shape.lanes)


class Training(NamedTuple):
    agent: Any
    walk: Walk
    lanes: Any
    pricing: Pricing
    recent: Moments  # of the gradient, without the terms of constraints on the design
    sharpness: Any  # of the last policy that acted


class Report(NamedTuple):
    """What some iterations saw."""

    iterations: Array
    gradients: Array  # their weighted sum, in the unit cube
    weight: Array
    episode_length: Array
    cost: Array  # of the exploring policy under perturbed designs, with the build cost
    fault: Array  # an index in FAULTS
    last_unit: Array  # the design of the step with the fault, if there was one

    def after(self, past: "Report") -> "Report":
        sums = {
            name: getattr(past, name) + getattr(self, name) for name in ("iterations", "gradients", "weight")
        }
        return self._replace(**sums)


def td_target(costs: Array, terminated: Array, next_values: Array, discount: Array) -> Array:
    """Equation (22), masked at true endings and without the step's own entropy term."""
    return costs + discount * jnp.where(terminated, 0.0, next_values)


@compiled
def train(
    world: World, recipe: Recipe, training: Training, stretch: Stretch, key: PRNGKeyArray
) -> tuple[Training, Report]:
    """Iterate, up to the first batch with a fault."""

    def body(state: tuple[Training, Report]) -> tuple[Training, Report]:
        training, past = state
        knobs, count_key = stretch.knobs(past.iterations), jax.random.fold_in(key, past.iterations)
        training, report = iterate(world, recipe, training, knobs, stretch.pace, count_key)
        return training, report.after(past)

    zero, unit = jnp.zeros(()), training.walk.unit
    first = training, Report(jnp.zeros((), int), 0 * unit, zero, zero, zero, jnp.zeros((), int), unit)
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
    probe = (_by_step if recipe.perturb == "step" else _by_episode)(
        outlook, situation, recipe, training.lanes, collect_key
    )
    build_cost, build_term = world.priced(unit)
    gradient = probe.gradient + knobs.build_share * build_term

    agent = outlook.improved(probe.batch, probe.targets, improve_key)

    length, costs = _means(situation, probe.lanes, probe.batch)
    recent, pull = training.recent.including(gradient[None], RECENT), gradient
    if world.limits.expected:
        pricing = pricing.after(
            world.limits, costs[1:], abs(costs[0]) + abs(build_cost), knobs.temperature, pace
        )
    if world.limits.functions:
        force = jnp.sqrt((recent.mean**2 + recent.variance).sum())
        pricing, push = pricing.confined(world, unit, force, knobs.design_rate)
        pull += push

    fault, culprit = _first_fault(world, probe.batch, unit)
    fault = jnp.where(fault, fault, ~(jnp.isfinite(gradient).all() & jnp.isfinite(build_cost)))
    moved = training.walk.step(pull * world.space.smooth, knobs.design_rate, world.space.extent), recent
    still = training.walk.waited(knobs.design_rate), training.recent
    walk, recent = jax.tree.map(partial(jnp.where, (fault == 0) & (probe.weight > 0)), moved, still)

    report = Report(
        jnp.ones((), int),
        probe.weight * gradient,
        probe.weight,
        length,
        costs[0] + build_cost,
        fault,
        culprit,
    )
    return Training(
        agent, walk, probe.lanes, pricing, recent, recipe.algorithm.sharpness(agent, knobs)
    ), report


def _cut(world: World, recipe: Recipe, knobs: Knobs) -> Any:
    """Under AverageCost, episodes are at first cut often: an untrained policy may drift without bound."""
    if not world.average:
        return world.cut
    return knobs.temperature**2 / 4 if recipe.perturb == "step" else jnp.array(1 / PAIR_LENGTH)


class _Probe(NamedTuple):
    """A batch, and what it says of the gradient without the build cost."""

    lanes: Lanes | Pairs
    batch: Batch
    targets: Array
    gradient: Array
    weight: Array  # 0 if it says nothing


def _by_step(outlook: Outlook, situation: Situation, recipe: Recipe, lanes: Any, key: PRNGKeyArray) -> _Probe:
    """Equation (14): the mean of its bracket over on-policy steps, times the length of an episode."""
    world, unit, knobs, shape = situation
    collect_key, start_key = jax.random.split(key)
    perturbation = world.perturbation(unit, knobs.spread)
    lanes, batch = collect_steps(world, lanes, outlook.behave, unit, perturbation, shape, collect_key)
    targets, gain = _targets_and_gain(situation, outlook, batch)

    on_policy = batch.views, batch.actions, (batch.outcomes.nudges, targets)
    views, actions, own = merged(rows_of(on_policy, np.s_[:, shape.explorers :]))
    twins = (
        [merged((batch.twins.nudges, _targets(world, outlook, batch.twins) - gain))] if batch.twins else []
    )
    nudges, seen = map(jnp.stack, zip(own, *twins, strict=True))
    bracket = ESTIMATORS[recipe.estimator](
        Evidence(nudges, perturbation.precision, seen, *outlook.predict(views, actions))
    )
    if recipe.score_term and isinstance(outlook, ActorCriticOutlook):
        bracket += outlook.score_term(views)

    gradient = _means(situation, lanes, batch)[0] * bracket
    if world.engine.start_varies and not world.average:
        gradient += _start_term(outlook, situation, perturbation, start_key)
    return _Probe(lanes, batch, targets, gradient, jnp.ones(()))


def _by_episode(
    outlook: Outlook, situation: Situation, recipe: Recipe, pairs: Any, key: PRNGKeyArray
) -> _Probe:
    world, unit, knobs, shape = situation
    perturbation = world.perturbation(unit, knobs.spread)
    pairs, batch, total, count = collect_pairs(world, pairs, outlook.behave, perturbation, shape, key)
    return _Probe(
        pairs, batch, _targets_and_gain(situation, outlook, batch)[0], total / jnp.maximum(count, 1), count
    )


def _means(situation: Situation, lanes: Lanes | Pairs, batch: Batch) -> tuple[Array, Array]:
    """How many steps the objective sums over, and its total of each kind of cost, on-policy."""
    world, explorers = situation.world, situation.shape.explorers
    if world.average:
        return jnp.ones(()), batch.outcomes.each_cost[:, explorers:].mean(axis=(0, 1))
    return lanes.tally.means(explorers, world.discount)


def _targets_and_gain(situation: Situation, outlook: Outlook, batch: Batch) -> tuple[Array, Any]:
    """Under AverageCost, targets are net of the gain that leaves the critic's level where it is."""
    targets = _targets(situation.world, outlook, batch.outcomes)
    if not situation.world.average:
        return targets, 0.0
    views, actions, fitted = merged(
        rows_of((batch.views, batch.actions, targets), np.s_[:, : outlook.fitted_lanes])
    )
    gain = (fitted - outlook.predict(views, actions)[0]).mean()
    return targets - gain, gain


def _targets(world: World, outlook: Outlook, outcomes: Outcomes) -> Array:
    next_values = outlook.values(merged(outcomes.next_views)).reshape(outcomes.costs.shape)
    return td_target(outcomes.costs, outcomes.terminated, next_values, world.discount)


def _start_term(
    outlook: Outlook, situation: Situation, perturbation: Perturbation, key: PRNGKeyArray
) -> Array:
    """Σ ∇μ(s) V(s), from mirrored resets."""
    world, count = situation.world, situation.shape.lanes
    nudge_key, reset_key = jax.random.split(key)
    nudges, keys = mirrored(perturbation.nudges(nudge_key, (count,))), jax.random.split(reset_key, count)

    def first_values(units: Array) -> Array:
        states = world.reset(jnp.ones(count, bool), world.blank_states(count), units, keys)
        return outlook.values(world.observe(states, jnp.zeros(count), situation.unit))

    values = jax.vmap(first_values)(perturbation.centre + nudges)
    return baseline(Evidence(nudges, perturbation.precision, values, values.mean(axis=0), 0 * nudges[0]))


def _first_fault(world: World, batch: Batch, unit: Array) -> tuple[Array, Array]:
    """The index in FAULTS of what went wrong in a batch, and the design of a step where it did."""
    fault = jnp.where(world.senses.actions.any_valid(world.sense(merged(batch.views), unit)[1]).all(), 0, 3)
    for outcomes in filter(None, (batch.twins, batch.outcomes)):
        units, _, _, costs, terminated, next_views = merged(outcomes)
        faults = jnp.where(jnp.isfinite(costs).all(axis=-1), 4 * (terminated & world.average), 1)
        for leaf, values in zip(world.senses.leaves, jax.tree.leaves(next_views.observation), strict=True):
            faults = jnp.where(leaf.holds(values) | terminated, faults, 2 if leaf.sizes else 1)
        worst = faults.argmax()
        fault, unit = (
            jnp.where(faults[worst], faults[worst], fault),
            jnp.where(faults[worst], units[worst], unit),
        )
    return fault, unit
