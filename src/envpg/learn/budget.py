"""How a budget of simulator steps is spent."""

from typing import NamedTuple

from envpg.learn.actor_critic import _T
from envpg.learn.rollouts import Shape
from envpg.search.annealing import Annealing, Knobs, Stretch
from envpg.search.race import Heat, Leg, lone_heats, most_runs

DESCENT = Annealing(Knobs(0.2, 0.05, 0.02, 1e-2), Knobs(0.01, 0.01, 2e-4, 5e-4), warm_up=0.05)
_LOW = Knobs(_T("TL", 0.02), _T("SL", 0.006), _T("DL", 0.002), _T("NL", 3e-3))
_START = Annealing(Knobs(0.2, 0.03, 0.03, 1e-2), _LOW, warm_up=0.2)
_MOVE = Annealing(Knobs(_T("TH", 0.1), _T("SH", 0.015), _T("DH", 0.02), _T("NH", 1e-2)), _LOW, warm_up=_T("WU", 0.1))
_POLISH = Annealing(_LOW, Knobs(0.003, 0.003, 1e-4, 3e-4))



class Effort(NamedTuple):
    stretch: Stretch
    scoring: int = 0  # steps for judging the greedy policy afterwards


def batch_shape(steps: int, mirrored: bool) -> Shape:
    """Smaller batches for a smaller budget, so that there are always some hundreds of iterations."""
    lanes = next((lanes for lanes in (_T("LN", 192), 48) if steps >= 5_000 * lanes), 12)
    return Shape(lanes, explorers=lanes // _T("EX", 3), length=4, mirrored=mirrored)


def single_heats(steps: int, shape: Shape, annealing: Annealing) -> list[Heat]:
    return lone_heats(map(Effort, Stretch(annealing, steps // shape.steps).split()))


def racing_heats(steps: int, shape: Shape) -> list[Heat]:
    """Starts, then as many heats of moves as the budget allows, then a final. Empty if it allows none."""

    def leg(stretch: Stretch, scoring: int, survivors: int) -> Leg:
        return Leg(Effort(stretch, scoring * shape.steps), survivors)

    i1, i2, mid = _T("I1", 25), _T("I2", 30), _T("MID", 0.5)
    leaders = _T("LD", 2)
    opening = Heat((leg(Stretch(_START, _T("I0", 150)), 20, leaders),), starts=_T("ST", 4))
    move = Heat(
        (leg(Stretch(_MOVE, i1, end=mid), _T("S1", 8), _T("KEEP", 2)), leg(Stretch(_MOVE, i2, begin=mid), _T("S2", 25), leaders)),
        moves=_T("MV", 10),
    )
    final = Heat((leg(Stretch(_POLISH, _T("I3", 400)), 150, 1),))

    def cost(*heats: Heat) -> int:
        runs = most_runs(heats)
        return sum(count * (effort.stretch.iterations * shape.steps + effort.scoring) for count, effort in runs)

    fixed = cost(opening, final)
    moves = (steps - fixed) // (cost(opening, move, final) - fixed)
    return [opening, *[move] * moves, final] if moves > 0 else []
