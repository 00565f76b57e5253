"""The `learn` and `paper` methods: their settings, and the learner as a local method for the search."""

from dataclasses import dataclass

import jax
import numpy as np

from envpg.core.parameters import Floats, Points
from envpg.core.policy import Policy
from envpg.core.problem import Problem
from envpg.core.sampling import new_key
from envpg.core.space import describe
from envpg.errors import InputError, SolveError
from envpg.learn.actor_critic import ActorCritic, zeros, _T
from envpg.learn.budget import DESCENT, Effort, batch_shape, racing_heats, single_heats
from envpg.learn.episodes import sample_cost
from envpg.learn.estimators import ESTIMATORS, EstimatorName
from envpg.learn.iteration import Recipe, Training, train
from envpg.learn.policies import greedy_policy
from envpg.learn.rollouts import idle_lanes
from envpg.learn.world import World
from envpg.search.annealing import PAPER_ANNEALING, Annealing, Walk
from envpg.search.race import Runner


@dataclass(frozen=True)
class Learn:
    """Settings of the model-free learner."""

    search: bool | None = None  # race starts and moves; by default, where the design has `Points`
    estimator: EstimatorName = "residual"
    mirrored: bool = True  # take each step twice, with opposite perturbations and equal random numbers
    score_term: bool = False  # count the actor's dependence on the design, as equation (14) does
    annealing: Annealing = DESCENT  # of a run from one start
    width: int = _T("W", 32)  # of the networks' two hidden layers

    def __post_init__(self) -> None:
        if self.estimator not in ESTIMATORS:
            raise InputError(f"estimator must be one of {list(ESTIMATORS)}, got {self.estimator!r}")
        if self.width < 1:
            raise InputError(f"width must be at least 1, got {self.width}")

    def searches(self, problem: Problem) -> bool:
        has_points = any(isinstance(kind, Points) for kind in problem.design.values())
        return has_points if self.search is None else self.search

    def default_steps(self, problem: Problem) -> int:
        return 24_000_000 if self.searches(problem) else 4_000_000


PAPER = Learn(
    search=False,
    estimator="slope",
    mirrored=False,
    score_term=True,
    annealing=PAPER_ANNEALING,
    width=64,
)


class Learner:
    """The local method. It is given a problem with a simulator, and never the model behind one."""

    def __init__(self, settings: Learn, problem: Problem, steps: int) -> None:
        self.settings, self.world = settings, World(problem)
        shape = batch_shape(steps, settings.mirrored)
        self.recipe = Recipe(shape, settings.estimator, settings.score_term)
        racing = racing_heats(steps, shape) if settings.searches(problem) else []
        self.heats = racing or single_heats(steps, shape, settings.annealing)
        self._walk = zeros(jax.eval_shape(Walk.begin, problem.space.extent))
        self._lanes = zeros(jax.eval_shape(lambda: idle_lanes(self.world, shape.lanes)))

    def start(self, unit: Floats, seed: int) -> Training:
        agent = ActorCritic.untrained(self.world, self.settings.width, np.random.default_rng(seed))
        return self.move(Training(agent, self._walk, self._lanes), unit)

    def move(self, parent: Training, unit: Floats) -> Training:
        return Training(parent.agent, self._walk._replace(unit=unit.astype(np.float32)), self._lanes)

    def run(self, state: Training, effort: Effort, seed: int) -> Runner:
        stretch = jax.tree.map(np.float32, effort.stretch)
        state, report, iterations = jax.device_get(train(self.world, self.recipe, state, stretch, new_key(seed)))
        unit, steps = np.asarray(state.walk.unit, float), int(iterations) * self.recipe.shape.steps
        if not report.finite:
            raise SolveError(
                f"The simulator or the build cost gave NaN or infinity at or near {self._describe(unit)}: "
                "guard it, or narrow the bounds"
            )
        runner = Runner(state, unit, float(report.cost), float(state.walk.gradient_norm), steps)
        if not effort.scoring:
            return runner
        sample = sample_cost(self.world, unit, self.policy(runner), effort.scoring, report.episode_length, seed + 1)
        return runner._replace(cost=sample.cost, steps=steps + sample.steps)

    def policy(self, runner: Runner) -> Policy:
        agent = runner.state.agent
        return greedy_policy(self.world, agent.actor, agent.inputs, runner.unit)

    def _describe(self, unit: Floats) -> str:
        return describe(self.world.space.from_unit(unit))
