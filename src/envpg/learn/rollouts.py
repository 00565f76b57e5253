"""Collecting perturbed steps from many episodes at once.

An episode is cut short with probability 1 - γ after each step. Steps then arrive in proportion to the
discounted occupancy, which is the same as weighting each by γ^t and wastes none on a tiny weight.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from envpg.learn.actions import parts
from envpg.learn.perturbation import Perturbation
from envpg.learn.senses import View
from envpg.learn.world import World

# Chooses a raw action in every lane, given the views, which lanes explore, and uniform random numbers.
Behaviour = Callable[[View, Array, Array], Array]

# Exploring episodes are cut short at least this often, so that no trap can swallow them all.
EXPLORER_RESTART = 0.01


class Shape(NamedTuple):
    """The size of one batch."""

    lanes: int
    explorers: int  # the first so many lanes feed the critic only
    length: int
    mirrored: bool  # whether each step is taken twice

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

    @property
    def times(self) -> Array:
        return self.current[:, 0]

    def after(self, costs: Array, whole: Array, ended: Array) -> "Tally":
        current = self.current + jnp.stack([jnp.ones_like(costs), costs], axis=-1)
        return Tally(jnp.where(ended[:, None], 0.0, current), jnp.where(whole[:, None], current, self.last))

    def means(self, explorers: int) -> Array:
        """The mean length and cost of an on-policy episode."""
        return jnp.where(self.last[:, :1] > 0, self.last, self.current)[explorers:].mean(axis=0)


class Lanes(NamedTuple):
    states: Any
    tally: Tally
    patience: Array  # the length at which an episode is cut

    @staticmethod
    def idle(world: World, count: int, staggered: bool = True) -> "Lanes":
        """Lanes that are reset before their first step.

        First episodes are cut at staggered times, or else each batch would see one slice of a horizon.
        """
        shares = (1 + jnp.arange(count)) / count if staggered else jnp.ones(count)
        tally = Tally(jnp.zeros((count, 2)), jnp.zeros((count, 2)))
        return Lanes(world.blank_states(count), tally, shares * (world.senses.horizon or jnp.inf))

    def after(self, states: Any, costs: Array, whole: Array, cut: Array) -> tuple["Lanes", Array]:
        """These lanes one step on, and which of them ended."""
        ended = whole | cut | (self.tally.times + 1 >= self.patience)
        return Lanes(
            states, self.tally.after(costs, whole, ended), jnp.where(ended, jnp.inf, self.patience)
        ), ended


class Batch(NamedTuple):
    """Steps by [time, lane]. The episode goes on from the first twin."""

    views: View
    actions: Array  # raw
    ended: Array  # for any reason
    units: Array  # [twin, time, lane, parameter], and so for the rest
    nudges: Array  # what the critic is told of those
    costs: Array
    terminated: Array
    next_views: View


class Draws(NamedTuple):
    """A batch's random numbers by [time, lane], drawn ahead: inside a loop, XLA would copy the
    generator into every use of its numbers."""

    reset_keys: PRNGKeyArray
    step_keys: PRNGKeyArray
    nudges: Array
    actions: Array
    restarts: Array

    @staticmethod
    def of(world: World, perturbation: Perturbation, size: tuple[int, int], key: PRNGKeyArray) -> "Draws":
        keys, nudge_key, chance_key = jax.random.split(key, 3)
        chances = jax.random.uniform(chance_key, (*size, 1 + parts(world.senses.actions)))
        nudges = perturbation.nudges(nudge_key, size)
        return Draws(*jax.random.split(keys, (2, *size)), nudges, chances[..., 1:], chances[..., 0])


def restart_chances(world: World, shape: Shape) -> Array:
    chance = 1 - world.discount
    return jnp.where(
        jnp.arange(shape.lanes) < shape.explorers, jnp.maximum(chance / 2, EXPLORER_RESTART), chance
    )


def collect_steps(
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
    exploring, everyone = jnp.arange(shape.lanes) < shape.explorers, jnp.ones(shape.lanes, bool)

    def advance(lanes: Lanes, draws: Draws) -> tuple[Lanes, Batch]:
        times = lanes.tally.times
        states = world.reset(times == 0, lanes.states, unit, draws.reset_keys)
        views = world.observe(states, times, unit)
        actions = behave(views, exploring, draws.actions)

        def twin(nudges: Array) -> tuple[Any, tuple]:
            units = perturbation.centre + nudges
            step = world.step(
                everyone, states, times, world.senses.actions.decode(actions), units, draws.step_keys
            )
            # The future belongs to the nominal design, so the perturbation must not show in what is seen.
            return step.state, (
                units,
                nudges,
                step.cost,
                step.terminated,
                world.observe(step.state, times + 1, unit),
            )

        if shape.mirrored:
            next_states, outcomes = jax.vmap(twin)(mirrored(draws.nudges))
        else:
            next_states, outcomes = as_twin(twin(draws.nudges))
        next_states, (_, _, costs, terminated, _) = jax.tree.map(
            lambda twins: twins[0], (next_states, outcomes)
        )
        whole = terminated | (draws.restarts < restart_chances(world, shape))
        lanes, ended = lanes.after(next_states, costs, whole, cut=whole)
        return lanes, Batch(views, actions, ended, *outcomes)

    draws = Draws.of(world, perturbation, (shape.length, shape.lanes), key)
    lanes, batch = jax.lax.scan(advance, lanes, draws)
    return lanes, Batch(*batch[:3], *jax.tree.map(lambda array: array.swapaxes(0, 1), batch[3:]))


def mirrored(nudges: Array) -> Array:
    return jnp.tensordot(jnp.array([1.0, -1.0]), nudges, axes=0)


def as_twin(tree: Any) -> Any:
    return jax.tree.map(lambda array: array[None], tree)


def merged(tree: Any, first: int = 0) -> Any:
    """Every array with its axes `first` and `first + 1` made one."""
    return jax.tree.map(lambda array: jax.lax.collapse(array, first, first + 2), tree)


def rows_of(tree: Any, rows: Any) -> Any:
    return jax.tree.map(lambda array: array[rows], tree)
