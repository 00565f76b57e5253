"""How a budget of simulator steps is spent."""

from typing import NamedTuple

from envpg.learn.iteration import Recipe
from envpg.learn.ppo import PPO
from envpg.learn.rollouts import Shape
from envpg.search.annealing import Annealing, Knobs, Stretch
from envpg.search.race import Heat, Leg, lone_heats, most_runs

# Every leg that ends in a ranking cools to the same point, so that leaders and newcomers compare fairly.
_SETTLED = Knobs(temperature=0.007, spread=0.006, design_rate=0.001, network_rate=7e-4)
_START = Annealing(Knobs(0.2, 0.03, 0.03, 1e-2), _SETTLED, warm_up=0.2)
_MOVE = Annealing(Knobs(0.035, 0.015, 0.02, 5e-3), _SETTLED, warm_up=0.1)
_POLISH = Annealing(_SETTLED, Knobs(0.003, 0.003, 1e-4, 3e-4))
LEADERS = 2


class Effort(NamedTuple):
    stretch: Stretch
    scoring: int = 0  # steps for judging the greedy policy afterwards


def descent(recipe: Recipe) -> Annealing:
    """The schedule of a run from one start.

    Twins cancel all noise but the design's own effect, so their perturbation can be small. A lone
    step needs a wide one to be heard, and pays for it with some smoothing.
    """
    lone = recipe.perturb == "step" and not recipe.shape.mirrored
    first_spread, last_spread = (0.15, 0.05) if lone else (0.05, 0.01)
    last_rate = 3e-3 if isinstance(recipe.algorithm, PPO) else 1e-3  # PPO has far fewer iterations.
    return Annealing(
        Knobs(0.2, first_spread, 0.03, 1e-2), Knobs(0.01, last_spread, 1e-3, last_rate), warm_up=0.05
    )


def single_heats(steps: int, shape: Shape, annealing: Annealing) -> list[Heat]:
    return lone_heats(map(Effort, Stretch(annealing, steps // shape.steps).split()))


def racing_heats(steps: int, shape: Shape, least_scoring: int) -> list[Heat]:
    """Starts, then as many heats of moves as the budget allows, then a final. Empty if it allows none."""

    def leg(stretch: Stretch, scoring_batches: int, survivors: int) -> Leg:
        return Leg(Effort(stretch, max(scoring_batches * shape.steps, least_scoring)), survivors)

    opening = Heat((leg(Stretch(_START, 150), 20, LEADERS),), starts=4)
    legs = leg(Stretch(_MOVE, 18, end=0.5), 7, 2), leg(Stretch(_MOVE, 32, begin=0.5), 45, LEADERS)
    # Samples cannot resolve what small moves gain, so most are relocations.
    move = Heat(legs, moves=10, relocation_chance=0.85)
    final = Heat((leg(Stretch(_POLISH, 400), 150, 1),))

    def cost(*heats: Heat) -> int:
        runs = most_runs(heats)
        return sum(
            count * (effort.stretch.iterations * shape.steps + effort.scoring) for count, effort in runs
        )

    fixed = cost(opening, final)
    moves = (steps - fixed) // (cost(opening, move, final) - fixed)
    return [opening, *[move] * moves, final] if moves > 0 else []
