"""One iteration of the learner: collect, take the design gradient, improve the agent, step the design."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from envpg.core.findings import Perturb
from envpg.learn.actor_critic import ActorCritic, ActorCriticOutlook
from envpg.learn.agent import Moment, Outlook
from envpg.learn.estimators import ESTIMATORS, Evidence, baseline
from envpg.learn.pairs import Pairs, collect_pairs
from envpg.learn.perturbation import Perturbation
from envpg.learn.ppo import PPO
from envpg.learn.rollouts import Batch, Lanes, Shape, collect_steps, merged, mirrored, rows_of
from envpg.learn.world import World
from envpg.search.annealing import Knobs, Stretch, Walk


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


class Report(NamedTuple):
    """What some iterations saw."""

    iterations: Array
    gradients: Array  # their weighted sum, in the unit cube
    weight: Array
    episode_length: Array
    cost: Array  # of the exploring policy under perturbed designs, with the build cost
    finite: Array
    last_unit: Array  # the design of the first step that was not finite, if there was one


def td_target(costs: Array, terminated: Array, next_values: Array, discount: Array) -> Array:
    """Equation (22), masked at true endings and without the step's own entropy term."""
    return costs + discount * jnp.where(terminated, 0.0, next_values)


@eqx.filter_jit
def train(
    world: World, recipe: Recipe, training: Training, stretch: Stretch, key: PRNGKeyArray
) -> tuple[Training, Report]:
    """Iterate, up to the first batch that is not finite."""

    def body(state: tuple[Training, Report]) -> tuple[Training, Report]:
        training, past = state
        knobs, count_key = stretch.knobs(past.iterations), jax.random.fold_in(key, past.iterations)
        training, report = iterate(world, recipe, training, knobs, count_key)
        return training, Report(*(a + b for a, b in zip(past[:3], report[:3], strict=True)), *report[3:])

    zero, unit = jnp.zeros(()), training.walk.unit
    first = training, Report(jnp.zeros((), int), 0 * unit, zero, zero, zero, jnp.array(True), unit)
    return jax.lax.while_loop(
        lambda state: state[1].finite & (state[1].iterations < stretch.iterations), body, first
    )


def iterate(
    world: World, recipe: Recipe, training: Training, knobs: Knobs, key: PRNGKeyArray
) -> tuple[Training, Report]:
    collect_key, start_key, improve_key = jax.random.split(key, 3)
    unit, shape = training.walk.unit, recipe.shape
    moment = Moment(world, unit, knobs, shape)
    outlook: Outlook = recipe.algorithm.outlook(training.agent, moment)
    perturbation = Perturbation.around(unit, knobs.spread, world.space.extent)

    # The gradient comes before the agent learns: a critic fitted on this batch would bias it.
    if recipe.perturb == "step":
        lanes, batch = collect_steps(
            world, training.lanes, outlook.behave, unit, perturbation, shape, collect_key
        )
        targets = _targets(world, outlook, batch)
        length, cost = lanes.tally.means(shape.explorers)
        gradient, weight = (
            length * _step_gradient(outlook, recipe, batch, targets, perturbation),
            jnp.ones(()),
        )
        if world.engine.start_varies:
            gradient += _start_term(outlook, moment, perturbation, start_key)
    else:
        lanes, batch, total, weight = collect_pairs(
            world, training.lanes, outlook.behave, perturbation, shape, collect_key
        )
        targets = _targets(world, outlook, batch)
        length, cost = lanes.lanes.tally.means(shape.explorers)
        gradient = total / jnp.maximum(weight, 1)
    build_cost, build_term = world.priced(unit)
    gradient += build_term

    agent = outlook.improved(batch, targets, improve_key)

    sound = _sound_steps(batch)
    finite = sound.all() & jnp.isfinite(gradient).all() & jnp.isfinite(build_cost)
    walk = training.walk.step(gradient, knobs.design_rate, world.space.extent)
    walk = jax.tree.map(lambda new, old: jnp.where(finite & (weight > 0), new, old), walk, training.walk)
    culprit = jnp.where(sound.all(), unit, batch.units.reshape(sound.size, -1)[sound.argmin()])
    report = Report(jnp.ones((), int), weight * gradient, weight, length, cost + build_cost, finite, culprit)
    return Training(agent, walk, lanes), report


def _targets(world: World, outlook: Outlook, batch: Batch) -> Array:
    next_values = outlook.values(merged(merged(batch.next_views))).reshape(batch.costs.shape)
    return td_target(batch.costs, batch.terminated, next_values, world.discount)


def _step_gradient(
    outlook: Outlook, recipe: Recipe, batch: Batch, targets: Array, perturbation: Perturbation
) -> Array:
    """The mean over on-policy steps of the bracket in (14)."""
    on_policy = slice(None), slice(recipe.shape.explorers, None)
    views, actions = merged(rows_of((batch.views, batch.actions), on_policy))
    nudges, targets = merged(rows_of((batch.nudges, targets), (slice(None), *on_policy)), 1)
    evidence = Evidence(nudges, perturbation.precision, targets, *outlook.predict(views, actions))
    direct = ESTIMATORS[recipe.estimator](evidence)
    if recipe.score_term and isinstance(outlook, ActorCriticOutlook):
        return direct + outlook.score_term(views)
    return direct


def _start_term(outlook: Outlook, moment: Moment, perturbation: Perturbation, key: PRNGKeyArray) -> Array:
    """Σ ∇μ(s) V(s), from mirrored resets."""
    world, count = moment.world, moment.shape.lanes
    nudge_key, reset_key = jax.random.split(key)
    nudges, keys = mirrored(perturbation.nudges(nudge_key, (count,))), jax.random.split(reset_key, count)

    def first_values(units: Array) -> Array:
        states = world.reset(jnp.ones(count, bool), world.blank_states(count), units, keys)
        return outlook.values(world.observe(states, jnp.zeros(count), moment.unit))

    values = jax.vmap(first_values)(perturbation.centre + nudges)
    return baseline(Evidence(nudges, perturbation.precision, values, values.mean(axis=0), 0 * nudges[0]))


def _sound_steps(batch: Batch) -> Array:
    """Which steps gave finite costs and observations: [twin, time, lane]."""
    sound = jnp.isfinite(batch.costs)
    for leaf in jax.tree.leaves(batch.next_views.observation):
        sound &= jnp.isfinite(leaf).reshape(*sound.shape, -1).all(axis=-1) | batch.terminated
    return sound
