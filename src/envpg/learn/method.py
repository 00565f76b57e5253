"""The learner, as a local method for the search."""

from collections.abc import Iterator
from contextlib import contextmanager

import equinox as eqx
import jax
import numpy as np

from envpg.core.external import SimulatorFault
from envpg.core.parameters import Floats
from envpg.core.policy import Policy
from envpg.core.sampling import new_key
from envpg.learn.agent import zeros
from envpg.learn.budget import Effort
from envpg.learn.episodes import play_episodes
from envpg.learn.iteration import FAULTS, Recipe, Report, Training, train
from envpg.learn.policies import greedy_policy
from envpg.learn.world import World
from envpg.search.annealing import Stretch, Walk
from envpg.search.race import Heat, Runner


@contextmanager
def learning(world: World, recipe: Recipe, heats: list[Heat], steps_so_far: int = 0) -> Iterator["Learner"]:
    with world.opened(recipe.shape.lanes, steps_so_far) as opened:
        yield Learner(opened, recipe, heats, steps_so_far)


class Learner:
    def __init__(self, world: World, recipe: Recipe, heats: list[Heat], steps_so_far: int = 0) -> None:
        self.world, self.recipe, self.heats = world, recipe, heats
        self._walk = zeros(jax.eval_shape(Walk.begin, world.space.extent))
        self._idle = jax.device_get(eqx.filter_jit(Recipe.idle_lanes)(recipe, world))
        # Where states cannot be copied, candidates take turns on one set of lanes.
        self.concurrent = world.engine.copyable
        self._on_lanes: Training | None = None
        self.steps = steps_so_far  # Only for messages: threads may miss each other's counts.

    def start(self, unit: Floats, seed: int) -> Training:
        agent = self.recipe.algorithm.untrained(self.world, np.random.default_rng(seed))
        return self.move(Training(agent, self._walk, self._idle), unit)

    def move(self, parent: Training, unit: Floats) -> Training:
        return Training(parent.agent, self._walk._replace(unit=unit.astype(np.float32)), self._idle)

    def run(self, state: Training, effort: Effort, seed: int) -> Runner:
        state, report = self.train(state, effort.stretch, seed)
        unit, steps = np.asarray(state.walk.unit, float), int(report.iterations) * self.recipe.shape.steps
        runner = Runner(state, unit, float(report.cost), float(state.walk.gradient_norm), steps)
        if not effort.scoring:
            return runner
        length = float(report.episode_length)
        sample = play_episodes(
            self.world, unit, self.policy(runner), effort.scoring, length, seed + 1, self.steps
        )
        self.steps += sample.steps
        return runner._replace(cost=sample.cost, steps=steps + sample.steps)

    def train(self, state: Training, stretch: Stretch, seed: int) -> tuple[Training, Report]:
        with self.world.engine.running():
            if not self.world.engine.copyable and state is not self._on_lanes:
                state = state._replace(lanes=self._idle)
            arguments = self.world, self.recipe, state, jax.tree.map(np.float32, stretch), new_key(seed)
            state, report = jax.device_get(train(*arguments))
            self._on_lanes = state
            self.steps += int(report.iterations) * self.recipe.shape.steps
        if what := FAULTS[int(report.fault)]:
            design = self.world.space.from_unit(report.last_unit)
            raise SimulatorFault(what, design).at_step(self.steps)
        return state, report

    def policy(self, runner: Runner) -> Policy:
        return self.greedy(runner.state)

    def greedy(self, state: Training) -> Policy:
        return greedy_policy(self.world, state.agent, np.asarray(state.walk.unit, float))
