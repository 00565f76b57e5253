"""The cost of a policy at a design, from whole episodes without any perturbation."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from envpg.core.parameters import Floats
from envpg.core.policy import Policy
from envpg.core.sampling import new_key
from envpg.learn.rollouts import select
from envpg.learn.world import World

# Episodes begin only in this share of the steps allowed, and the rest lets them end. Dropping the
# unfinished ones instead would favour short episodes.
OPEN_SHARE = 0.7
# Below this weight the discount acts by ending episodes at random, which keeps the mean exact.
LOWEST_WEIGHT = 0.02
# Few widths, since each is compiled apart.
WIDTHS = 64, 8, 1


class Sample(NamedTuple):
    cost: float  # inf if an episode did not end, NaN if the simulator returned one
    standard_error: float
    episodes: int
    steps: int


class _Lanes(NamedTuple):
    states: Any
    keys: Array
    running: Array
    weights: Array
    costs: Array  # of the running episode
    episodes: Array
    means: Array  # Welford's sums, which survive float32
    squares: Array


def sample_cost(world: World, unit: Floats, policy: Policy, steps: int, length: float, seed: int) -> Sample:
    """Use at most `steps` steps on episodes of roughly `length`. Equal seeds give equal random numbers."""
    width = next((width for width in WIDTHS if steps >= 10 * length * width), WIDTHS[-1])
    lanes, ticks, build_cost = jax.device_get(
        _run(world, unit, policy, width, np.int32(min(steps // width, 2**31 - 1)), new_key(seed))
    )
    counts, means = lanes["episodes"].astype(float), lanes["means"].astype(float)
    episodes, used = int(counts.sum()), int(ticks) * width
    if lanes["running"].any() or not episodes:
        return Sample(np.nan if np.isnan(lanes["costs"]).any() else np.inf, np.inf, episodes, used)
    mean = counts @ means / episodes
    variance = (lanes["squares"].sum() + counts @ (means - mean) ** 2) / max(episodes - 1, 1)
    return Sample(float(mean + build_cost), float(np.sqrt(variance / episodes)), episodes, used)


@eqx.filter_jit
def _run(
    world: World, unit: Array, policy: Policy, width: int, limit: Array, key: PRNGKeyArray
) -> tuple[dict[str, Array], Array, Array]:
    lane_keys = jax.random.split(key, width)

    def with_new_episodes(lanes: _Lanes, begin: Array) -> _Lanes:
        # Keys follow the episode's number, so two policies meet the same episodes however long each takes.
        keys = jax.vmap(jax.random.fold_in)(lane_keys, lanes.episodes)
        reset_keys, keys = jax.vmap(jax.random.split, out_axes=1)(keys)
        fresh = jax.vmap(world.reset, (None, 0))(unit, reset_keys), keys, begin, jnp.ones(width), jnp.zeros(width)
        return _Lanes(*select(begin, fresh, tuple(lanes[:5])), *lanes[5:])

    def tick(state: tuple[_Lanes, Array]) -> tuple[_Lanes, Array]:
        lanes, ticks = state
        lanes = with_new_episodes(lanes, ~lanes.running & (ticks < OPEN_SHARE * limit))
        return _stepped(world, unit, policy, lanes), ticks + 1

    def unfinished(state: tuple[_Lanes, Array]) -> Array:
        lanes, ticks = state
        return (ticks < OPEN_SHARE * limit) | (lanes.running.any() & (ticks < limit))

    zeros = jnp.zeros(width)
    idle = _Lanes(world.blank_states(width), lane_keys, zeros > 0, zeros, zeros, zeros.astype(int), zeros, zeros)
    lanes, ticks = jax.lax.while_loop(unfinished, tick, (idle, jnp.zeros((), int)))
    totals = {name: getattr(lanes, name) for name in _Lanes._fields[2:]}
    return totals, ticks, world.build_cost(world.space.from_unit(unit))


def _stepped(world: World, unit: Array, policy: Policy, lanes: _Lanes) -> _Lanes:
    step_keys, survival_keys, keys = jax.vmap(lambda key: jax.random.split(key, 3), out_axes=1)(lanes.keys)
    actions = jax.vmap(policy.act)(world.observe(lanes.states, unit))
    step = jax.vmap(world.step, (0, 0, None, 0))(lanes.states, actions, unit, step_keys)
    costs = lanes.costs + lanes.weights * step.cost

    discounted = world.discount * lanes.weights
    weights = jnp.maximum(discounted, LOWEST_WEIGHT)
    ends = step.terminated | (jax.vmap(jax.random.uniform)(survival_keys) * weights >= discounted)

    episodes = lanes.episodes + ends
    surprise = jnp.where(ends, costs - lanes.means, 0.0)
    means = lanes.means + surprise / jnp.maximum(episodes, 1)
    squares = lanes.squares + surprise * (costs - means)
    return select(lanes.running, _Lanes(step.state, keys, ~ends, weights, costs, episodes, means, squares), lanes)
