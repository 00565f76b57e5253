"""The cost of a policy at a design, from whole episodes without any perturbation."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from envpg.core.compiling import compiled
from envpg.core.external import ENDED
from envpg.core.parameters import Floats
from envpg.core.policy import Policy
from envpg.core.sampling import new_key
from envpg.errors import InputError
from envpg.learn.actions import parts
from envpg.learn.jax_engine import select
from envpg.learn.world import World

# No episode begins unless there is room for one this many times as long as any so far. Dropping
# unfinished ones instead would favour short episodes.
ROOM = 3
# Below this weight the discount acts by ending episodes at random, which keeps the mean exact.
LOWEST_WEIGHT = 0.02
# Few widths, since each is compiled apart.
WIDTHS = 64, 8, 1
# Under AverageCost each lane is one long episode, of which this first share is not counted.
SETTLING = 0.15
AVERAGED_LENGTH = 2_000


class Sample(NamedTuple):
    # The cost, and then the bounded auxiliary costs: inf if an episode did not end, NaN if a step gave one.
    means: Floats
    standard_errors: Floats
    episodes: int
    steps: int


class _Episodes(NamedTuple):
    """The running episode of each lane."""

    keys: Any
    running: Array
    times: Array
    weights: Array
    costs: Array  # [lane, cost]


class _Totals(NamedTuple):
    """Welford's sums for each lane, which survive float32."""

    episodes: Array
    means: Array
    squares: Array
    steps: Array


class _Lanes(NamedTuple):
    states: Any
    episodes: _Episodes
    totals: _Totals
    ticks: Array
    longest: Array
    lawful: Array  # whether every action so far was allowed
    stopped: Array  # whether an episode terminated under AverageCost


def longest_episode(world: World) -> float:
    """The steps after which an episode is over, or all that is left of it weighs next to nothing."""
    discount = float(world.discount)
    faded = math.inf if discount == 1 else math.ceil(-math.log(LOWEST_WEIGHT) / (1 - discount))
    return min(world.senses.horizon or math.inf, faded)


