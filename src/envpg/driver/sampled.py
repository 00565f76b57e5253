"""Getting a problem ready for sampling, and the 95% intervals of what is sampled."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.special import stdtrit

from envpg.core.constraints import ConstraintResult
from envpg.core.external import NOT_FINITE, ExternalSimulator, SimulatorFault
from envpg.core.findings import Check
from envpg.core.model import Model
from envpg.core.parameters import Floats
from envpg.core.policy import Policy
from envpg.core.problem import Problem
from envpg.errors import InputError
from envpg.exact.known import Assessment, KnownProblem
from envpg.exact.trouble import verify
from envpg.learn.episodes import longest_episode, play_episodes
from envpg.learn.jax_engine import JaxEngine
from envpg.learn.world import World
from envpg.search.region import Region

# Without a discount or a horizon nothing says how long an episode is, so room is left for long ones.
ASSUMED_LENGTH = 500


class Evaluation(NamedTuple):
    cost: float  # inf if the policy may never terminate
    cost_interval: tuple[float, float]  # 95% if sampled, and else a bound
    simulator_steps: int
    constraints: dict[str, ConstraintResult]


class Measure(NamedTuple):
    """The cost and then the bounded auxiliary costs of a policy, each give or take its margin."""

    means: Floats
    margins: Floats
    steps: int
    gradient: Floats | None = None  # where it is known exactly

    @staticmethod
    def of(exact: Assessment) -> "Measure":
        margins = np.append(exact.error_bound if np.isfinite(exact.cost) else 0, 0 * exact.totals)
        return Measure(np.append(exact.cost, exact.totals), margins, 0, exact.gradient)

    def evaluation(self, problem: Problem, numbers: Floats, prices: Floats | None = None) -> Evaluation:
        cost, spread, found = float(self.means[0]), float(self.margins[0]), {}
        if problem.constraints:
            region = Region(problem)
            values = np.append(self.means[1:], region.values(numbers))
            margins = np.pad(self.margins[1:], (0, len(values) + 1 - len(self.margins)))
            found = region.limits.results(problem.constraints, values, margins, prices)
        return Evaluation(cost, (cost - spread, cost + spread), self.steps, found)


def inspected_world(problem: Problem) -> tuple[World, Check]:
    """The problem as the learner sees it, with any model left behind, and the cheap part of `check`."""
    dynamics = problem.dynamics
    if isinstance(dynamics, Model):
        with jax.enable_x64(True):
            verify(KnownProblem.of(problem), problem.example)
        return World.of(problem.sampled()), Check()
    if isinstance(dynamics, ExternalSimulator):
        safe, check = dynamics.inspected(problem.design, problem.objective)
        return World.of(replace(problem, dynamics=safe)), check
    world = World.of(problem)
    assert isinstance(world.engine, JaxEngine)
    return world, world.engine.inspect(problem, world.senses)


def sound_world(problem: Problem) -> tuple[World, Check]:
    world, check = inspected_world(problem)
    if not check.ok:
        raise InputError(" ".join(map(str, check.faults)))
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
    world: World, unit: Floats, policy: Policy, steps: int, seed: int, steps_so_far: int
) -> Measure:
    sample = play_episodes(world, unit, policy, steps, ASSUMED_LENGTH, seed, steps_so_far)
    if np.isnan(sample.means).any():
        fault = SimulatorFault(f"or the build cost {NOT_FINITE}", world.space.design_at(unit))
        raise fault.at_step(steps_so_far + sample.steps)
    margins = np.where(np.isfinite(sample.means), margin(sample.standard_errors, sample.episodes), 0.0)
    return Measure(sample.means, margins, sample.steps)


def margin(standard_error: Any, samples: int) -> Any:
    return stdtrit(samples - 1, 0.975) * standard_error if samples > 1 else np.inf
