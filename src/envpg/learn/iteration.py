"""One iteration of the learner: collect, take the design gradient, improve the agent, step the design."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from envpg.core.findings import Perturb
from envpg.learn.actor_critic import ActorCritic, ActorCriticOutlook
from envpg.learn.agent import Moment, Outlook
from envpg.learn.estimators import ESTIMATORS, Evidence, baseline
from envpg.learn.pairs import Pairs, collect_pairs
from envpg.learn.perturbation import Perturbation, mirrored
from envpg.learn.ppo import PPO
from envpg.learn.rollouts import Batch, Lanes, Outcomes, Shape, collect_steps, merged, rows_of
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

    def after(self, past: "Report") -> "Report":
        sums = {
            name: getattr(past, name) + getattr(self, name) for name in ("iterations", "gradients", "weight")
        }
        return self._replace(**sums)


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
        return training, report.after(past)

    zero, unit = jnp.zeros(()), training.walk.unit
    first = training, Report(jnp.zeros((), int), 0 * unit, zero, zero, zero, jnp.array(True), unit)
    return jax.lax.while_loop(
        lambda state: state[1].finite & (state[1].iterations < stretch.iterations), body, first
    )


def iterate(
    world: World, recipe: Recipe, training: Training, knobs: Knobs, key: PRNGKeyArray
) -> tuple[Training, Report]:
    collect_key, improve_key = jax.random.split(key)
    unit = training.walk.unit
    moment = Moment(world, unit, knobs, recipe.shape)
    outlook: Outlook = recipe.algorithm.outlook(training.agent, moment)

    # The gradient comes before the agent learns: a critic fitted on this batch would bias it.
    probe = (_by_step if recipe.perturb == "step" else _by_episode)(
        outlook, moment, recipe, training.lanes, collect_key
    )
    build_cost, build_term = world.priced(unit)
    gradient = probe.gradient + build_term

    agent = outlook.improved(probe.batch, probe.targets, improve_key)

    sound, culprit = _soundness(probe.batch, unit)
    finite = sound & jnp.isfinite(gradient).all() & jnp.isfinite(build_cost)
    walk = training.walk.step(gradient, knobs.design_rate, world.space.extent)
    walk = jax.tree.map(
        lambda new, old: jnp.where(finite & (probe.weight > 0), new, old), walk, training.walk
    )

    length, cost = probe.lanes.tally.means(recipe.shape.explorers, world.discount)
    report = Report(
        jnp.ones((), int), probe.weight * gradient, probe.weight, length, cost + build_cost, finite, culprit
    )
    return Training(agent, walk, probe.lanes), report


class _Probe(NamedTuple):
    """A batch, and what it says of the gradient without the build cost."""

    lanes: Lanes | Pairs
    batch: Batch
    targets: Array
    gradient: Array
    weight: Array  # 0 if it says nothing


def _by_step(outlook: Outlook, moment: Moment, recipe: Recipe, lanes: Any, key: PRNGKeyArray) -> _Probe:
    """Equation (14): the mean of its bracket over on-policy steps, times the length of an episode."""
    world, unit, knobs, shape = moment
    collect_key, start_key = jax.random.split(key)
    perturbation = Perturbation.around(unit, knobs.spread, world.space.extent)
    lanes, batch = collect_steps(world, lanes, outlook.behave, unit, perturbation, shape, collect_key)
    targets = _targets(world, outlook, batch.outcomes)

    on_policy = batch.views, batch.actions, (batch.outcomes.nudges, targets)
    views, actions, own = merged(rows_of(on_policy, np.s_[:, shape.explorers :]))
    twins = [merged((batch.twins.nudges, _targets(world, outlook, batch.twins)))] if batch.twins else []
    nudges, seen = map(jnp.stack, zip(own, *twins, strict=True))
    bracket = ESTIMATORS[recipe.estimator](
        Evidence(nudges, perturbation.precision, seen, *outlook.predict(views, actions))
    )
    if recipe.score_term and isinstance(outlook, ActorCriticOutlook):
        bracket += outlook.score_term(views)

    gradient = lanes.tally.means(shape.explorers, world.discount)[0] * bracket
    if world.engine.start_varies:
        gradient += _start_term(outlook, moment, perturbation, start_key)
    return _Probe(lanes, batch, targets, gradient, jnp.ones(()))


def _by_episode(outlook: Outlook, moment: Moment, recipe: Recipe, pairs: Any, key: PRNGKeyArray) -> _Probe:
    world, unit, knobs, shape = moment
    perturbation = Perturbation.around(unit, knobs.spread, world.space.extent)
    pairs, batch, total, count = collect_pairs(world, pairs, outlook.behave, perturbation, shape, key)
    return _Probe(
        pairs, batch, _targets(world, outlook, batch.outcomes), total / jnp.maximum(count, 1), count
    )


def _targets(world: World, outlook: Outlook, outcomes: Outcomes) -> Array:
    next_values = outlook.values(merged(outcomes.next_views)).reshape(outcomes.costs.shape)
    return td_target(outcomes.costs, outcomes.terminated, next_values, world.discount)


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


def _soundness(batch: Batch, unit: Array) -> tuple[Array, Array]:
    """Whether all costs and observations are finite, and else the design of a step where one is not."""
    all_sound = jnp.array(True)
    for outcomes in filter(None, (batch.twins, batch.outcomes)):
        units, _, costs, terminated, next_views = merged(outcomes)
        sound = jnp.isfinite(costs)
        for leaf in jax.tree.leaves(next_views.observation):
            sound &= jnp.isfinite(leaf).reshape(len(sound), -1).all(axis=-1) | terminated
        all_sound, unit = all_sound & sound.all(), jnp.where(sound.all(), unit, units[sound.argmin()])
    return all_sound, unit
