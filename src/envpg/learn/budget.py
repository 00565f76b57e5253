"""How a budget of simulator steps is spent."""

from typing import NamedTuple

from envpg.errors import InputError
from envpg.learn.ppo import PPO
from envpg.learn.recipe import Recipe
from envpg.learn.rollouts import Shape
from envpg.search.annealing import Annealing, Knobs, Schedule
from envpg.search.halving import Round, Rung, lone_rounds, most_runs

# Every rung that ends in a ranking cools to the same point, so that leaders and newcomers compare fairly.
_SETTLED = Knobs(temperature=0.007, spread=0.006, design_rate=0.001, network_rate=7e-4)
_START = Annealing(Knobs(0.2, 0.03, 0.03, 1e-2), _SETTLED, warm_up=0.2)
_MOVE = Annealing(Knobs(0.035, 0.015, 0.02, 5e-3), _SETTLED, warm_up=0.1)
_POLISH = Annealing(_SETTLED, Knobs(0.003, 0.003, 1e-4, 3e-4))
_NEIGHBOUR = Annealing(Knobs(0.06, 0.03, 0.015, 6e-3), Knobs(0.015, 0.015, 0.003, 3e-3), warm_up=0.1)
LEADERS = 2
NEIGHBOUR_ROUNDS, NEIGHBOURS = 6, 4
# Under a bound on an expected cost, the end of a run is a few trials, each after a little more training.
TRIALS, TRIAL_SHARE, RETRAINING_SHARE = 8, 0.02, 0.015


class Effort(NamedTuple):
    stretch: Schedule
    scoring: int = 0  # steps for judging the greedy policy afterwards
    trial: bool = False  # whether those are enough to vouch that it meets the bounds on expected costs
    alone: bool = False  # whether no other candidate runs between this stretch and the next


def descent(recipe: Recipe) -> Annealing:
    """The schedule of a run from one start.

    Twins cancel all noise but the design's own effect, so their perturbation can be small. A lone
    step needs a wide one to be heard, and pays for it with some smoothing.

    Without twins, all that is heard while the policy is still poor is the build cost, which would shrink
    the design until the task could no longer be learned. So there the build cost is phased in.
    """
    lone = recipe.perturb == "step" and not recipe.shape.mirrored
    first_spread, last_spread = (0.15, 0.05) if lone else (0.05, 0.01)
    last_rate = 3e-3 if isinstance(recipe.algorithm, PPO) else 1e-3  # PPO has far fewer iterations.
    return Annealing(
        Knobs(0.2, first_spread, 0.03, 1e-2),
        Knobs(0.01, last_spread, 1e-3, last_rate),
        warm_up=0.05,
        phase_in=0.0 if recipe.shape.mirrored else 0.6,
    )


def single_rounds(steps: int, shape: Shape, annealing: Annealing) -> list[Round]:
    return lone_rounds(Effort(part, alone=True) for part in Schedule(annealing, steps // shape.steps).split())


def population_rounds(
    steps: int, shape: Shape, annealing: Annealing, starts: int, episode: int
) -> list[Round]:
    """Whole runs from several starts, of `steps` each, and a final between them.

    Candidates that take turns on one set of lanes begin new episodes in each part, so the parts are few.
    """
    scoring = max(steps // 20, 4 * episode)
    iterations = (steps - scoring) // shape.steps
    if iterations < 10:
        raise InputError(f"steps are too few to share between {starts} starts")
    parts = min(20, max(1, iterations * shape.length // (5 * (episode or 200))))
    *early, last = Schedule(annealing, iterations).split(parts)
    rounds = lone_rounds([*map(Effort, early), Effort(last, scoring)], starts)
    return [*rounds[:-1], rounds[-1]._replace(rungs=(rounds[-1].rungs[0]._replace(survivors=1),))]


def trial_rounds(
    steps: int, shape: Shape, annealing: Annealing, least_scoring: int
) -> tuple[list[Round], int]:
    """The end of a run under bounds on expected costs, and the steps that it takes.

    Training sees a perturbed design and an exploring policy. Each trial measures what would be returned,
    and moves the aim of the next by the difference.
    """
    scoring = max(int(TRIAL_SHARE * steps), least_scoring)
    iterations = int(RETRAINING_SHARE * steps) // shape.steps
    calm = annealing.last._replace(network_rate=annealing.last.network_rate / 10)
    steady = Annealing(calm, calm)
    efforts = [
        Effort(
            Schedule(steady, max(1, iterations * bool(n)), end=0.02 * bool(n)),
            scoring,
            trial=True,
            alone=True,
        )
        for n in range(TRIALS)
    ]
    rounds = [Round((Rung(effort, 1),)) for effort in efforts]
    return rounds, _cost(rounds, shape, leaders=1)


def discrete_rounds(steps: int, shape: Shape, annealing: Annealing, least_scoring: int) -> list[Round]:
    """One start, rounds of its discrete neighbours, which keep its policy, and a final. Empty if none fit."""

    def rung(
        annealing: Annealing, training: float, scoring: float, survivors: int, begin: float = 0.0
    ) -> Rung:
        stretch = Schedule(annealing, max(1, int(training * steps) // shape.steps), begin)
        return Rung(Effort(stretch, max(int(scoring * steps), least_scoring) if scoring else 0), survivors)

    opening = single_rounds(max(steps // 5, shape.steps), shape, annealing)
    first = rung(_NEIGHBOUR, 0.009, 0.004, 2)
    second = rung(_NEIGHBOUR, 0.005, 0.009, LEADERS, begin=0.6)
    ending = [
        Round((rung(annealing, 0.025, 0.03, 1, begin=0.6),)),
        Round((rung(annealing, 0.04, 0, 1, begin=0.7),)),
    ]
    plans = (
        [*opening, *[Round((first, second), neighbours=NEIGHBOURS)] * count, *ending]
        for count in range(NEIGHBOUR_ROUNDS, 0, -1)
    )
    return next((rounds for rounds in plans if _cost(rounds, shape) <= steps), [])


def racing_rounds(steps: int, shape: Shape, least_scoring: int, discrete: bool) -> list[Round]:
    """Starts, then as many rounds of moves as the budget allows, then a final. Empty if it allows none."""

    def rung(stretch: Schedule, scoring_batches: int, survivors: int) -> Rung:
        return Rung(Effort(stretch, max(scoring_batches * shape.steps, least_scoring)), survivors)

    opening = Round((rung(Schedule(_START, 150), 20, LEADERS),), starts=4)
    rungs = rung(Schedule(_MOVE, 18, end=0.5), 7, 2), rung(Schedule(_MOVE, 32, begin=0.5), 45, LEADERS)
    # Samples cannot resolve what small moves gain, so most are relocations.
    move = Round(rungs, moves=10 - 3 * discrete, neighbours=3 * discrete, relocation_probability=0.85)
    final = Round((rung(Schedule(_POLISH, 400), 150, 1),))

    fixed = _cost([opening, final], shape)
    moves = (steps - fixed) // (_cost([opening, move, final], shape) - fixed)
    return [opening, *[move] * moves, final] if moves > 0 else []


def _cost(rounds: list[Round], shape: Shape, leaders: int = 0) -> int:
    runs = most_runs(rounds, leaders)
    return sum(count * (effort.stretch.iterations * shape.steps + effort.scoring) for count, effort in runs)
