"""The cost of a policy at a design, from whole episodes without any perturbation."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from envpg.core.compiling import compiled
from envpg.core.external import ENDED
from envpg.core.intervals import SIZES, Scatter
from envpg.core.parameters import Floats
from envpg.core.policy import Policy
from envpg.core.sampling import new_key
from envpg.errors import InputError, SolveError
from envpg.learn.actions import parts
from envpg.learn.jax_engine import select
from envpg.learn.sizes import size_counts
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
# Such runs have not settled if their halves differ by this many standard errors, and this share of the cost.
DRIFT_ERRORS, DRIFT_SHARE = 4.0, 0.01


class Sample(NamedTuple):
    # The running cost, then the bounded auxiliary ones: inf if an episode did not end, NaN for a NaN step.
    means: Floats
    scatters: list[Scatter]  # none unless the means are finite
    steps: int


class _Episodes(NamedTuple):
    """The running episode of each lane."""

    keys: Any
    running: Array
    times: Array
    weights: Array
    costs: Array  # [lane, cost]
    early_costs: Array  # those before the discount can end it at random, or of half a long run


class _Totals(NamedTuple):
    """Welford's sums for each lane, which survive float32."""

    episodes: Array
    means: Array
    squares: Array
    tilts: Array  # the sum of cubes over that of squares, which overflows no sooner than those
    steps: Array
    early_range: Array  # [end, lane, cost]: the least and the most of `early_costs`
    step_counts: Array  # [cost, size], of all lanes

    def including(self, ends: Array, costs: Array, early_costs: Array) -> "_Totals":
        episodes = self.episodes + ends
        n = jnp.maximum(episodes, 1)[:, None]
        surprise = jnp.where(ends[:, None], costs - self.means, 0.0)
        means = self.means + surprise / n
        added = surprise * (costs - means)
        squares = self.squares + added
        share = jnp.where(squares > 0, added / squares, 0.0)
        tilts = (1 - share) * (self.tilts - 3 * surprise / n) + share * surprise * (n - 2) / n
        wider = jnp.minimum(self.early_range[0], early_costs), jnp.maximum(self.early_range[1], early_costs)
        return self._replace(
            episodes=episodes,
            means=means,
            squares=squares,
            tilts=jnp.where(squares > 0, tilts, 0.0),
            early_range=jnp.where(ends[:, None], jnp.array(wider), self.early_range),
        )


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


def batch_size(world: World, steps: int, length: float) -> int:
    """How many episodes of roughly `length` to play side by side."""
    longest = longest_episode(world)
    length = length if longest == math.inf else longest
    length, fewest = (AVERAGED_LENGTH, WIDTHS[1]) if world.average else (length, 1)
    return max(fewest, next((width for width in WIDTHS if steps >= 10 * width * length), 1))


