"""How a budget of simulator steps is spent."""

from typing import NamedTuple

from envpg.learn.actor_critic import _T
from envpg.learn.iteration import Recipe
from envpg.learn.rollouts import Shape
from envpg.search.annealing import Annealing, Knobs, Stretch
from envpg.search.race import Heat, Leg, lone_heats, most_runs

_LOW = Knobs(_T("TL", 0.007), _T("SL", 0.006), _T("DL", 0.001), _T("NL", 7e-4))
_START = Annealing(Knobs(0.2, 0.03, 0.03, 1e-2), _LOW, warm_up=0.2)
_MOVE = Annealing(
    Knobs(_T("TH", 0.035), _T("SH", 0.015), _T("DH", 0.02), _T("NH", 5e-3)), _LOW, warm_up=_T("WU", 0.1)
)
_POLISH = Annealing(_LOW, Knobs(0.003, 0.003, 1e-4, 3e-4))


class Effort(NamedTuple):
    stretch: Stretch
    scoring: int = 0  # steps for judging the greedy policy afterwards


def descent(recipe: Recipe) -> Annealing:
    """The schedule of a run from one start.

    Twins cancel all noise but the design's own effect, so their perturbation can be small. A lone
    step needs a wide one to be heard, and pays for it with some smoothing.
    """
    lone = recipe.perturb == "step" and not recipe.shape.mirrored
    spreads = (_T("S0", 0.15), _T("SE", 0.05)) if lone else (_T("M0", 0.05), _T("ME", 0.01))
    return Annealing(
        Knobs(0.2, spreads[0], _T("D0", 0.03), 1e-2),
        Knobs(0.01, spreads[1], _T("DE", 1e-3), _T("NE", 1e-3)),
        warm_up=_T("WUP", 0.05),
    )


def single_heats(steps: int, shape: Shape, annealing: Annealing) -> list[Heat]:
    return lone_heats(map(Effort, Stretch(annealing, steps // shape.steps).split()))


def racing_heats(steps: int, shape: Shape, least_scoring: int) -> list[Heat]:
    """Starts, then as many heats of moves as the budget allows, then a final. Empty if it allows none."""

    def leg(stretch: Stretch, scoring: int, survivors: int) -> Leg:
        return Leg(Effort(stretch, max(scoring * shape.steps, least_scoring)), survivors)

    i1, i2, mid = _T("I1", 18), _T("I2", 32), _T("MID", 0.5)
    leaders = _T("LD", 2)
    opening = Heat((leg(Stretch(_START, _T("I0", 150)), 20, leaders),), starts=_T("ST", 4))
    move = Heat(
        (
            leg(Stretch(_MOVE, i1, end=mid), _T("S1", 6), _T("KEEP", 2)),
            leg(Stretch(_MOVE, i2, begin=mid), _T("S2", 40), leaders),
        ),
        moves=_T("MV", 10),
        relocation_chance=0.85,
    )
    final = Heat((leg(Stretch(_POLISH, _T("I3", 400)), 150, 1),))

    def cost(*heats: Heat) -> int:
        runs = most_runs(heats)
        return sum(
            count * (effort.stretch.iterations * shape.steps + effort.scoring) for count, effort in runs
        )

    fixed = cost(opening, final)
    moves = (steps - fixed) // (cost(opening, move, final) - fixed)
    return [opening, *[move] * moves, final] if moves > 0 else []
