"""Settings of the `learn` and `paper` methods, and what their defaults come to on a problem."""

import warnings
from collections.abc import Hashable
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

import optax

from envpg.core.findings import Perturb
from envpg.core.problem import Problem
from envpg.envs.actions import DiscreteActions
from envpg.envs.problem import SampledProblem
from envpg.errors import InputError
from envpg.learn import budget
from envpg.learn.actor_critic import ActorCritic
from envpg.learn.agent import Agent
from envpg.learn.algorithm import Parts
from envpg.learn.controller_agent import ControllerAgent
from envpg.learn.design_gradient import DesignGradient
from envpg.learn.estimators import ESTIMATORS, EstimatorName
from envpg.learn.per_episode import PerEpisode
from envpg.learn.per_step import PerStep
from envpg.learn.ppo import PPO
from envpg.limits import MIN_STEPS, check_whole
from envpg.search.annealing import PAPER_ANNEALING, Annealing, Knobs, between
from envpg.search.halving import Round
from envpg.search.moves import combinations
from envpg.search.optimiser import CLIPPED_ADAM, trial_updates

# Default budgets, in millions of steps. The paper's estimator must learn its slopes, which takes longer.
USUAL_STEPS, SLOPE_STEPS, CONSTRAINED_STEPS, DISCRETE_STEPS, POINTS_STEPS = 1, 2, 3, 5, 25
# Under a controller each pair of episodes gives one gradient, so a run needs so many, and by default has
# more.
FEWEST_EPISODES, AMPLE_EPISODES = 100, 400
# Algorithm 1 looks one step ahead, which suits episodes up to about this long.
SHORT = 25
UNKNOWN_LENGTH = 200  # taken for an episode's, where the objective does not say
RUN_EPISODES = 4  # the fewest in the evaluation of a whole run

FIRST = Knobs(temperature=0.2, spread=0.05, design_rate=0.03, network_rate=1e-2)
LAST = Knobs(temperature=0.01, spread=0.01, design_rate=1e-3, network_rate=3e-3)
ACTOR_CRITIC_LAST_RATE = 1e-3  # It has far more iterations than PPO.
# Without an antithetic pair the estimate is noisier, so the perturbation must be larger.
UNPAIRED_FIRST_STD, UNPAIRED_LAST_STD = 0.15, 0.05
# Without antithetic steps, the build cost is all that a poor policy's gradient shows. It would shrink the
# design until the task could no longer be learned, so it is phased in.
WARM_UP, PHASE_IN = 0.05, 0.6
WARM_START = 0.5  # how far into the annealing a run from a trained policy begins


class Setup(NamedTuple):
    """What a learner is told of its problem."""

    sampled: SampledProblem
    safe_perturb: Perturb
    controller: ControllerAgent | None = None  # the user's, or what stands in where there are no decisions


