"""Settings of the `learn` and `paper` methods, and what their defaults come to on a problem."""

import warnings
from dataclasses import dataclass

from envpg.core.findings import Perturb
from envpg.core.parameters import Points
from envpg.core.problem import Problem
from envpg.errors import InputError
from envpg.learn.actions import Choices
from envpg.learn.actor_critic import ActorCritic
from envpg.learn.budget import descent, racing_heats, single_heats
from envpg.learn.episodes import longest_episode
from envpg.learn.estimators import ESTIMATORS, EstimatorName
from envpg.learn.iteration import Recipe
from envpg.learn.ppo import PPO
from envpg.learn.world import World
from envpg.limits import MIN_STEPS
from envpg.search.annealing import PAPER_ANNEALING, Annealing
from envpg.search.race import Heat

# Algorithm 1 looks one step ahead, which suits episodes up to about this long.
SHORT = 25
ENOUGH_HEATS = 8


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

    def __post_init__(self) -> None:
        if self.estimator not in ESTIMATORS:
            raise InputError(f"estimator must be one of {list(ESTIMATORS)}, got {self.estimator!r}")
        if self.search and self.annealing:
            raise InputError("annealing is for a run from one start: leave it out, or set search=False")
        if self.perturb not in (None, "step", "episode"):
            raise InputError(f'perturb must be "step", "episode" or None, got {self.perturb!r}')
        if not isinstance(self.algorithm, ActorCritic | PPO | None):
            raise InputError(f"algorithm must be envpg.ActorCritic() or envpg.PPO(), got {self.algorithm!r}")

    def searches(self, problem: Problem) -> bool:
        has_points = any(isinstance(kind, Points) for kind in problem.design.values())
        return has_points and self.annealing is None if self.search is None else self.search

    def default_steps(self, problem: Problem) -> int:
        if self.searches(problem):
            return 25_000_000
        return 2_000_000 if self.estimator == "slope" else 1_000_000

    def recipe(self, world: World, safe: Perturb, steps: int) -> Recipe:
        actions, perturb = world.senses.actions, self.perturb or safe
        one_choice = isinstance(actions, Choices) and actions.shape == ()
        # Without a discount or a horizon, a simulator in JAX is most often a short routing task.
        short = world.reach <= SHORT or (world.reach == float("inf") and world.engine.copyable)
        algorithm = self.algorithm or (ActorCritic() if one_choice and short else PPO())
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
        free = bool(world.space.extent.any())  # With nothing to design, no step is spent on a gradient.
        mirrored = self.mirrored and free and world.engine.copyable and perturb == "step"
        shape = algorithm.shape(world, steps, mirrored, perturb)
        if shape.steps > steps or (perturb == "episode" and shape.lanes % 2):
            raise InputError(f"A batch must fit the budget, and have an even number of lanes, got {shape}")
        return Recipe(algorithm, shape, perturb, self.estimator, self.score_term)

    def plan(self, problem: Problem, world: World, safe: Perturb, steps: int) -> tuple[Recipe, list[Heat]]:
        """How to spend the steps: on a race, with batches small enough to allow one, or on one start."""
        if self.searches(problem):
            longest = longest_episode(world)
            least_scoring = 0 if longest == float("inf") else 20 * int(longest)
            for runs in (8, 32, 128, 512):
                recipe = self.recipe(world, safe, max(steps // runs, MIN_STEPS))
                heats = racing_heats(steps, recipe.shape, least_scoring)
                if len(heats) >= ENOUGH_HEATS:
                    break
            if heats:
                return recipe, heats
            warnings.warn(
                f"{steps:,} steps allow no global search, only one start: raise steps", stacklevel=6
            )
        recipe = self.recipe(world, safe, steps)
        return recipe, single_heats(steps, recipe.shape, self.annealing or descent(recipe))


PAPER = Learn(
    algorithm=ActorCritic(width=64),
    search=False,
    estimator="slope",
    mirrored=False,
    score_term=True,
    annealing=PAPER_ANNEALING,
)
