"""From a batch of perturbed steps to the design gradient."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from envpg.learn.actor_critic import ActorCriticOutlook
from envpg.learn.agent import Outlook, Situation
from envpg.learn.estimators import ESTIMATORS, Evidence, baseline
from envpg.learn.pairs import Pairs, collect_pairs
from envpg.learn.perturbation import Perturbation, mirrored
from envpg.learn.recipe import Recipe
from envpg.learn.rollouts import Batch, Lanes, Outcomes, collect_steps, merged, rows_of
from envpg.learn.world import World


def td_target(costs: Array, terminated: Array, next_values: Array, discount: Array) -> Array:
    """Equation (22), masked at true endings and without the step's own entropy term."""
    return costs + discount * jnp.where(terminated, 0.0, next_values)


class Probe(NamedTuple):
    """A batch, and what it says of the gradient without the build cost."""

    lanes: Lanes | Pairs
    batch: Batch
    targets: Array
    gradient: Array
    weight: Array  # 0 if it says nothing


def probed(outlook: Outlook, situation: Situation, recipe: Recipe, lanes: Any, key: PRNGKeyArray) -> Probe:
    if recipe.perturb == "step":
        return _by_step(outlook, situation, recipe, lanes, key)
    return _by_episode(outlook, situation, lanes, key)


def _by_step(outlook: Outlook, situation: Situation, recipe: Recipe, lanes: Any, key: PRNGKeyArray) -> Probe:
    """Equation (14): the mean of its bracket over on-policy steps, times the length of an episode."""
    world, unit, knobs, shape = situation
    collect_key, start_key = jax.random.split(key)
    perturbation = world.perturbation(unit, knobs.spread)
    lanes, batch = collect_steps(world, lanes, outlook.behave, unit, perturbation, shape, collect_key)
    targets, gain = _targets_and_gain(situation, outlook, batch)

    on_policy = batch.views, batch.actions, (batch.outcomes.nudges, targets)
    views, actions, own = merged(rows_of(on_policy, np.s_[:, shape.explorers :]))
    sides = [own]
    if batch.twins:
        sides.append(merged((batch.twins.nudges, _targets(world, outlook, batch.twins) - gain)))
    nudges, seen = map(jnp.stack, zip(*sides, strict=True))
    evidence = Evidence(nudges, perturbation.precision, seen, *outlook.predict(views, actions))
    bracket = ESTIMATORS[recipe.estimator](evidence)
    if recipe.score_term and isinstance(outlook, ActorCriticOutlook):
        bracket += outlook.score_term(views)

    gradient = episode_means(situation, lanes, batch)[0] * bracket
    if world.engine.start_varies and not world.average:
        gradient += _start_term(outlook, situation, perturbation, start_key)
    return Probe(lanes, batch, targets, gradient, jnp.ones(()))


def _by_episode(outlook: Outlook, situation: Situation, pairs: Any, key: PRNGKeyArray) -> Probe:
    world, unit, knobs, shape = situation
    perturbation = world.perturbation(unit, knobs.spread)
    pairs, batch, total, count = collect_pairs(world, pairs, outlook.behave, perturbation, shape, key)
    targets, _ = _targets_and_gain(situation, outlook, batch)
    return Probe(pairs, batch, targets, total / jnp.maximum(count, 1), count)


def episode_means(situation: Situation, lanes: Lanes | Pairs, batch: Batch) -> tuple[Array, Array]:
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
    nudges = mirrored(perturbation.nudges(nudge_key, (count,)))
    keys = jax.random.split(reset_key, count)

    def first_values(units: Array) -> Array:
        states = world.reset(jnp.ones(count, bool), world.blank_states(count), units, keys)
        return outlook.values(world.observe(states, jnp.zeros(count), situation.unit))

    values = jax.vmap(first_values)(perturbation.centre + nudges)
    return baseline(Evidence(nudges, perturbation.precision, values, values.mean(axis=0), 0 * nudges[0]))
