"""One iteration of the learner: collect, take the design gradient, improve the agent, step the design."""

from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from envpg.core.external import NOT_FINITE
from envpg.core.findings import Perturb
from envpg.learn.actor_critic import ActorCritic, ActorCriticOutlook
from envpg.learn.agent import Outlook, Situation
from envpg.learn.estimators import ESTIMATORS, Evidence, baseline
from envpg.learn.pairs import Pairs, collect_pairs
from envpg.learn.perturbation import Perturbation, mirrored
from envpg.learn.ppo import PPO
from envpg.learn.rollouts import Batch, Lanes, Outcomes, Shape, collect_steps, merged, rows_of
from envpg.learn.world import World
from envpg.search.annealing import Knobs, Stretch, Walk

FAULTS = (
    None,
    f"or the build cost {NOT_FINITE}",
    "gave an observation outside its observation_space: widen the space",
    "reached a state with no valid action: allow one there, or end the episode",
)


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


@eqx.filter_jit
def train(
    world: World, recipe: Recipe, training: Training, stretch: Stretch, key: PRNGKeyArray
) -> tuple[Training, Report]:
    """Iterate, up to the first batch with a fault."""

    def body(state: tuple[Training, Report]) -> tuple[Training, Report]:
        training, past = state
        knobs, count_key = stretch.knobs(past.iterations), jax.random.fold_in(key, past.iterations)
        training, report = iterate(world, recipe, training, knobs, count_key)
        return training, report.after(past)

    zero, unit = jnp.zeros(()), training.walk.unit
    first = training, Report(jnp.zeros((), int), 0 * unit, zero, zero, zero, jnp.zeros((), int), unit)
    return jax.lax.while_loop(
        lambda state: (state[1].fault == 0) & (state[1].iterations < stretch.iterations), body, first
    )


def iterate(
    world: World, recipe: Recipe, training: Training, knobs: Knobs, key: PRNGKeyArray
) -> tuple[Training, Report]:
    collect_key, improve_key = jax.random.split(key)
    unit = training.walk.unit
    situation = Situation(world, unit, knobs, recipe.shape)
    outlook: Outlook = recipe.algorithm.outlook(training.agent, situation)

    # The gradient comes before the agent learns: a critic fitted on this batch would bias it.
    probe = (_by_step if recipe.perturb == "step" else _by_episode)(
        outlook, situation, recipe, training.lanes, collect_key
    )
    build_cost, build_term = world.priced(unit)
    gradient = probe.gradient + build_term

    agent = outlook.improved(probe.batch, probe.targets, improve_key)

    fault, culprit = _first_fault(world, probe.batch, unit)
    fault = jnp.where(fault, fault, ~(jnp.isfinite(gradient).all() & jnp.isfinite(build_cost)))
    walk = training.walk.step(gradient, knobs.design_rate, world.space.extent)
    still = training.walk.waited(knobs.design_rate)
    walk = jax.tree.map(partial(jnp.where, (fault == 0) & (probe.weight > 0)), walk, still)

    length, cost = probe.lanes.tally.means(recipe.shape.explorers, world.discount)
    report = Report(
        jnp.ones((), int), probe.weight * gradient, probe.weight, length, cost + build_cost, fault, culprit
    )
    return Training(agent, walk, probe.lanes), report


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
        gradient += _start_term(outlook, situation, perturbation, start_key)
    return _Probe(lanes, batch, targets, gradient, jnp.ones(()))


def _by_episode(
    outlook: Outlook, situation: Situation, recipe: Recipe, pairs: Any, key: PRNGKeyArray
) -> _Probe:
    world, unit, knobs, shape = situation
    perturbation = Perturbation.around(unit, knobs.spread, world.space.extent)
    pairs, batch, total, count = collect_pairs(world, pairs, outlook.behave, perturbation, shape, key)
    return _Probe(
        pairs, batch, _targets(world, outlook, batch.outcomes), total / jnp.maximum(count, 1), count
    )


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
        units, _, costs, terminated, next_views = merged(outcomes)
        faults = jnp.where(jnp.isfinite(costs), 0, 1)
        for leaf, values in zip(world.senses.leaves, jax.tree.leaves(next_views.observation), strict=True):
            faults = jnp.where(leaf.holds(values) | terminated, faults, 2 if leaf.sizes else 1)
        worst = faults.argmax()
        fault, unit = (
            jnp.where(faults[worst], faults[worst], fault),
            jnp.where(faults[worst], units[worst], unit),
        )
    return fault, unit