def play_episodes(
    world: World, unit: Floats, policy: Policy, steps: int, width: int, seed: int, steps_so_far: int = 0
) -> Sample:
    """Use at most `steps` steps, on `width` lanes. Equal seeds give equal random numbers."""
    longest = longest_episode(world)
    if steps < 2 * longest < math.inf:
        raise InputError(f"Measuring this objective takes at least {2 * longest:,} steps, got {steps:,}")
    limit = min(steps // width, 2**31 - 1)
    with world.opened(width, steps_so_far) as opened:
        lanes = _played(opened, np.tile(unit, (width, 1)), np.arange(width), policy, limit, seed)

    if not lanes.lawful:
        raise InputError(
            "The policy chose an action that is masked, not a number, or outside the action_space"
        )
    if lanes.stopped:
        raise InputError(f"The simulator {ENDED}")
    used = int(lanes.totals.steps.sum(dtype=int))
    if (has_nan := np.isnan(lanes.episodes.costs).any()) or lanes.episodes.running.any():
        return Sample(np.full(1 + world.constraints.expected, np.nan if has_nan else np.inf), [], used)
    return Sample(*_pooled(world, lanes.totals, limit), used)


class Lockstep:
    """Plays several designs on equal random numbers, with the program that `play_episodes` compiles."""

    def __init__(self, opened: World, policy: Policy, width: int) -> None:
        self.world, self.policy, self.width, self.steps = opened, policy, width, 0
        self.cost_columns = 2 * (1 + opened.constraints.expected) + 1  # They come first in an outcome.

    def outcomes(self, units: Floats, groups: int, length: int, seed: int) -> Floats:
        """[group, design, number]: the costs and the last state of so many steps. NaN if cut short."""
        streams, rows = np.divmod(np.arange(groups * len(units)), len(units))
        found = []
        for begin in range(0, len(rows), self.width):
            chosen = np.arange(begin, begin + self.width).clip(max=len(rows) - 1)
            try:
                lanes = _played(self.world, units[rows[chosen]], streams[chosen], self.policy, length, seed)
            except SolveError as error:
                self.steps = error.step
                raise
            self.steps += int(lanes.totals.steps.sum(dtype=int))
            parts = lanes.episodes.costs, lanes.totals.means, lanes.totals.episodes, lanes.states
            columns = [np.reshape(leaf, (self.width, -1)) for leaf in jax.tree.leaves(parts)]
            found.append(np.column_stack(columns) * (1 if lanes.lawful else np.nan))
        return np.concatenate(found)[: len(rows)].reshape(groups, len(units), -1)


def _played(
    opened: World, units: Floats, streams: np.ndarray, policy: Policy, limit: int, seed: int
) -> _Lanes:
    longest = longest_episode(opened)
    room = limit if opened.average else limit // 10 if longest == math.inf else min(longest, limit)
    with opened.engine.running():
        ticks = np.array([limit, room], np.int32)
        return jax.device_get(_run(opened, units, streams, policy, ticks, new_key(seed)))


def _pooled(world: World, totals: _Totals, limit: int) -> tuple[Floats, list[Scatter]]:
    counts, means, squares, tilts = (np.asarray(array, float) for array in totals[:4])
    count = int(counts.sum())
    mean = counts @ means / count
    gaps = means - mean
    all_squares = squares.sum(axis=0) + counts @ gaps**2
    cubes = (squares * (tilts + 3 * gaps)).sum(axis=0) + counts @ gaps**3
    errors = np.sqrt(all_squares / max(count - 1, 1) / count)
    skews = np.nan_to_num(cubes / np.where(all_squares > 0, all_squares, 1) ** 1.5).clip(-1, 1)
    varied = totals.early_range[0].min(axis=0) < totals.early_range[1].max(axis=0)
    length = min(totals.step_counts[0].sum() / count, world.reach)
    weights = (1 / ((1 - SETTLING) * limit), 1.0) if world.average else (1.0, length)
    drifts = _drifts(totals.early_range[0], means, errors) if world.average else np.zeros_like(varied)
    rows = zip(errors, skews, varied, totals.step_counts.astype(float), drifts, strict=True)
    return mean, [Scatter(count, *row, *weights) for row in rows]


def _drifts(first_halves: Any, wholes: Floats, errors: Floats) -> Any:
    """For each cost, whether the second halves of long runs differ from the first."""
    changes = 2 * (wholes - first_halves)
    noise = changes.std(axis=0, ddof=1) / len(changes) ** 0.5
    least = np.maximum(DRIFT_ERRORS * np.maximum(noise, errors), DRIFT_SHARE * abs(wholes.mean(axis=0)))
    return abs(changes.mean(axis=0)) > least


@compiled
def _run(world: World, units: Any, streams: Any, policy: Policy, ticks: Any, key: PRNGKeyArray) -> _Lanes:
    """Each lane has a design, and the number of its stream of random numbers."""
    (limit, least_room), width = ticks, len(units)
    lane_keys, zeros = jax.random.split(key, width)[streams], jnp.zeros(width)
    no_costs = jnp.zeros((width, 1 + world.constraints.expected))

    def is_open(lanes: _Lanes) -> Array:
        is_fixed = world.senses.horizon or world.average
        room = least_room if is_fixed else jnp.maximum(least_room, ROOM * lanes.longest)
        return lanes.ticks + room <= limit

    def tick(lanes: _Lanes) -> _Lanes:
        begins = ~lanes.episodes.running & is_open(lanes)
        # Keys follow the episode's number, so two policies meet the same episodes however long each takes.
        keys = jax.vmap(jax.random.fold_in)(lane_keys, lanes.totals.episodes)
        reset_keys, keys = jax.vmap(jax.random.split, out_axes=1)(keys)
        episodes = select(
            begins, _Episodes(keys, begins, zeros, zeros + 1, no_costs, no_costs), lanes.episodes
        )
        lanes = lanes._replace(states=world.reset(begins, lanes.states, units, reset_keys), episodes=episodes)
        return _stepped(world, units, policy, lanes, limit)

    def unfinished(lanes: _Lanes) -> Array:
        wanted = is_open(lanes) | (lanes.episodes.running.any() & (lanes.ticks < limit))
        return wanted & lanes.lawful & ~jnp.isnan(lanes.episodes.costs).any()

    counts, no_steps = zeros.astype(int), jnp.zeros((no_costs.shape[1], len(SIZES)), int)
    no_range = jnp.array([no_costs + jnp.inf, no_costs - jnp.inf])
    idle = (
        _Episodes(lane_keys, zeros > 0, zeros, zeros, no_costs, no_costs),
        _Totals(counts, no_costs, no_costs, no_costs, counts, no_range, no_steps),
        counts[0],
        zeros[0],
        jnp.array(True),
        jnp.array(False),
    )
    lanes = jax.lax.while_loop(unfinished, tick, _Lanes(world.blank_states(width), *idle))
    states = [
        leaf for leaf in jax.tree.leaves(lanes.states) if not jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
    ]
    return lanes._replace(states=states, episodes=lanes.episodes._replace(keys=None))


def _stepped(world: World, units: Array, policy: Policy, lanes: _Lanes, limit: Array) -> _Lanes:
    keys, running, times, weights, costs, early_costs = lanes.episodes
    step_keys, survival_keys, keys = jax.vmap(lambda key: jax.random.split(key, 3), out_axes=1)(keys)
    views = world.observe(lanes.states, times, units)
    draws = jax.vmap(
        lambda key: jax.random.uniform(jax.random.fold_in(key, 0), (parts(world.senses.actions),))
    )
    actions = jax.vmap(policy.act)(*views, draws(survival_keys))
    allowed = jax.vmap(world.senses.actions.allows)(actions, world.sense(views, units[0])[1])
    step = world.step(running & allowed, lanes.states, times, actions, units, step_keys)
    paid = weights[:, None] * step.auxiliary_costs
    if world.average:  # A running mean, which survives float32.
        counted = lanes.ticks + 1 - (SETTLING * limit).astype(int)
        paid = (step.auxiliary_costs - costs) / jnp.maximum(counted, 1)
    costs = costs + jnp.where(running[:, None], paid, 0.0)
    is_early = lanes.ticks < (1 + SETTLING) / 2 * limit if world.average else weights[:, None] > LOWEST_WEIGHT
    early_costs = jnp.where(is_early, costs, early_costs)

    discounted = world.discount * weights
    weights = jnp.maximum(discounted, LOWEST_WEIGHT)
    fades = jax.vmap(jax.random.uniform)(survival_keys) * weights >= discounted
    out_of_time = (lanes.ticks + 1 == limit) & ((world.discount < 1) | world.average)
    ends = running & (step.terminated | fades | out_of_time)

    totals = lanes.totals.including(ends, costs, early_costs)
    totals = totals._replace(
        steps=totals.steps + (running | world.engine.steps_idle_lanes),
        step_counts=totals.step_counts + size_counts(step.auxiliary_costs, running),
    )
    return _Lanes(
        step.state,
        _Episodes(keys, running & ~ends, times + 1, weights, costs, early_costs),
        totals,
        lanes.ticks + 1,
        jnp.maximum(lanes.longest, (running * (times + 1)).max()),
        lanes.lawful & (allowed | ~running).all(),
        lanes.stopped | (running & step.terminated).any() & world.average,
    )
