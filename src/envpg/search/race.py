"""Global search for any local method: starts and moves, raced in heats.

In a heat, newcomers run a short leg, and only the better ones run the next. The leaders of earlier
heats join for the last leg, so that all who remain are judged on the same random numbers.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple, Protocol

import numpy as np

from envpg.core.parameters import Floats
from envpg.search import moves
from envpg.search.region import Region

# Costs belong to one optimum, of which only one stays in the race, if they are closer than this share of the
# gap from a leg's best to its median. Unlike a share of the cost, no constant changes that.
SAME_COST = 0.01
# A fallback may not have come to rest, so it must beat the last leader by this share of its running cost.
TIE = 1e-6
_NONE = np.zeros(0)


class Leg(NamedTuple):
    """A stretch of local search, after which the best `survivors` go on."""

    effort: Any  # in the local method's own terms
    survivors: int


class Heat(NamedTuple):
    legs: tuple[Leg, ...]
    starts: int = 0
    moves: int = 0
    neighbours: int = 0  # discrete designs near the best that have not been tried
    relocation_chance: float = 0.55  # the other moves are small ones


class Runner(NamedTuple):
    """One local search, after a leg."""

    state: Any  # the local method's own
    unit: Floats  # its design, in the unit cube
    cost: float  # as the method can tell it
    gradient_norm: float
    steps: int = 0  # simulator steps of that leg
    penalty: float = 0.0  # what it may yet cost to meet the constraints
    feasible: bool = False  # whether it has been shown to meet them, as fit to be returned
    gradient: Any = _NONE  # by the design's flat numbers
    prices: Any = _NONE  # of the constraints' excesses
    restless: bool = False  # whether a search that can tell had yet to come to rest
    build_cost: float = 0.0  # its part of `cost`
    gradient_error: Any = _NONE  # the standard error of a sampled gradient

    @property
    def merit(self) -> float:
        return math.inf if math.isnan(merit := self.cost + self.penalty) else merit


# Runs each of some states with one effort and one seed.
Runs = Callable[[list[Any], Any, int], list[Runner]]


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


class Standings(NamedTuple):
    """The whole state of a search between heats."""

    heats_run: int = 0
    leaders: tuple[Runner, ...] = ()  # best first
    steps: int = 0
    fallback: Runner | None = None  # the cheapest that met the constraints
    tried: frozenset[tuple[float, ...]] = frozenset()  # discrete designs

    @property
    def winner(self) -> Runner:
        leader, fallback = self.leaders[0], self.fallback
        if fallback is None:
            return leader
        tie = TIE * abs(fallback.cost - fallback.build_cost)
        return leader if leader.feasible and leader.cost <= fallback.cost + tie else fallback


class Race(NamedTuple):
    method: LocalMethod
    parameters: moves.Parameters
    region: Region
    seed: int
    runs: Runs

    def run_heat(self, standings: Standings) -> Standings:
        heat = self.method.heats[standings.heats_run]
        rng = np.random.default_rng([self.seed, standings.heats_run])
        tried = set(standings.tried)
        states = self._newcomers(heat, standings.leaders, tried, rng)
        steps = standings.steps
        fallback = standings.fallback
        for number, leg in enumerate(heat.legs, start=1):
            if number == len(heat.legs):
                states += [leader.state for leader in standings.leaders]
            runners = self.runs(states, leg.effort, _seed(rng))
            steps += sum(runner.steps for runner in runners)
            feasible = [runner for runner in (fallback, *runners) if runner and runner.feasible]
            fallback = min(feasible, key=lambda runner: runner.cost, default=None)
            runners = _distinct_best(runners, leg.survivors)
            states = [runner.state for runner in runners]
        return Standings(standings.heats_run + 1, tuple(runners), steps, fallback, frozenset(tried))

    def _newcomers(
        self, heat: Heat, leaders: Sequence[Runner], tried: set, rng: np.random.Generator
    ) -> list[Any]:
        states, space = [], self.region.space
        for number in range(heat.starts):
            numbers = space.flatten(moves.start(self.parameters, rng, first=number == 0 and not leaders))
            if space.discrete.any():
                numbers = self._climbed(numbers, rng)
                numbers = next(
                    self._untried(chain([numbers], moves.neighbours(space, numbers, rng)), tried), numbers
                )
            states.append(self.method.start(space.to_unit(numbers), _seed(rng)))
        for _ in range(heat.moves):
            # The lower of two draws favours the best without starving the rest.
            parent = leaders[rng.integers(len(leaders), size=2).min()]
            design = moves.move(
                self.parameters, space.unflatten(space.numbers(parent.unit)), heat.relocation_chance, rng
            )
            states.append(self.method.move(parent.state, space.to_unit(space.flatten(design))))
        if heat.neighbours:
            near = self._untried(moves.neighbours(space, space.numbers(leaders[0].unit), rng), tried)
            states += [
                self.method.move(leaders[0].state, space.to_unit(x)) for x in islice(near, heat.neighbours)
            ]
        return states

    def _climbed(self, numbers: Floats, rng: np.random.Generator) -> Floats:
        """By neighbours, as near to meeting the constraints on the design as they lead."""
        space = self.region.space
        while gap := self.region.shortfall(space.to_unit(numbers)):
            near = islice(moves.neighbours(space, numbers, rng), 20 + 4 * space.size)
            better = next((x for x in near if self.region.shortfall(space.to_unit(x)) < gap), None)
            if better is None:
                break
            numbers = better
        return numbers

    def _untried(self, candidates: Iterable[Floats], tried: set) -> Iterator[Floats]:
        """Those whose discrete part is new, and with which the constraints on the design can be met."""
        space = self.region.space
        for numbers in candidates:
            if (part := tuple(numbers[space.discrete].tolist())) not in tried:
                tried.add(part)
                if not self.region.shortfall(space.to_unit(numbers)):
                    yield numbers


def lone_heats(efforts: Iterable[Any], starts: int = 1) -> list[Heat]:
    """Starts and no search, in parts that only serve to report progress and to keep it."""
    return [
        Heat((Leg(effort, starts),), starts=starts * (number == 0)) for number, effort in enumerate(efforts)
    ]


def most_runs(heats: Iterable[Heat], leaders: int = 0) -> Iterable[tuple[int, Any]]:
    """For every leg, how many runners it may have and the effort of each: a budget known in advance."""
    for heat in heats:
        runners = heat.starts + heat.moves + heat.neighbours
        for number, leg in enumerate(heat.legs, start=1):
            runners += leaders if number == len(heat.legs) else 0
            yield runners, leg.effort
            runners = min(runners, leg.survivors)
        leaders = runners


def _distinct_best(runners: list[Runner], count: int) -> list[Runner]:
    ranked = sorted(runners, key=lambda runner: runner.merit)
    if len(ranked) <= count:
        return ranked
    merits = [runner.merit for runner in ranked if runner.merit < math.inf] or [0.0]
    best, same = ranked[:1], SAME_COST * (merits[len(merits) // 2] - merits[0])
    for runner in ranked[1:]:
        if runner.merit - best[-1].merit > same:
            best.append(runner)
    return best[:count]


def _seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**63))