def play_episodes(
    world: World, unit: Floats, policy: Policy, steps: int, length: float, seed: int, steps_so_far: int = 0
) -> Sample:
    """Use at most `steps` steps on episodes of roughly `length`. Equal seeds give equal random numbers."""
    longest = longest_episode(world)
    if steps < 2 * longest < math.inf:
        raise InputError(f"Measuring this objective takes at least {2 * longest:,} steps, got {steps:,}")
    length = length if longest == math.inf else longest
    length, fewest = (AVERAGED_LENGTH, WIDTHS[1]) if world.average else (length, 1)
    width = max(fewest, next((width for width in WIDTHS if steps >= 10 * width * length), 1))
    limit = min(steps // width, 2**31 - 1)
    ticks = np.array([limit, limit // 10 if longest == math.inf else longest], np.int32)
    ticks[1] = limit if world.average else ticks[1]
    with world.opened(width, steps_so_far) as opened, opened.engine.running():
        (episodes, totals, lawful, stopped), build_cost = jax.device_get(
            _run(opened, unit, policy, width, ticks, new_key(seed))
        )

    if not lawful:
        raise InputError(
            "The policy chose an action that is masked, not a number, or outside the action_space"
        )
    if stopped:
        raise InputError(f"The simulator {ENDED}")
    counts = totals.episodes.astype(float)
    means = totals.means.astype(float)
    used = int(totals.steps.sum(dtype=int))
    count = int(counts.sum())
    if np.isnan(episodes.costs).any() or episodes.running.any():
        unknown = np.full(means.shape[1], np.inf)
        return Sample(unknown * (np.nan if np.isnan(episodes.costs).any() else 1), unknown, count, used)
    mean = counts @ means / count
    variance = (totals.squares.sum(axis=0) + counts @ (means - mean) ** 2) / max(count - 1, 1)
    mean[0] += build_cost
    return Sample(mean, np.sqrt(variance / count), count, used)


@compiled
def _run(
    world: World, unit: Any, policy: Policy, width: int, ticks: Any, key: PRNGKeyArray
) -> tuple[tuple, Array]:
    limit, least_room = ticks
    lane_keys, zeros = jax.random.split(key, width), jnp.zeros(width)
    no_costs = jnp.zeros((width, 1 + world.limits.expected))

    def is_open(lanes: _Lanes) -> Array:
        is_fixed = world.senses.horizon or world.average
        room = least_room if is_fixed else jnp.maximum(least_room, ROOM * lanes.longest)
        return lanes.ticks + room <= limit

    def tick(lanes: _Lanes) -> _Lanes:
        begins = ~lanes.episodes.running & is_open(lanes)
        # Keys follow the episode's number, so two policies meet the same episodes however long each takes.
        keys = jax.vmap(jax.random.fold_in)(lane_keys, lanes.totals.episodes)
        reset_keys, keys = jax.vmap(jax.random.split, out_axes=1)(keys)
        episodes = select(begins, _Episodes(keys, begins, zeros, zeros + 1, no_costs), lanes.episodes)
        lanes = lanes._replace(states=world.reset(begins, lanes.states, unit, reset_keys), episodes=episodes)
        return _stepped(world, unit, policy, lanes, limit)

    def unfinished(lanes: _Lanes) -> Array:
        wanted = is_open(lanes) | (lanes.episodes.running.any() & (lanes.ticks < limit))
        return wanted & lanes.lawful & ~jnp.isnan(lanes.episodes.costs).any()

    counts = zeros.astype(int)
    idle = (
        _Episodes(lane_keys, zeros > 0, zeros, zeros, no_costs),
        _Totals(counts, no_costs, no_costs, counts),
        counts[0],
        zeros[0],
        jnp.array(True),
        jnp.array(False),
    )
    lanes = jax.lax.while_loop(unfinished, tick, _Lanes(world.blank_states(width), *idle))
    outcome = lanes.episodes._replace(keys=None), lanes.totals, lanes.lawful, lanes.stopped
    return outcome, world.build_cost(world.space.from_unit(unit))


def _stepped(world: World, unit: Array, policy: Policy, lanes: _Lanes, limit: Array) -> _Lanes:
    keys, running, times, weights, costs = lanes.episodes
    step_keys, survival_keys, keys = jax.vmap(lambda key: jax.random.split(key, 3), out_axes=1)(keys)
    views = world.observe(lanes.states, times, unit)
    draws = jax.vmap(
        lambda key: jax.random.uniform(jax.random.fold_in(key, 0), (parts(world.senses.actions),))
    )
    actions = jax.vmap(policy.act)(*views, draws(survival_keys))
    allowed = jax.vmap(world.senses.actions.allows)(actions, world.sense(views, unit)[1])
    step = world.step(running & allowed, lanes.states, times, actions, unit, step_keys)
    paid = weights[:, None] * step.auxiliary_costs
    if world.average:  # A running mean, which survives float32.
        counted = lanes.ticks + 1 - (SETTLING * limit).astype(int)
        paid = (step.auxiliary_costs - costs) / jnp.maximum(counted, 1)
    costs = costs + jnp.where(running[:, None], paid, 0.0)

    discounted = world.discount * weights
    weights = jnp.maximum(discounted, LOWEST_WEIGHT)
    fades = jax.vmap(jax.random.uniform)(survival_keys) * weights >= discounted
    out_of_time = (lanes.ticks + 1 == limit) & ((world.discount < 1) | world.average)
    ends = running & (step.terminated | fades | out_of_time)

    old = lanes.totals
    episodes = old.episodes + ends
    surprise = jnp.where(ends[:, None], costs - old.means, 0.0)
    means = old.means + surprise / jnp.maximum(episodes, 1)[:, None]
    steps = old.steps + (running | world.engine.steps_idle_lanes)
    totals = _Totals(episodes, means, old.squares + surprise * (costs - means), steps)
    return _Lanes(
        step.state,
        _Episodes(keys, running & ~ends, times + 1, weights, costs),
        totals,
        lanes.ticks + 1,
        jnp.maximum(lanes.longest, (running * (times + 1)).max()),
        lanes.lawful & (allowed | ~running).all(),
        lanes.stopped | (running & step.terminated).any() & world.average,
    )
