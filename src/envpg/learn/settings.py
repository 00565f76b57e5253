"""Settings of the `learn` and `paper` methods, and what their defaults come to on a problem."""

import warnings
from dataclasses import dataclass

from envpg.core.findings import Perturb
from envpg.core.problem import Problem
from envpg.errors import InputError
from envpg.learn.actions import Choices
from envpg.learn.actor_critic import ActorCritic
from envpg.learn.budget import (
    descent,
    discrete_rounds,
    population_rounds,
    racing_rounds,
    single_rounds,
    trial_rounds,
)
from envpg.learn.episodes import longest_episode
from envpg.learn.estimators import ESTIMATORS, EstimatorName
from envpg.learn.ppo import PPO
from envpg.learn.recipe import Recipe
from envpg.learn.world import World
from envpg.limits import MIN_STEPS, check_whole
from envpg.search.annealing import PAPER_ANNEALING, Annealing
from envpg.search.halving import Round
from envpg.search.moves import combinations

# Algorithm 1 looks one step ahead, which suits episodes up to about this long.
SHORT = 25
ENOUGH_ROUNDS = 8


@dataclass(frozen=True)
class Learn:
    """Settings of the model-free learner. None leaves a choice to the problem and the budget."""

    algorithm: ActorCritic | PPO | None = None  # Algorithm 1 for short episodes of single choices
    search: bool | None = None  # race starts and moves, where the design has `Points`
    perturb: Perturb | None = None  # each step, where the checks find that safe
    estimator: EstimatorName = "residual"
    mirrored: bool = True  # take each step twice with opposite perturbations, where a state can be copied
    score_term: bool = False  # count the actor's dependence on the design, as equation (14) does
    annealing: Annealing | None = None  # of a run from one start
    starts: int = 1  # learners that share the steps, of which the best is returned

    def __post_init__(self) -> None:
        check_whole("starts", self.starts, 1)
        if self.estimator not in ESTIMATORS:
            raise InputError(f"estimator must be one of {list(ESTIMATORS)}, got {self.estimator!r}")
        if self.search and self.annealing:
            raise InputError("annealing is for a run from one start: leave it out, or set search=False")
        if self.perturb not in (None, "step", "episode"):
            raise InputError(f'perturb must be "step", "episode" or None, got {self.perturb!r}')
        if not isinstance(self.algorithm, ActorCritic | PPO | None):
            raise InputError(f"algorithm must be envpg.ActorCritic() or envpg.PPO(), got {self.algorithm!r}")

    def searches(self, problem: Problem) -> bool:
        """Nothing but a search moves a discrete parameter, so that is searched whatever the settings."""
        wanted = problem.movable_rows > 0 and self.annealing is None if self.search is None else self.search
        return wanted or combinations(problem.space) > 1

    def default_steps(self, problem: Problem) -> int:
        if self.searches(problem):
            return 25_000_000 if self.search or problem.movable_rows else 5_000_000
        if problem.expected_constraints:
            return self.starts * 3_000_000
        return self.starts * (2_000_000 if self.estimator == "slope" else 1_000_000)

    def recipe(self, world: World, safe: Perturb, steps: int) -> Recipe:
        actions, perturb = world.senses.actions, self.perturb or safe
        one_choice = isinstance(actions, Choices) and actions.shape == ()
        # Without a discount or a horizon, a simulator in JAX is most often a short routing task.
        routing = world.reach == float("inf") and world.engine.copyable and not world.average
        short = routing or world.reach <= SHORT
        # Algorithm 1's actor leaps to the best action, so it cannot hold the odds that a constraint may need.
        algorithm = self.algorithm or (
            ActorCritic() if one_choice and short and not world.constraints.expected else PPO()
        )
        if isinstance(algorithm, ActorCritic) and not one_choice:
            raise InputError('Algorithm 1 needs Discrete actions: use method="learn", which picks PPO')
        if isinstance(algorithm, PPO) and (self.estimator == "slope" or self.score_term):
            raise InputError(
                "PPO's networks do not see the design: the slope and the score term need ActorCritic"
            )
        if perturb == "episode" and (self.estimator != "residual" or self.score_term):
            raise InputError(
                "This simulator is perturbed per episode, so no per-step estimator applies: use the default"
            )
        free = bool(world.space.smooth.any())  # With nothing to design, no step is spent on a gradient.
        mirrored = self.mirrored and free and world.engine.copyable and perturb == "step"
        shape = algorithm.shape(world, steps, mirrored, perturb)
        if shape.steps > steps or (perturb == "episode" and shape.lanes % 2):
            raise InputError(f"A batch must fit the budget, and have an even number of lanes, got {shape}")
        return Recipe(algorithm, shape, perturb, self.estimator, self.score_term)

    def plan(self, problem: Problem, world: World, safe: Perturb, steps: int) -> tuple[Recipe, list[Round]]:
        """How to spend the steps: on a race, with batches small enough to allow one, or on one start."""
        longest, recipe = longest_episode(world), self.recipe(world, safe, steps)
        episode = 0 if longest == float("inf") else int(longest)
        trials = list[Round]()
        if world.constraints.expected:
            trials, kept = trial_rounds(steps, recipe.shape, self.annealing or descent(recipe), 4 * episode)
            if kept > steps / 2:
                raise InputError(
                    "steps are too few to test a bound on an expected cost: raise them at least fourfold"
                )
            steps -= kept
        if self.starts > 1:
            if self.searches(problem):
                raise InputError("This problem is searched, which chooses its own starts: leave starts out")
            recipe = self.recipe(world, safe, steps // self.starts)
            annealing = self.annealing or descent(recipe)
            rounds = population_rounds(steps // self.starts, recipe.shape, annealing, self.starts, episode)
            return recipe, rounds + trials
        if self.searches(problem):
            raced, rounds = self._race(problem, world, safe, steps, episode)
            if rounds:  # Its batches are no larger, so the trials still fit.
                return raced, rounds + trials
            warnings.warn(
                f"{steps:,} steps allow no global search, only one start: raise steps", stacklevel=6
            )
        return recipe, single_rounds(steps, recipe.shape, self.annealing or descent(recipe)) + trials

    def _race(
        self, problem: Problem, world: World, safe: Perturb, steps: int, episode: int
    ) -> tuple[Recipe, list[Round]]:
        discrete = combinations(problem.space) > 1
        if discrete and not problem.movable_rows:
            recipe = self.recipe(world, safe, max(steps // 8, MIN_STEPS))
            return recipe, discrete_rounds(
                steps, recipe.shape, self.annealing or descent(recipe), 8 * episode
            )
        for runs in (8, 32, 128, 512):
            recipe = self.recipe(world, safe, max(steps // runs, MIN_STEPS))
            rounds = racing_rounds(steps, recipe.shape, 20 * episode, discrete)
            if len(rounds) >= ENOUGH_ROUNDS:
                break
        return recipe, rounds


PAPER = Learn(
    algorithm=ActorCritic(width=64),
    search=False,
    estimator="slope",
    mirrored=False,
    score_term=True,
    annealing=PAPER_ANNEALING,
)
