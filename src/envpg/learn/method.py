"""The learner, as a local method for the search."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np

from envpg.core.compiling import compiled
from envpg.core.constraints import ALLOWED_VIOLATION
from envpg.core.external import SimulatorFault
from envpg.core.intervals import SIZES
from envpg.core.parameters import Floats
from envpg.core.policy import Policy
from envpg.core.sampling import new_key
from envpg.learn.agent import zeros
from envpg.learn.budget import Effort
from envpg.learn.episodes import batch_size, play_episodes
from envpg.learn.faults import FAULTS
from envpg.learn.iteration import RECENT, Report, Training, train
from envpg.learn.networks import Moments
from envpg.learn.policies import returned_policy
from envpg.learn.pricing import Pricing
from envpg.learn.recipe import Recipe
from envpg.learn.world import World
from envpg.search.annealing import Schedule, Walk
from envpg.search.halving import Candidate, Round
from envpg.search.region import Region

# A trial vouches for a bound that it meets by this many standard errors, and training aims further in.
VOUCHED, AIMED = 2.5, 3.5
# Before this share of its schedule, a policy's costs say little of those that the last one will meet.
UNSETTLED = 0.3

_idle_lanes = compiled(Recipe.idle_lanes)


@contextmanager
def learning(
    world: World, recipe: Recipe, rounds: list[Round], steps_so_far: int = 0, region: Region | None = None
) -> Iterator["Learner"]:
    with world.opened(recipe.shape.lanes, steps_so_far) as opened:
        yield Learner(opened, recipe, rounds, steps_so_far, region)


class Learner:
    def __init__(
        self, world: World, recipe: Recipe, rounds: list[Round], steps_so_far: int, region: Region | None
    ) -> None:
        self.world = world
        self.recipe = recipe
        self.rounds = rounds
        self.region = region
        self._walk = zeros(jax.eval_shape(Walk.begin, world.space.extent))
        self._idle = jax.device_get(_idle_lanes(recipe, world))
        # Where states cannot be copied, candidates take turns on one set of lanes.
        self.concurrent = world.engine.copyable
        self._on_lanes: Any = None
        self.steps = steps_so_far  # Only for messages: threads may miss each other's counts.

    def start(self, unit: Floats, seed: int) -> Training:
        agent = self.recipe.algorithm.untrained(self.world, np.random.default_rng(seed))
        return self._begin(agent, Pricing.begin(self.world.constraints), unit)

    def move(self, parent: Training, unit: Floats) -> Training:
        return self._begin(parent.agent, parent.pricing, unit)

    def run(self, state: Training, effort: Effort, seed: int) -> Candidate:
        if not effort.alone:  # What the lanes hold must not depend on who ran there last.
            self._on_lanes = None
        state, report = self.train(state, effort.stretch, seed)
        if not effort.alone:
            self._on_lanes = None
        if not effort.trial:
            state = state._replace(pricing=state.pricing._replace(quoted=state.pricing.multipliers))
        if effort.stretch.end > UNSETTLED:
            state = state._replace(step_counts=state.step_counts + report.step_counts)
        assert self.region is not None
        unit = self._allowed(np.asarray(state.walk.unit, float))
        build_cost, _ = self.region.build_cost(unit)
        candidate = Candidate(
            state,
            unit=unit,
            cost=float(report.cost) + build_cost,
            gradient_norm=float(state.walk.gradient_norm),
            steps=int(report.iterations) * self.recipe.shape.steps,
            gradient=state.recent.mean / self.world.space.scale,
            multipliers=state.pricing.quoted,
            build_cost=build_cost,
            gradient_error=np.sqrt(state.recent.variance / RECENT) / self.world.space.scale,
        )
        return (
            self._scored(candidate, effort, float(report.episode_length), seed)
            if effort.scoring
            else candidate
        )

    def train(self, state: Training, stretch: Schedule, seed: int) -> tuple[Training, Report]:
        with self.world.engine.running():
            if not self.world.engine.copyable and state.lanes is not self._on_lanes:
                state = state._replace(lanes=self._idle)
            arguments = self.world, self.recipe, state, jax.tree.map(np.float32, stretch), new_key(seed)
            state, report = jax.device_get(train(*arguments))
            self._on_lanes = state.lanes
            self.steps += int(report.iterations) * self.recipe.shape.steps
        if what := FAULTS[int(report.fault)]:
            raise SimulatorFault(what, self.world.space.design_at(report.last_unit)).at_step(self.steps)
        return state, report

    def policy(self, candidate: Candidate) -> Policy:
        return self.policy_of(candidate.state, candidate.unit)

    def policy_of(self, state: Training, unit: Floats) -> Policy:
        binds = state.pricing.multipliers[: self.world.constraints.expected].any()
        return returned_policy(self.world, state.agent, unit, state.sharpness, bool(binds))

    def _begin(self, agent: Any, pricing: Pricing, unit: Floats) -> Training:
        walk = self._walk._replace(unit=self._allowed(unit).astype(np.float32))
        no_steps = np.zeros((1 + self.world.constraints.expected, len(SIZES)), np.int32)
        recent = Moments.unknown(unit.shape)
        return Training(agent, walk, self._idle, pricing, recent, np.ones((), np.float32), no_steps)

    def _allowed(self, unit: Floats) -> Floats:
        return unit if self.region is None else self.region.nearest(unit)

    def _scored(self, candidate: Candidate, effort: Effort, length: float, seed: int) -> Candidate:
        limits, state = self.world.constraints, candidate.state
        width = batch_size(self.world, effort.scoring, length)
        sample = play_episodes(
            self.world, candidate.unit, self.policy(candidate), effort.scoring, width, seed + 1, self.steps
        )
        self.steps += sample.steps
        candidate = candidate._replace(
            cost=float(sample.means[0]) + candidate.build_cost, steps=candidate.steps + sample.steps
        )
        if self.region is not None and not self.region.holds(candidate.unit):
            return candidate._replace(penalty=np.inf)
        if not (limits.expected and np.isfinite(sample.means).all()):
            return candidate
        violation = limits.expected_violation(sample.means[1:])
        errors = [scatter.standard_error for scatter in sample.scatters[1:]]
        noise = errors * abs(limits.factors[: limits.expected])
        if not effort.trial:
            return candidate._replace(
                penalty=2 * float(state.pricing.multipliers[: limits.expected] @ violation.clip(0))
            )
        pricing = state.pricing.aimed(violation + AIMED * noise)
        return candidate._replace(
            state=state._replace(pricing=pricing),
            feasible=bool((violation + VOUCHED * noise <= ALLOWED_VIOLATION).all()),
        )