@dataclass(frozen=True)
class Learn:
    """Settings of the model-free learner. None leaves a choice to the problem and the budget.

    Args:
        algorithm: The agent: `PPO()`, `ActorCritic()` or your own `Agent`.
        search: Whether to search over starts and moves. By default it does where the design has `Points`.
        perturb: "step" or "episode". By default each step, where the checks find that safe.
        estimator: Of the per-step gradient: "residual", "baseline", "compatible", "slope" or "perturbation".
        mirrored: Whether to take each step as an antithetic pair, where a state can be copied.
        score_term: Whether to count the actor's dependence on the design, as equation (14) does.
        annealing: The schedule of a run from one start.
        starts: Learners that share the steps, of which the best is returned.
        gradient: Your own `DesignGradient`, in place of the four settings from `perturb` on.
        optimiser: For the design, such as `optax.adam(1.0)`. Its steps are multiplied by the `design_rate`.

    Example:
        >>> method = envpg.Learn(envpg.PPO(width=128), perturb="episode", starts=4)
    """

    algorithm: Agent | None = None
    search: bool | None = None
    perturb: Perturb | None = None
    estimator: EstimatorName = "residual"
    mirrored: bool = True
    score_term: bool = False
    annealing: Annealing | None = None
    starts: int = 1
    _: KW_ONLY
    gradient: DesignGradient | None = None
    optimiser: optax.GradientTransformation | None = None

    def __post_init__(self) -> None:
        check_whole("starts", self.starts, 1)
        if self.estimator not in ESTIMATORS:
            raise InputError(f"estimator must be one of {list(ESTIMATORS)}, got {self.estimator!r}")
        if self.search and self.annealing:
            raise InputError("annealing is for a run from one start: leave it out, or set search=False")
        if self.perturb not in (None, "step", "episode"):
            raise InputError(f'perturb must be "step", "episode" or None, got {self.perturb!r}')
        for name, kind, example in (
            ("algorithm", Agent, "envpg.PPO(), envpg.ActorCritic() or another envpg.Agent"),
            ("gradient", DesignGradient, "an envpg.DesignGradient"),
            ("optimiser", optax.GradientTransformation, "an optimiser such as optax.adam(1.0)"),
        ):
            if not isinstance(getattr(self, name), kind | None):
                raise InputError(f"{name} must be {example}, got {getattr(self, name)!r}")
            if not isinstance(getattr(self, name), Hashable):
                raise InputError(f"{name} must be hashable, to be compiled: use @dataclass(frozen=True)")
        if self.optimiser and trial_updates(self.optimiser).sum() > 0:
            raise InputError("optimiser would climb the cost: give a whole one, such as optax.adam(1.0)")

    def searches(self, problem: Problem) -> bool:
        """Nothing but a search moves a discrete parameter, so that is searched whatever the settings."""
        wanted = problem.movable_rows > 0 and self.annealing is None if self.search is None else self.search
        return wanted or combinations(problem.space) > 1

    def default_steps(self, problem: Problem) -> int:
        if self.searches(problem):
            return 10**6 * (POINTS_STEPS if self.search or problem.movable_rows else DISCRETE_STEPS)
        usual = SLOPE_STEPS if self.estimator == "slope" else USUAL_STEPS
        usual = 10**6 * (CONSTRAINED_STEPS if problem.expected_constraints else usual)
        return self.starts * max(
            usual, bool(problem.controller) * AMPLE_EPISODES * problem.objective.known_length
        )

    def parts(self, setup: Setup, steps: int) -> Parts:
        agent = self._agent(setup)
        gradient = self.gradient or self._gradient(setup, agent)
        if not (gradient.per_episode or setup.safe_perturb == "step" or self.perturb == "step"):
            raise InputError(
                'This simulator is not safe to perturb per step: to do so anyway, set perturb="step"'
            )
        shape = agent.batch_shape(setup.sampled, steps, gradient.per_episode, gradient.antithetic)
        if shape.steps > steps or (gradient.per_episode and shape.num_envs % 2):
            raise InputError(
                f"A batch must fit the budget, and have an even number of environments, got {shape}"
            )
        return Parts(agent, gradient, self.optimiser or CLIPPED_ADAM, shape)

    def annealing_for(self, parts: Parts, warm: bool = False) -> Annealing:
        """The schedule of a run from one start. It is `warm` if that has a trained policy."""
        if self.annealing:
            return self.annealing
        first, last = FIRST, LAST
        if isinstance(parts.agent, ActorCritic):
            last = last._replace(network_rate=ACTOR_CRITIC_LAST_RATE)
        if not (parts.gradient.per_episode or parts.shape.antithetic):
            first, last = first._replace(spread=UNPAIRED_FIRST_STD), last._replace(spread=UNPAIRED_LAST_STD)
        if warm:
            first = between(first, last, WARM_START)
        is_trained = warm or isinstance(parts.agent, ControllerAgent)
        return Annealing(first, last, WARM_UP, 0.0 if is_trained or parts.shape.antithetic else PHASE_IN)

    def plan(
        self, problem: Problem, setup: Setup, steps: int, warm: bool = False
    ) -> tuple[Parts, list[Round]]:
        """How to spend the steps: on a search, with batches small enough to allow one, or on whole runs."""
        episode, parts, ending = problem.objective.known_length, self.parts(setup, steps), list[Round]()
        if (
            setup.controller
            and problem.space.smooth.any()
            and steps < FEWEST_EPISODES * (problem.objective.horizon or 0)
        ):
            raise InputError(
                "The design moves once for each pair of episodes, and the steps allow only "
                f"{steps // episode}: raise steps to {AMPLE_EPISODES * episode:,}"
            )
        if problem.expected_constraints:
            ending = budget.verifications(
                steps, parts.shape, self.annealing_for(parts), RUN_EPISODES * episode
            )
            if (kept := budget.most_steps(ending, parts.shape, leaders=1)) > steps / 2:
                raise InputError(
                    "steps are too few to test a bound on an expected cost: raise them at least fourfold"
                )
            steps -= kept
        if self.starts > 1:
            if self.searches(problem):
                raise InputError("This problem is searched, which chooses its own starts: leave starts out")
            parts = self.parts(setup, steps // self.starts)
            lengths = episode or UNKNOWN_LENGTH, RUN_EPISODES * episode
            rounds = budget.several_starts(
                steps // self.starts, parts.shape, self.annealing_for(parts, warm), self.starts, *lengths
            )
            return parts, rounds + ending
        if self.searches(problem):
            smaller, rounds = self._search(problem, setup, steps, warm)
            if rounds:  # Its batches are no larger, so the ending still fits.
                return smaller, rounds + ending
            warnings.warn(
                f"{steps:,} steps allow no global search, only one start: raise steps", stacklevel=6
            )
        return parts, budget.one_start(steps, parts.shape, self.annealing_for(parts, warm)) + ending

    def _agent(self, setup: Setup) -> Agent:
        sampled, objective = setup.sampled, setup.sampled.objective
        if setup.controller:
            if self.algorithm or self.perturb == "step" or (self.gradient and not self.gradient.per_episode):
                raise InputError(
                    "With a controller, or no decisions, whole episodes judge the design and no policy is "
                    "learned: leave out algorithm, perturb and any per-step gradient"
                )
            return setup.controller
        one_choice = (
            isinstance(sampled.encoder.actions, DiscreteActions) and sampled.encoder.actions.shape == ()
        )
        if isinstance(self.algorithm, ActorCritic) and not one_choice:
            raise InputError('Algorithm 1 needs Discrete actions: use method="learn", which picks PPO')
        # Without a discount or a horizon, a simulator in JAX is most often a short routing task.
        is_routing = objective.must_terminate and sampled.env.copyable
        # Algorithm 1's actor moves straight to the best action, so it cannot randomise as a constraint may
        # need.
        suits = (
            one_choice
            and (is_routing or objective.effective_horizon <= SHORT)
            and not sampled.constraints.expected
        )
        return self.algorithm or (ActorCritic() if suits else PPO())

    def _gradient(self, setup: Setup, agent: Agent) -> DesignGradient:
        env, space, objective = setup.sampled.env, setup.sampled.space, setup.sampled.objective
        if (self.estimator == "slope" or self.score_term) and not isinstance(agent, ActorCritic):
            raise InputError(
                f"{type(agent).__name__} does not see the design: the slope and score term need ActorCritic"
            )
        if (self.perturb or (setup.safe_perturb if agent.has_critic else "episode")) == "episode":
            if self.estimator != "residual" or self.score_term:
                raise InputError(
                    "This simulator is perturbed per episode, so no per-step estimator applies: leave it out"
                )
            return PerEpisode(control_variate=agent is setup.controller)
        # With nothing to design, no step is spent on a gradient.
        antithetic = self.mirrored and env.copyable and bool(space.smooth.any())
        return PerStep(
            self.estimator, antithetic, self.score_term, env.start_varies and objective.start_weight > 0
        )

    def _search(self, problem: Problem, setup: Setup, steps: int, warm: bool) -> tuple[Parts, list[Round]]:
        episode, is_discrete = problem.objective.known_length, combinations(problem.space) > 1
        choices = (self.parts(setup, max(steps // runs, MIN_STEPS)) for runs in budget.RUNS_PER_SEARCH)
        if is_discrete and not problem.movable_rows:
            parts = next(choices)
            annealings = self.annealing_for(parts, warm), self.annealing_for(parts)
            return parts, budget.neighbour_search(steps, parts.shape, episode, *annealings)
        for parts in choices:
            if (
                len(rounds := budget.move_search(steps, parts.shape, episode, is_discrete))
                >= budget.ENOUGH_ROUNDS
            ):
                break
        return parts, rounds


PAPER = Learn(
    algorithm=ActorCritic(width=64),
    search=False,
    estimator="slope",
    mirrored=False,
    score_term=True,
    annealing=PAPER_ANNEALING,
)
