"""Collecting perturbed steps from many episodes at once.

An episode is cut short with probability 1 - γ after each step. Steps then arrive in proportion to the
discounted occupancy, which is the same as weighting each by γ^t and wastes none on a tiny weight.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from envpg.learn.perturbation import Perturbation
from envpg.learn.world import World

# Chooses an action in every lane, given the observations, which lanes explore, and uniform random numbers.
Behaviour = Callable[[Any, Array, Array], Array]

# Exploring episodes are cut short at least this often, so that no trap can swallow them all.
EXPLORER_RESTART = 0.01


class Shape(NamedTuple):
    """The size of one batch."""

    lanes: int
    explorers: int  # the first so many lanes feed the critic only
    length: int
    mirrored: bool

    @property
    def rows(self) -> int:
        return self.lanes * self.length

    @property
    def steps(self) -> int:
        return self.rows * (2 if self.mirrored else 1)


class Tally(NamedTuple):
    """The length and cost of each lane's episode so far, and of its last whole one."""

    current: Array  # [lane, 2]
    last: Array

    def after(self, costs: Array, ended: Array) -> "Tally":
        current = self.current + jnp.stack([jnp.ones_like(costs), costs], axis=-1)
        return Tally(jnp.where(ended[:, None], 0.0, current), jnp.where(ended[:, None], current, self.last))

    def means(self, explorers: int) -> Array:
        """The mean length and cost of an on-policy episode."""
        return jnp.where(self.last[:, :1] > 0, self.last, self.current)[explorers:].mean(axis=0)


class Lanes(NamedTuple):
    states: Any
    tally: Tally


class Batch(NamedTuple):
    """Steps by [time, lane]. The episode goes on from the first twin."""

    observations: Any
    actions: Array
    ended: Array  # for any reason
    nudges: Array  # [twin, time, lane, parameter], and so for the rest
    costs: Array
    terminated: Array
    next_observations: Any


def idle_lanes(world: World, lanes: int) -> Lanes:
    """Lanes that `collect` will reset before their first step."""
    return Lanes(world.blank_states(lanes), Tally(jnp.zeros((lanes, 2)), jnp.zeros((lanes, 2))))


def collect(
    world: World,
    lanes: Lanes,
    behave: Behaviour,
    unit: Array,
    perturbation: Perturbation,
    shape: Shape,
    key: PRNGKeyArray,
) -> tuple[Lanes, Batch]:
    """Step every lane, each time under a newly perturbed design.

    Twins share their state, action and random numbers, so only the design tells their outcomes apart.
    """
    exploring = jnp.arange(shape.lanes) < shape.explorers
    restart_chance = 1 - world.discount
    restart_chance = jnp.where(exploring, jnp.maximum(restart_chance / 2, EXPLORER_RESTART), restart_chance)
    step_twins = jax.vmap(jax.vmap(world.step), (None, None, 0, None))

    # Drawn ahead in bulk: inside the loop, XLA would copy the generator into every use of its numbers.
    size = shape.length, shape.lanes
    reset_key, step_key, nudge_key, chance_key = jax.random.split(key, 4)
    fresh = jax.vmap(jax.vmap(world.reset, (None, 0)), (None, 0))(unit, jax.random.split(reset_key, size))
    nudges = perturbation.nudges(nudge_key, size, shape.mirrored)
    restart_draws, action_draws = jax.random.uniform(chance_key, (2, *size))
    draws = fresh, nudges.swapaxes(0, 1), jax.random.split(step_key, size), action_draws, restart_draws

    def advance(lanes: Lanes, draws: tuple) -> tuple[Lanes, tuple]:
        fresh, nudges, step_keys, action_draws, restart_draws = draws
        states = select(lanes.tally.current[:, 0] == 0, fresh, lanes.states)
        observations = world.observe(states, unit)
        actions = behave(observations, exploring, action_draws)
        step = step_twins(states, actions, perturbation.centre + nudges, step_keys)
        costs, terminated = jnp.asarray(step.cost), jnp.asarray(step.terminated)
        ended = terminated[0] | (restart_draws < restart_chance)
        # The future belongs to the nominal design, so the perturbation must not show in what is seen.
        seen = jax.vmap(world.observe, (0, None))(step.state, unit)
        lanes = Lanes(jax.tree.map(lambda twins: twins[0], step.state), lanes.tally.after(costs[0], ended))
        return lanes, ((observations, actions, ended), (costs, terminated, seen))

    lanes, (shared, outcomes) = jax.lax.scan(advance, lanes, draws)
    return lanes, Batch(*shared, nudges, *jax.tree.map(lambda array: array.swapaxes(0, 1), outcomes))


def select(where: Array, chosen: Any, other: Any) -> Any:
    """Lane by lane, one of two pytrees."""
    return jax.tree.map(jax.vmap(jnp.where), jax.tree.map(lambda _: where, other), chosen, other)


def merged(tree: Any, first: int = 0) -> Any:
    """Every array with its axes `first` and `first + 1` made one."""
    return jax.tree.map(lambda array: jax.lax.collapse(array, first, first + 2), tree)
