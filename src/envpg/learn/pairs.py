"""Perturbing once per episode, for simulators whose design cannot change in mid-episode.

Neighbouring lanes form a pair: they begin together, with opposite perturbations and equal random
numbers, and the difference of their returns gives the gradient (Schaff et al., 2019). It needs no
critic, and includes the start term. The one that ends first plays on for the policy's sake alone.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from envpg.learn.perturbation import Perturbation
from envpg.learn.rollouts import Batch, Behaviour, Draws, Lanes, Outcomes, Shape, Tally, restart_probabilities
from envpg.learn.world import World


class Pairs(NamedTuple):
    lanes: Lanes
    units: Array  # [lane, parameter]: the design of the episode
    weights: Array  # what its return adds to the gradient
    returned: Array  # whether the episode that counts has ended
    returns: Array

    @property
    def tally(self) -> Tally:
        return self.lanes.tally

    @staticmethod
    def idle(world: World, count: int) -> "Pairs":
        blank = jnp.zeros((count, world.space.size))
        lanes = Lanes.idle(world, count)
        lanes = lanes._replace(patience=lanes.patience[jnp.arange(count) // 2])
        return Pairs(lanes, blank, blank, jnp.zeros(count, bool), jnp.zeros(count))


def collect_pairs(
    world: World, pairs: Pairs, behave: Behaviour, perturbation: Perturbation, shape: Shape, key: PRNGKeyArray
) -> tuple[Pairs, Batch, Array, Array]:
    """Step every lane. Also returns the summed gradients of the pairs that ended, and their number."""
    lane = jnp.arange(shape.lanes)
    exploring = lane < shape.explorers
    sign = 1 - 2 * (lane % 2)[:, None]
    other = lane ^ 1

    def advance(pairs: Pairs, draws: Draws) -> tuple[Pairs, tuple]:
        lanes, times = pairs.lanes, pairs.lanes.tally.times
        begins = ((times == 0) & ~pairs.returned)[:, None]
        units = jnp.where(begins, perturbation.centre + sign * draws.nudges, pairs.units)
        weights = jnp.where(begins, perturbation.precision * sign * draws.nudges, pairs.weights)
        states = world.reset(times == 0, lanes.states, units, draws.reset_keys)
        views = world.observe(states, times, units)
        actions = behave(views, exploring, draws.actions)
        step = world.step(
            lane >= 0, states, times, world.senses.actions.decode(actions), units, draws.step_keys
        )

        whole = step.terminated | (draws.restarts < restart_probabilities(world, shape))
        returns = jnp.where(
            pairs.returned, pairs.returns, jnp.where(times == 0, 0.0, pairs.returns) + step.cost
        )
        returned = pairs.returned | whole
        complete = returned & returned[other]
        given_up = lanes.overdue(world, shape) & ~returned
        over = complete | given_up | given_up[other]
        ended = whole | over
        lanes = lanes.after(step, whole & ~pairs.returned, ended)
        counted = complete & ~exploring
        gradient = jnp.where(counted, returns - returns[other], 0.0) @ weights / 4
        if world.average:
            gradient *= world.cut

        seen = world.observe(step.state, times + 1, units)
        batch = Batch(
            views,
            actions,
            ended,
            Outcomes(units, 0 * units, step.cost, step.auxiliary_costs, step.terminated, seen),
        )
        pairs = Pairs(lanes, units, weights, returned & ~over, returns)
        return pairs, (batch, gradient, counted.sum() / 2)

    draws = Draws.of(world, perturbation, (shape.length, shape.lanes // 2), key)
    draws = jax.tree.map(lambda array: array[:, lane // 2], draws)
    pairs, (batch, gradients, counts) = jax.lax.scan(advance, pairs, draws)
    return pairs, batch, gradients.sum(axis=0), counts.sum()
