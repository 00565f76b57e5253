"""Settings of the `learn` and `paper` methods, and what their defaults come to on a problem."""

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
from envpg.search.annealing import PAPER_ANNEALING, Annealing
from envpg.search.race import Heat

# Algorithm 1 looks one step ahead, which suits episodes up to about this long.
SHORT = 25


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
        if self.perturb not in (None, "step", "episode"):
            raise InputError(f'perturb must be "step", "episode" or None, got {self.perturb!r}')
        if not isinstance(self.algorithm, ActorCritic | PPO | None):
            raise InputError(f"algorithm must be envpg.ActorCritic() or envpg.PPO(), got {self.algorithm!r}")

    def searches(self, problem: Problem) -> bool:
        has_points = any(isinstance(kind, Points) for kind in problem.design.values())
        return has_points if self.search is None else self.search

    def default_steps(self, problem: Problem) -> int:
        if self.searches(problem):
            return 25_000_000
        return 2_000_000 if self.estimator == "slope" else 1_000_000

    def recipe(self, world: World, safe: Perturb, steps: int, racing: bool = False) -> Recipe:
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
        # A race is many short runs, and needs more iterations in all than one long one.
        mirrored = self.mirrored and world.engine.copyable and perturb == "step"
        shape = algorithm.shape(world, steps // 8 if racing else steps, mirrored, perturb)
        if shape.steps > steps or (perturb == "episode" and shape.lanes % 2):
            raise InputError(f"A batch must fit the budget, and have an even number of lanes, got {shape}")
        return Recipe(algorithm, shape, perturb, self.estimator, self.score_term)

    def heats(self, problem: Problem, world: World, recipe: Recipe, steps: int) -> list[Heat]:
        longest = longest_episode(world)
        least_scoring = 0 if longest == float("inf") else 20 * int(longest)
        racing = racing_heats(steps, recipe.shape, least_scoring) if self.searches(problem) else []
        return racing or single_heats(steps, recipe.shape, self.annealing or descent(recipe))


PAPER = Learn(
    algorithm=ActorCritic(width=64),
    search=False,
    estimator="slope",
    mirrored=False,
    score_term=True,
    annealing=PAPER_ANNEALING,
)
