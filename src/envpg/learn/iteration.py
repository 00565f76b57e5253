"""One iteration of Algorithm 1: collect, take the design gradient, improve the agent, step the design."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from envpg.learn.actor_critic import ActorCritic, Outlook, td_target
from envpg.learn.estimators import ESTIMATORS, Evidence, baseline
from envpg.learn.perturbation import Perturbation
from envpg.learn.rollouts import Batch, Lanes, Shape, collect, merged
from envpg.learn.world import World
from envpg.search.annealing import Knobs, Stretch, Walk


class Recipe(NamedTuple):
    """The choices that are fixed at compile time."""

    shape: Shape
    estimator: str
    score_term: bool


class Training(NamedTuple):
    agent: ActorCritic
    walk: Walk
    lanes: Lanes


class Report(NamedTuple):
    """What an iteration saw."""

    episode_length: Array
    cost: Array  # of the soft policy under perturbed designs, with the build cost
    finite: Array


@eqx.filter_jit
def train(
    world: World, recipe: Recipe, training: Training, stretch: Stretch, key: PRNGKeyArray
) -> tuple[Training, Report, Array]:
    """Iterate, up to the first batch that is not finite. Also returns how many iterations ran."""

    def body(state: tuple[Training, Report, Array]) -> tuple[Training, Report, Array]:
        training, _, count = state
        return *iterate(world, recipe, training, stretch.knobs(count), jax.random.fold_in(key, count)), count + 1

    first = training, Report(jnp.zeros(()), jnp.zeros(()), jnp.array(True)), jnp.zeros((), int)
    return jax.lax.while_loop(lambda state: state[1].finite & (state[2] < stretch.iterations), body, first)


def iterate(
    world: World, recipe: Recipe, training: Training, knobs: Knobs, key: PRNGKeyArray
) -> tuple[Training, Report]:
    collect_key, start_key, improve_key = jax.random.split(key, 3)
    unit, shape = training.walk.unit, recipe.shape
    outlook = Outlook(training.agent, world, unit, knobs, shape)
    perturbation = Perturbation.around(unit, knobs.spread, world.space.extent)

    lanes, batch = collect(world, training.lanes, outlook.behave, unit, perturbation, shape, collect_key)
    next_values = outlook.values(merged(merged(batch.next_observations))).reshape(batch.costs.shape)
    targets = td_target(batch.costs, batch.terminated, next_values, world.discount)

    # The gradient comes first: a critic fitted on this batch would bias it.
    length, running_cost = lanes.tally.means(shape.explorers)
    build_cost, build_term = jax.value_and_grad(lambda design: 1.0 * world.build_cost(design))(
        world.space.from_unit(unit)
    )
    gradient = (
        length * step_gradient(outlook, recipe, batch, targets, perturbation)
        + start_term(outlook, perturbation, start_key)
        + world.space.unit_gradient(build_term)
    )

    agent = outlook.improved(batch, targets, improve_key)
    finite = jnp.isfinite(targets).all() & jnp.isfinite(gradient).all()
    walk = training.walk.step(jnp.where(finite, gradient, 0.0), finite * knobs.design_rate, world.space.extent)
    return Training(agent, walk, lanes), Report(length, running_cost + build_cost, finite)


def step_gradient(
    outlook: Outlook, recipe: Recipe, batch: Batch, targets: Array, perturbation: Perturbation
) -> Array:
    """The mean over on-policy steps of the bracket in (14)."""

    def on_policy(tree: Any, axis: int = 0) -> Any:
        first = recipe.shape.explorers
        return merged(jax.tree.map(lambda array: jax.lax.slice_in_dim(array, first, None, 1, axis + 1), tree), axis)

    observations, actions = on_policy((batch.observations, batch.actions))
    nudges, targets = on_policy((batch.nudges, targets), 1)
    evidence = Evidence(nudges, perturbation.precision, targets, *outlook.predict(observations, actions))
    direct = ESTIMATORS[recipe.estimator](evidence)
    return direct + outlook.score_term(observations) if recipe.score_term else direct


def start_term(outlook: Outlook, perturbation: Perturbation, key: PRNGKeyArray) -> Array:
    """Σ ∇μ(s) V(s), from mirrored resets. It is exactly zero where the start ignores the design."""
    world, count = outlook.world, outlook.shape.lanes
    nudge_key, reset_key = jax.random.split(key)
    nudges = perturbation.nudges(nudge_key, (count,), mirrored=True)
    reset_twins = jax.vmap(jax.vmap(world.reset), (0, None))
    states = reset_twins(perturbation.centre + nudges, jax.random.split(reset_key, count))
    values = outlook.values(world.observe(merged(states), outlook.unit)).reshape(2, count)
    return baseline(Evidence(nudges, perturbation.precision, values, values.mean(axis=0), 0 * nudges[0]))
