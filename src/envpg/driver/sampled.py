"""Getting a problem ready for sampling, and the 95% intervals of what is sampled."""

from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np

from envpg.core.constraints import ConstraintResult
from envpg.core.external import NOT_FINITE, ExternalSimulator, SimulatorFault
from envpg.core.findings import Check
from envpg.core.intervals import Interval
from envpg.core.model import Model
from envpg.core.parameters import Floats
from envpg.core.policy import Policy
from envpg.core.problem import Problem
from envpg.driver.precision import overflow_faults, rounding_faults
from envpg.errors import InputError
from envpg.exact.diagnosis import verify
from envpg.exact.known import Assessment, KnownProblem
from envpg.learn.episodes import batch_size, longest_episode, play_episodes
from envpg.learn.jax_engine import JaxEngine
from envpg.learn.world import World
from envpg.search.region import Region

# Without a discount or a horizon nothing says how long an episode is, so room is left for long ones.
ASSUMED_LENGTH = 500


class Evaluation(NamedTuple):
    cost: float  # inf if the policy may never terminate
    cost_interval: Interval  # 95% if sampled, and else a bound
    simulator_steps: int
    constraints: dict[str, ConstraintResult]


class Measure(NamedTuple):
    """The cost and then the bounded auxiliary costs of a policy."""

    means: Floats
    intervals: list[Interval]
    steps: int
    gradient: Floats | None = None  # where it is known exactly

    @staticmethod
    def of(exact: Assessment) -> "Measure":
        cost, error = float(exact.cost), float(exact.error_bound) if np.isfinite(exact.cost) else 0
        intervals = [(cost - error, cost + error), *((total, total) for total in exact.totals.tolist())]
        return Measure(np.append(cost, exact.totals), list(map(Interval, intervals)), 0, exact.gradient)

    @staticmethod
    def unknown(costs: int, steps: int) -> "Measure":
        return Measure(np.full(costs, np.inf), [Interval((np.inf, np.inf))] * costs, steps)

    def evaluation(self, problem: Problem, numbers: Floats, multipliers: Floats | None = None) -> Evaluation:
        found = {}
        if problem.constraints:
            region = Region(problem)
            values = np.append(self.means[1:], region.values(numbers))
            found = region.constraints.results(problem.constraints, values, self.intervals[1:], multipliers)
        return Evaluation(float(self.means[0]), self.intervals[0], self.steps, found)


def inspected_world(problem: Problem) -> tuple[World, Check]:
    """The problem as the learner sees it, with any model left behind, and the cheap part of `check`."""
    dynamics = problem.dynamics
    if isinstance(dynamics, Model):
        with jax.enable_x64(True):
            verify(KnownProblem.of(problem), problem.example)
        world = World.of(problem.sampled())
        return world, Check(tuple(overflow_faults(problem, world)))
    if isinstance(dynamics, ExternalSimulator):
        safe, check = dynamics.inspected(problem.design, problem.objective)
        world = World.of(replace(problem, dynamics=safe))
        return world, check.including(*overflow_faults(problem, world))
    world = World.of(problem)
    assert isinstance(world.engine, JaxEngine)
    check = world.engine.inspect(problem, world.senses).including(*overflow_faults(problem, world))
    lost, steps = rounding_faults(problem, world)
    return world, replace(check.including(*lost), simulator_steps=steps)


def sound_world(problem: Problem) -> tuple[World, Check]:
    world, check = inspected_world(problem)
    check.refuse_faults()
    return world, check


def evaluation_steps(world: World, steps: int) -> int:
    """How many of a budget's steps to keep for measuring the final cost."""
    longest = longest_episode(world)
    least = 0 if longest == np.inf else 4 * int(longest)
    if steps < 5 * least:
        raise InputError(f"steps must be at least {5 * least:,} for episodes this long, got {steps:,}")
    return max(least, min(steps // 10, 200_000 + steps // 100))


def brief_steps(world: World, kept: int) -> int:
    """For a run that was asked to stop: a fraction of the steps that were kept."""
    longest = longest_episode(world)
    return min(kept, max(kept // 20, 2_000, 0 if longest == np.inf else 4 * int(longest)))


def sampled_cost(
    world: World,
    region: Region,
    unit: Floats,
    policy: Policy,
    steps: int,
    seed: int,
    steps_so_far: int,
    *,
    width: int | None = None,
    training_counts: Floats | None = None,
) -> Measure:
    """`training_counts` are the sizes of the steps that the policy met while it learned."""
    width = width or batch_size(world, steps, ASSUMED_LENGTH)
    means, scatters, used = play_episodes(world, unit, policy, steps, width, seed, steps_so_far)
    means[0] += region.build_cost(unit)[0]
    if np.isnan(means).any():
        fault = SimulatorFault(f"or the build cost {NOT_FINITE}", world.space.design_at(unit))
        raise fault.at_step(steps_so_far + used)
    if not np.isfinite(means).all():
        return Measure.unknown(len(means), used)
    intervals = []
    for number, (mean, scatter) in enumerate(zip(means.tolist(), scatters, strict=True)):
        below, above = scatter.margins()
        warning = scatter.warning(
            world.engine.random, None if training_counts is None else training_counts[number]
        )
        intervals.append(Interval((mean - below, mean + above), warning))
    return Measure(means, intervals, used)
