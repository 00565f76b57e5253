"""Getting a problem ready for sampling, and the 95% intervals of what is sampled."""

from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np

from envpg.core.constraints import ConstraintResult
from envpg.core.controller import NO_DECISIONS
from envpg.core.external import NOT_FINITE, ExternalSimulator, SimulatorFault
from envpg.core.findings import CHANGES_NOTHING, Check
from envpg.core.intervals import Interval
from envpg.core.model import Model
from envpg.core.objectives import Objective
from envpg.core.parameters import Floats
from envpg.core.problem import Problem
from envpg.core.simulator import Simulator
from envpg.driver.players import controller_player
from envpg.driver.precision import overflow_faults, rounding_faults
from envpg.envs.evaluation import num_envs_for, play_episodes
from envpg.envs.jax_env import JaxEnv
from envpg.envs.players import Player
from envpg.envs.problem import SampledProblem
from envpg.errors import InputError
from envpg.exact.diagnosis import verify
from envpg.exact.known import Assessment, KnownProblem
from envpg.learn.controller_agent import ControllerAgent
from envpg.learn.settings import RUN_EPISODES, Setup
from envpg.search.region import Region

# Without a discount or a horizon nothing says how long an episode is, so room is left for long ones.
ASSUMED_LENGTH = 500
# The final cost gets a share of the budget up to ample steps, and then a further share. Long episodes get
# more.
FINAL_SHARE, AMPLE_STEPS, FURTHER_SHARE, LARGEST_SHARE = 0.1, 200_000, 0.01, 0.2
BRIEF_SHARE, BRIEF_STEPS = 0.05, 2_000  # of those, for a run that was asked to stop


class Evaluation(NamedTuple):
    """What `evaluate` returns."""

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
    def of(exact: Assessment) -> Measure:
        cost, error = float(exact.cost), float(exact.error_bound) if np.isfinite(exact.cost) else 0
        intervals = [(cost - error, cost + error), *((total, total) for total in exact.totals.tolist())]
        return Measure(np.append(cost, exact.totals), list(map(Interval, intervals)), 0, exact.gradient)

    @staticmethod
    def unknown(costs: int, steps: int) -> Measure:
        return Measure(np.full(costs, np.inf), [Interval((np.inf, np.inf))] * costs, steps)

    def evaluation(self, problem: Problem, numbers: Floats, multipliers: Floats | None = None) -> Evaluation:
        found = {}
        if problem.constraints:
            region = Region(problem)
            values = np.append(self.means[1:], region.values(numbers))
            found = region.constraints.results(problem.constraints, values, self.intervals[1:], multipliers)
        return Evaluation(float(self.means[0]), self.intervals[0], self.steps, found)


def inspected_for_sampling(problem: Problem) -> tuple[Setup, Check]:
    """The problem as the learner sees it, with any model left behind, and the cheap part of `check`."""
    dynamics, check = problem.dynamics, Check()
    if isinstance(dynamics, Model):
        with jax.enable_x64(True):
            plant = Problem(problem.plant_design, dynamics, problem.objective)
            verify(KnownProblem.of(plant), plant.example)
    elif isinstance(dynamics, ExternalSimulator):
        safe, check = dynamics.inspected(problem.plant_design, problem.objective)
        problem = replace(problem, dynamics=safe)
    sampled = SampledProblem.of(problem.sampled())
    if isinstance(dynamics, Simulator):
        assert isinstance(sampled.env, JaxEnv)
        lost, steps = rounding_faults(problem, sampled)
        check = replace(sampled.env.inspect(problem, sampled.encoder).including(*lost), simulator_steps=steps)
    check = check.including(*overflow_faults(problem, sampled))
    if (controller := problem.controller or (None if sampled.env.has_actions else NO_DECISIONS)) is None:
        return Setup(sampled, check.perturb), check
    if not (sampled.env.has_actions or controller is NO_DECISIONS):
        raise InputError("This simulator has no action_space, so it takes no controller")
    if problem.controller:  # The rule may be all that reads the design.
        check = replace(
            check, findings=tuple(each for each in check.findings if each.what != CHANGES_NOTHING)
        )
    agent = ControllerAgent(controller, controller_player(controller, problem, sampled))
    return Setup(sampled, "episode", agent), replace(check, perturb="episode")


def checked_for_sampling(problem: Problem) -> tuple[Setup, Check]:
    setup, check = inspected_for_sampling(problem)
    check.refuse_faults()
    return setup, check


def evaluation_steps(objective: Objective, steps: int) -> int:
    """How many of a budget's steps to keep for measuring the final cost."""
    least = RUN_EPISODES * objective.known_length
    if steps < least / LARGEST_SHARE:
        raise InputError(
            f"steps must be at least {round(least / LARGEST_SHARE):,} for episodes this long, got {steps:,}"
        )
    return max(least, int(min(FINAL_SHARE * steps, AMPLE_STEPS + FURTHER_SHARE * steps)))


def brief_steps(objective: Objective, kept: int) -> int:
    """For a run that was asked to stop: a fraction of the steps that were kept."""
    return min(kept, max(int(BRIEF_SHARE * kept), BRIEF_STEPS, RUN_EPISODES * objective.known_length))


def sampled_cost(
    sampled: SampledProblem,
    region: Region,
    unit: Floats,
    player: Player,
    steps: int,
    seed: int,
    steps_so_far: int,
    *,
    num_envs: int | None = None,
    training_counts: Floats | None = None,
) -> Measure:
    """`training_counts` are the sizes of the steps that the policy met while it learned."""
    num_envs = num_envs or num_envs_for(sampled.objective, steps, ASSUMED_LENGTH)
    means, scatters, used = play_episodes(sampled, unit, player, steps, num_envs, seed, steps_so_far)
    means[0] += region.build_cost(unit)[0]
    if np.isnan(means).any():
        fault = SimulatorFault(f"or the build cost {NOT_FINITE}", sampled.space.design_at(unit))
        raise fault.at_step(steps_so_far + used)
    if not np.isfinite(means).all():
        return Measure.unknown(len(means), used)
    intervals = []
    for number, (mean, scatter) in enumerate(zip(means.tolist(), scatters, strict=True)):
        below, above = scatter.margins()
        warning = scatter.warning(
            sampled.env.random, None if training_counts is None else training_counts[number]
        )
        intervals.append(Interval((mean - below, mean + above), warning))
    return Measure(means, intervals, used)
