"""Collecting perturbed steps from many episodes at once.

An episode is cut short with probability 1 - γ after each step. Steps then arrive in proportion to the
discounted occupancy, which is the same as weighting each by γ^t and wastes none on a tiny weight.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from envpg.core.simulator import Step
from envpg.learn.actions import parts
from envpg.learn.perturbation import Perturbation
from envpg.learn.senses import View
from envpg.learn.world import World

# Chooses a raw action in every lane, given the views, which lanes explore, and uniform random numbers.
Behaviour = Callable[[View, Array, Array], Array]

# Exploring episodes without a natural end are cut this often, so that no trap can swallow them all.
EXPLORER_RESTART = 0.002
STUCK_AFTER = 200
GOLDEN_RATIO = (1 + 5**0.5) / 2


class Shape(NamedTuple):
    """The size of one batch."""

    lanes: int
    explorers: int  # so many first lanes act more noisily than the rest, and give no design gradient
    length: int
    mirrored: bool  # whether the other lanes take each step twice
    steady: bool = False  # whether explorers keep to the nominal design: a wide perturbation upsets them

    @property
    def rows(self) -> int:
        return self.lanes * self.length

    @property
    def steps(self) -> int:
        return self.rows + self.mirrored * (self.lanes - self.explorers) * self.length


class Tally(NamedTuple):
    """The length and cost of each lane's episode so far, and of its last whole one."""

    current: Array  # [lane, 2 + cost]: length, whether it terminated, and each kind of cost
    last: Array

    @property
    def times(self) -> Array:
        return self.current[:, 0]

    def after(self, step: Step, whole: Array, ended: Array) -> "Tally":
        current = self.current + jnp.column_stack(
            [jnp.ones_like(step.cost), step.terminated, step.auxiliary_costs]
        )
        return Tally(jnp.where(ended[:, None], 0.0, current), jnp.where(whole[:, None], current, self.last))

    def means(self, explorers: int, discount: Array) -> tuple[Array, Array]:
        """The mean length and costs of an on-policy episode."""
        so_far = self.current.at[:, 1].set(discount == 1)
        means = jnp.where(self.last[:, :1] > 0, self.last, so_far)[explorers:].mean(axis=0)
        length, terminated = means[:2]
        # Counting the cuts that were expected, and not those that were drawn, takes out their noise.
        endings = jnp.maximum(terminated + (1 - discount) * (length - terminated), 1e-9)
        return length / endings, means[2:] / endings


class Lanes(NamedTuple):
    states: Any
    tally: Tally
    patience: Array  # the length at which an episode is cut

    @staticmethod
    def idle(world: World, count: int) -> "Lanes":
        """Lanes that are reset before their first step.

        First episodes are cut at scattered times, or else each batch would see one slice of a horizon.
        """
        shares = 1 - jnp.arange(count) * GOLDEN_RATIO % 1
        tally = Tally(*jnp.zeros((2, count, 3 + world.constraints.expected)))
        return Lanes(world.blank_states(count), tally, shares * (world.senses.horizon or jnp.inf))

    def overdue(self, world: World, shape: Shape) -> Array:
        """Which episodes to give up after this step: first ones, and those of a stuck greedy policy."""
        explorers_length = self.tally.last[: shape.explorers, 0].max(initial=0)
        stuck = (explorers_length > 0) & (self.tally.times > STUCK_AFTER + 5 * explorers_length)
        must_end = (world.discount == 1) & (world.senses.horizon is None and not world.average)
        return (self.tally.times + 1 >= self.patience) | stuck & must_end

    def after(self, step: Step, whole: Array, ended: Array) -> "Lanes":
        """These lanes one step on. `whole` episodes ended by themselves or by the discount."""
        tally = self.tally.after(step, whole, ended)
        patience = jnp.where(ended, jnp.inf, self.patience)
        return Lanes(step.state, tally, patience)


class Outcomes(NamedTuple):
    units: Array  # the designs at which the steps were taken
    nudges: Array  # what the critic is told of those
    costs: Array  # with the auxiliary costs at their prices
    each_cost: Array  # [..., cost]
    terminated: Array
    next_views: View


class Batch(NamedTuple):
    """Steps by [time, lane]."""

    views: View
    actions: Array  # raw
    ended: Array  # for any reason
    outcomes: Outcomes
    twins: Outcomes | None = None  # the on-policy lanes' steps again, with opposite nudges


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
        probabilities = jax.random.uniform(chance_key, (*size, 1 + parts(world.senses.actions)))
        nudges = perturbation.nudges(nudge_key, size)
        reset_keys, step_keys = jax.random.split(keys, (2, *size))
        return Draws(reset_keys, step_keys, nudges, probabilities[..., 1:], probabilities[..., 0])


def restart_probabilities(world: World, shape: Shape) -> Array:
    endless_explorer = (jnp.arange(shape.lanes) < shape.explorers) & (world.senses.horizon is None)
    return jnp.maximum(world.cut, EXPLORER_RESTART * endless_explorer)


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
    exploring = jnp.arange(shape.lanes) < shape.explorers
    # Twins run as further lanes of one step, so that the simulator is compiled once.
    twinned = np.arange(shape.explorers if shape.mirrored else shape.lanes, shape.lanes)
    sources = np.concatenate([np.arange(shape.lanes), twinned])
    signs = jnp.where(np.arange(len(sources)) < shape.lanes, 1, -1)[:, None]

    def advance(lanes: Lanes, draws: Draws) -> tuple[Lanes, Batch]:
        times = lanes.tally.times
        states = world.reset(times == 0, lanes.states, unit, draws.reset_keys)
        views = world.observe(states, times, unit)
        actions = behave(views, exploring, draws.actions)

        taken = states, times, world.senses.actions.decode(actions), draws.nudges, draws.step_keys
        states, times, decoded, nudges, keys = rows_of(taken, sources) if twinned.size else taken
        units = perturbation.centre + signs * nudges
        if shape.steady:
            units = jnp.where(exploring[sources, None], unit, units)
        step = world.step(times >= 0, states, times, decoded, units, keys)
        # The future belongs to the nominal design, so the perturbation must not show in what is seen.
        outcomes = Outcomes(
            units,
            signs * nudges,
            step.cost,
            step.auxiliary_costs,
            step.terminated,
            world.observe(step.state, times + 1, unit),
        )

        step, own = rows_of((step, outcomes), np.s_[: shape.lanes])
        whole = step.terminated | (draws.restarts < restart_probabilities(world, shape))
        ended = whole | lanes.overdue(world, shape)
        lanes = lanes.after(step, whole, ended)
        return lanes, Batch(
            views, actions, ended, own, rows_of(outcomes, np.s_[shape.lanes :]) if twinned.size else None
        )

    return jax.lax.scan(advance, lanes, Draws.of(world, perturbation, (shape.length, shape.lanes), key))


def merged(tree: Any) -> Any:
    """Every array with its first two axes made one."""
    return jax.tree.map(lambda array: jax.lax.collapse(array, 0, 2), tree)


def rows_of(tree: Any, rows: Any) -> Any:
    return jax.tree.map(lambda array: array[rows], tree)
