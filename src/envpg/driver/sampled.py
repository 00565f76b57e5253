"""Getting a problem ready for sampling, and the 95% intervals of what is sampled."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from envpg.core.external import NOT_FINITE, ExternalSimulator, SimulatorFault
from envpg.core.findings import Check
from envpg.core.model import Model
from envpg.core.parameters import Floats
from envpg.core.policy import Policy
from envpg.core.problem import Problem
from envpg.errors import InputError
from envpg.learn.episodes import longest_episode, play_episodes
from envpg.learn.jax_engine import JaxEngine
from envpg.learn.world import World

# Without a discount or a horizon nothing says how long an episode is, so room is left for long ones.
ASSUMED_LENGTH = 500


class Evaluation(NamedTuple):
    cost: float  # inf if the policy may never terminate
    cost_interval: tuple[float, float]  # 95%
    simulator_steps: int


def inspected_world(problem: Problem) -> tuple[World, Check]:
    """The problem as the learner sees it, with any model left behind, and the cheap part of `check`."""
    dynamics = problem.dynamics
    if isinstance(dynamics, Model):
        example = problem.example_design()
        return World.of(replace(problem, dynamics=dynamics.prepared(example).simulator(example))), Check()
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


def sampled_cost(
    world: World, unit: Floats, policy: Policy, steps: int, seed: int, steps_so_far: int
) -> Evaluation:
    sample = play_episodes(world, unit, policy, steps, ASSUMED_LENGTH, seed, steps_so_far)
    if np.isnan(sample.cost):
        raise SimulatorFault(f"or the build cost {NOT_FINITE}", world.space.from_unit(unit)).at_step(
            steps_so_far + sample.steps
        )
    spread = float(margin(sample.standard_error, sample.episodes)) if np.isfinite(sample.cost) else 0.0
    return Evaluation(sample.cost, (sample.cost - spread, sample.cost + spread), sample.steps)


def margin(standard_error: Any, samples: int) -> Any:
    return stdtrit(samples - 1, 0.975) * standard_error if samples > 1 else np.inf
