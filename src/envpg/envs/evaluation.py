"""The one evaluation: whole episodes without any perturbation, on common random numbers."""

from collections.abc import Callable, Iterator
from itertools import count
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from envpg.core.compiling import compiled_float32
from envpg.core.external import ENDED, ILLEGAL_ACTION
from envpg.core.intervals import SIZES, Scatter
from envpg.core.objectives import Objective
from envpg.core.parameters import Floats
from envpg.core.sampling import new_key, seed_words
from envpg.core.space import library_of
from envpg.envs.actions import action_dim
from envpg.envs.players import Player
from envpg.envs.problem import SampledProblem
from envpg.envs.rollout import Assignment, Episodes, Transition, all_costs, rollout
from envpg.errors import InputError

# The numbers of environments that evaluations use. They are few, since each is compiled apart.
WIDTHS = 64, 8, 1
EPISODES_PER_ENV = 10  # at least, so that little is lost while the last ones finish
LEFT_OVER = 0.2  # or else the largest share of the steps that may go unused
CHUNK = 512  # steps of each environment in one rollout


class Sample(NamedTuple):
    # The running cost, then the bounded auxiliary ones: inf if an episode did not end, NaN for a NaN step.
    means: Floats
    scatters: list[Scatter]  # none unless the means are finite
    steps: int


class Chunk(NamedTuple):
    """What is kept of a rollout, by [time, environment]."""

    active: Any
    allowed: Any
    times: Any
    costs: Any  # [..., cost]
    terminated: Any
    done: Any
    kept: Any


class _Draws(NamedTuple):
    actions: Any
    survival: Any


class _Progress(NamedTuple):
    steps: Any  # of each environment
    episodes: Any  # [environment]
    longest: Any


class _WholeEpisodes(NamedTuple):
    """The sampler of an evaluation. Environments of one stream meet the same episodes."""

    objective: Objective
    units: Any
    streams: Any
    seed: Any
    budget: Any  # the most steps of each environment

    def assign(self, progress: _Progress, times: Any, draws: _Draws) -> tuple[_Progress, Assignment]:
        # Seeds count episodes and steps, so two policies meet the same episodes however long each takes.
        counters = [progress.episodes * WIDTHS[0] + self.streams, times.astype(np.uint32)]
        seeds = self.seed + library_of(times).stack(counters, axis=1)
        return progress, Assignment(self.units, self.units, seeds, active=self._active(progress, times))

    def conclude(
        self, progress: _Progress, transition: Transition, draws: _Draws
    ) -> tuple[_Progress, Any, None]:
        times, active, steps = transition.observations.time, transition.assigned.active, progress.steps + 1
        out_of_steps = (steps == self.budget) & (not self.objective.must_terminate)
        done = active & (
            transition.terminated | (draws.survival >= self.objective.survival(times)) | out_of_steps
        )
        longest = library_of(times).maximum(progress.longest, times.max() + 1)
        return _Progress(steps, progress.episodes + done, longest), done, None

    def is_over(self, carry: tuple[Episodes, _Progress]) -> Any:
        return ~self._active(carry[1], carry[0].times).any()

    def _active(self, progress: _Progress, times: Any) -> Any:
        left = self.budget - progress.steps
        return (left > 0) & (
            (times > 0) | (left >= self.objective.steps_needed(self.budget, progress.longest))
        )


def num_envs_for(
    objective: Objective, steps: int, typical_length: float, left_over: float = LEFT_OVER
) -> int:
    """How many episodes to play side by side."""
    length, fewest = objective.evaluation_shape(typical_length)

    def wastes_little(width: int) -> bool:
        """Only whole episodes count. Under a horizon it is known how many steps they leave over."""
        if objective.horizon == length and steps % (width * length) < left_over * steps:
            return True
        return steps >= EPISODES_PER_ENV * width * length

    return max(fewest, next(filter(wastes_little, WIDTHS), 1))


def play(
    opened: SampledProblem,
    player: Player,
    units: Floats,
    streams: np.ndarray,
    budget: int,
    seed: int,
    keep: Callable[[Transition], Any] | None = None,
) -> Iterator[tuple[Chunk, Any]]:
    """Chunks of at most `budget` steps in all for each environment, and the states after each.

    Each environment has a design, and the number of its stream of random numbers.
    """
    num_envs, zero = len(units), np.zeros((), np.int32)
    sampler = _WholeEpisodes(
        opened.objective, units, streams.astype(np.uint32), seed_words(seed), np.int32(budget)
    )
    carry = (
        Episodes.blank(opened, num_envs, player.init_memory(num_envs)),
        _Progress(zero, np.zeros(num_envs, np.uint32), zero),
    )
    for number in count():
        carry, chunk = opened.env.run(
            _chunk, opened, player, sampler, carry, new_key(seed), np.int32(number), keep
        )
        length = chunk.active.any(axis=1).sum()
        if length:
            yield jax.tree.map(lambda array, length=length: array[:length], chunk), carry[0].states
        if length < CHUNK:
            return


