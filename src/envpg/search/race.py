"""Global search for any local method: starts and moves, raced in heats.

In a heat, newcomers run a short leg, and only the better ones run the next. The leaders of earlier
heats join for the last leg, so that all who remain are judged on the same random numbers.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from envpg.core.parameters import Floats
from envpg.core.policy import Policy
from envpg.core.space import DesignSpace
from envpg.search import moves

# Costs closer than this share belong to one optimum, and only one of them stays in the race.
SAME_COST = 3e-4


class Leg(NamedTuple):
    """A stretch of local search, after which the best `survivors` go on."""

    effort: Any  # in the local method's own terms
    survivors: int


class Heat(NamedTuple):
    legs: tuple[Leg, ...]
    starts: int = 0
    moves: int = 0
    relocation_chance: float = 0.55  # the other moves are small ones


class Runner(NamedTuple):
    """One local search, after a leg."""

    state: Any  # the local method's own
    unit: Floats  # its design, in the unit cube
    cost: float  # as the method can tell it
    gradient_norm: float
    steps: int = 0  # simulator steps of that leg


class LocalMethod(Protocol):
    """What the search needs of a method."""

    heats: list[Heat]
    concurrent: bool  # whether runs may come from several threads at once

    def start(self, unit: Floats, seed: int) -> Any:
        """The state of a new search."""

    def move(self, parent: Any, unit: Floats) -> Any:
        """The state of a search from `unit` that keeps what its parent has learned."""

    def run(self, state: Any, effort: Any, seed: int) -> Runner:
        """Improve the policy and the design, and tell their cost."""

    def policy(self, runner: Runner) -> Policy:
        """The greedy policy."""


class Standings(NamedTuple):
    """The whole state of a search between heats."""

    heats_run: int = 0
    leaders: tuple[Runner, ...] = ()  # best first
    steps: int = 0


class Race(NamedTuple):
    method: LocalMethod
    parameters: moves.Parameters
    space: DesignSpace
    seed: int
    map: Callable[..., Iterable[Runner]] = map

    def run_heat(self, standings: Standings) -> Standings:
        heat = self.method.heats[standings.heats_run]
        rng = np.random.default_rng([self.seed, standings.heats_run])
        states, steps = self._newcomers(heat, standings.leaders, rng), standings.steps
        for number, leg in enumerate(heat.legs, start=1):
            if number == len(heat.legs):
                states += [leader.state for leader in standings.leaders]
            runners = list(self.map(partial(self.method.run, effort=leg.effort, seed=_seed(rng)), states))
            steps += sum(runner.steps for runner in runners)
            runners = _distinct_best(runners, leg.survivors)
            states = [runner.state for runner in runners]
        return Standings(standings.heats_run + 1, tuple(runners), steps)

    def _newcomers(self, heat: Heat, leaders: Sequence[Runner], rng: np.random.Generator) -> list[Any]:
        states = []
        for number in range(heat.starts):
            design = moves.start(self.parameters, rng, first=number == 0 and not leaders)
            states.append(self.method.start(self.space.to_unit(design), _seed(rng)))
        for _ in range(heat.moves):
            # The lower of two draws favours the best without starving the rest.
            parent = leaders[rng.integers(len(leaders), size=2).min()]
            design = moves.move(
                self.parameters, self.space.from_unit(parent.unit), heat.relocation_chance, rng
            )
            states.append(self.method.move(parent.state, self.space.to_unit(design)))
        return states


def lone_heats(efforts: Iterable[Any]) -> list[Heat]:
    """One start and no search, in parts that only serve to report progress."""
    return [Heat((Leg(effort, 1),), starts=int(number == 0)) for number, effort in enumerate(efforts)]


def most_runs(heats: Iterable[Heat]) -> Iterable[tuple[int, Any]]:
    """For every leg, how many runners it may have and the effort of each: a budget known in advance."""
    leaders = 0
    for heat in heats:
        runners = heat.starts + heat.moves
        for number, leg in enumerate(heat.legs, start=1):
            runners += leaders if number == len(heat.legs) else 0
            yield runners, leg.effort
            runners = min(runners, leg.survivors)
        leaders = runners


def _distinct_best(runners: list[Runner], count: int) -> list[Runner]:
    best: list[Runner] = []
    for runner in sorted(runners, key=lambda runner: np.nan_to_num(runner.cost, nan=np.inf, posinf=np.inf)):
        if not best or runner.cost - best[-1].cost > SAME_COST * abs(best[-1].cost):
            best.append(runner)
    return best[:count]


def _seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**63))