def play_episodes(
    problem: SampledProblem,
    unit: Floats,
    player: Player,
    steps: int,
    num_envs: int,
    seed: int,
    steps_so_far: int = 0,
) -> Sample:
    """Use at most `steps` steps. Equal seeds give equal random numbers."""
    objective, kinds = problem.objective, 1 + problem.constraints.expected
    if steps < 2 * objective.known_length:
        raise InputError(
            f"Measuring this objective takes at least {2 * objective.known_length:,} steps, got {steps:,}"
        )
    budget = min(steps // num_envs, 2**31 - 1)
    episodes, running = [], np.zeros((num_envs, 2 * kinds + 1))
    used, largest_weight, counts = 0, 0.0, np.zeros((kinds, len(SIZES)))
    with problem.opened(num_envs, steps_so_far) as opened:
        for chunk, _ in play(opened, player, np.tile(unit, (num_envs, 1)), np.arange(num_envs), budget, seed):
            _refuse_faults(objective, chunk)
            used += problem.env.steps_taken(chunk.active)
            costs = np.where(chunk.active[..., None], chunk.costs, 0)
            if not np.isfinite(costs).all():
                return Sample(np.full(kinds, np.nan), [], used)
            weights = (chunk.active * objective.weights(chunk.times, budget))[..., None]
            paid = weights * costs
            early = paid * objective.is_early(chunk.times, budget)[..., None]
            finished, running = _episode_sums(np.concatenate([paid, early, weights], -1), chunk.done, running)
            episodes.append(finished)
            counts += size_counts(costs[chunk.active])
            largest_weight = max(largest_weight, weights.max())
    if running.any():
        return Sample(np.full(kinds, np.inf), [], used)
    totals, early_totals, (weights,) = np.split(np.concatenate(episodes).T, [kinds, 2 * kinds])
    scatters = [
        Scatter.of(total, early, objective.drifts(total, early), sizes, largest_weight, weights.mean())
        for total, early, sizes in zip(totals, early_totals, counts, strict=True)
    ]
    return Sample(totals.mean(axis=1), scatters, used)


def size_counts(costs: Any) -> Any:
    """For costs [step, kind], how many steps had each of SIZES: [kind, size]."""
    exponents = abs(costs.T).astype(np.float32).view(np.int32) >> 23
    if isinstance(costs, np.ndarray):
        return np.array([np.bincount(row, minlength=len(SIZES)) for row in exponents])
    return jax.vmap(lambda row: jnp.bincount(row, length=len(SIZES)))(exponents)


def _chunk(
    problem: SampledProblem,
    player: Player,
    sampler: _WholeEpisodes,
    carry: Any,
    key: Any,
    number: Any,
    keep: Any,
) -> Any:
    def record(step: Transition) -> Chunk:
        times, kept = step.observations.time, keep and keep(step)
        return Chunk(
            step.assigned.active, step.allowed, times, all_costs(step), step.terminated, step.done, kept
        )

    draws = _draws(key, number, sampler.streams, action_dim(problem.encoder.actions))
    return rollout(problem, player.actor(problem), sampler, carry, draws, sampler.is_over, record)


@compiled_float32
def _draws(key: Any, number: Any, streams: Any, action_parts: int) -> _Draws:
    uniform = jax.random.uniform(jax.random.fold_in(key, number), (CHUNK, len(streams), 1 + action_parts))[
        :, streams
    ]
    return _Draws(uniform[..., 1:], uniform[..., 0])


def _refuse_faults(objective: Objective, chunk: Chunk) -> None:
    if (chunk.active & ~chunk.allowed).any():
        raise InputError(f"The policy {ILLEGAL_ACTION}")
    if not objective.may_terminate and (chunk.active & chunk.terminated).any():
        raise InputError(f"The simulator {ENDED}")


def _episode_sums(values: Floats, done: np.ndarray, running: Floats) -> tuple[Floats, Floats]:
    """From values [time, environment, kind]: the sums of the episodes that ended, and of those that go on."""
    length = len(values)
    values[0] += running
    ends = np.flatnonzero(done.T | (np.arange(length) == length - 1))
    sums = np.add.reduceat(values.swapaxes(0, 1).reshape(done.size, -1), np.append(0, ends[:-1] + 1))
    return sums[done.T.ravel()[ends]], sums[ends % length == length - 1] * ~done[-1, :, None]
