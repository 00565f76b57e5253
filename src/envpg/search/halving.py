"""Global search for any local method: rounds of successive halving (Jamieson and Talwalkar, 2016).

In a round, new candidates run a short rung, and only the better ones run the next. The leaders of earlier
rounds join for the last rung, so that all who remain are judged on the same random numbers.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple, Protocol

import numpy as np

from envpg.core.parameters import Floats
from envpg.search import moves
from envpg.search.region import Region

# Costs belong to one optimum, of which only one is kept, if they are closer than this share of the
# gap from a rung's best to its median. Unlike a share of the cost, no constant changes that.
SAME_COST = 0.01
# A fallback may not have converged, so it must beat the last leader by this share of its running cost.
TIE = 1e-6
_NONE = np.zeros(0)


class Rung(NamedTuple):
    """Some local search, after which the best `survivors` go on."""

    effort: Any  # in the local method's own terms
    survivors: int


class Round(NamedTuple):
    rungs: tuple[Rung, ...]
    starts: int = 0
    moves: int = 0
    neighbours: int = 0  # discrete designs near the best that have not been tried
    relocation_probability: float = 0.55  # the other moves are small ones


class Candidate(NamedTuple):
    """One local search, after a rung."""

    state: Any  # the local method's own
    unit: Floats  # its design, in the unit cube
    cost: float  # as the method can tell it
    gradient_norm: float
    steps: int = 0  # simulator steps of that rung
    penalty: float = 0.0  # what it may yet cost to meet the constraints
    feasible: bool = False  # whether it has been shown to meet them, as fit to be returned
    gradient: Any = _NONE  # by the design's flat numbers
    multipliers: Any = _NONE  # of the constraints' violations
    unconverged: bool = False  # if the method can tell
    build_cost: float = 0.0  # its part of `cost`
    gradient_error: Any = _NONE  # the standard error of a sampled gradient

    @property
    def merit(self) -> float:
        return math.inf if math.isnan(merit := self.cost + self.penalty) else merit


# Runs each of some states with one effort and one seed.
Runs = Callable[[list[Any], Any, int], list[Candidate]]


class LocalMethod(Protocol):
    """What the search needs of a method."""

    rounds: list[Round]
    concurrent: bool  # whether runs may come from several threads at once

    def start(self, unit: Floats, seed: int) -> Any:
        """The state of a new search."""

    def move(self, parent: Any, unit: Floats) -> Any:
        """The state of a search from `unit` that keeps what its parent has learned."""

    def run(self, state: Any, effort: Any, seed: int) -> Candidate:
        """Improve the policy and the design, and tell their cost."""


class SearchState(NamedTuple):
    """The whole state of a search between rounds."""

    rounds_run: int = 0
    leaders: tuple[Candidate, ...] = ()  # best first
    steps: int = 0
    fallback: Candidate | None = None  # the cheapest that met the constraints
    tried: frozenset[tuple[float, ...]] = frozenset()  # discrete designs

    @property
    def winner(self) -> Candidate:
        leader, fallback = self.leaders[0], self.fallback
        if fallback is None:
            return leader
        tie = TIE * abs(fallback.cost - fallback.build_cost)
        return leader if leader.feasible and leader.cost <= fallback.cost + tie else fallback


class SuccessiveHalving(NamedTuple):
    method: LocalMethod
    parameters: moves.Parameters
    region: Region
    seed: int
    runs: Runs
    start: Floats | None = None  # numbers for the first candidate; NaN leaves one to its parameter

    def run_round(self, search: SearchState) -> SearchState:
        round_ = self.method.rounds[search.rounds_run]
        rng = np.random.default_rng([self.seed, search.rounds_run])
        tried = set(search.tried)
        states = self._new_candidates(round_, search.leaders, tried, rng)
        steps = search.steps
        fallback = search.fallback
        for number, rung in enumerate(round_.rungs, start=1):
            if number == len(round_.rungs):
                states += [leader.state for leader in search.leaders]
            candidates = self.runs(states, rung.effort, _seed(rng))
            steps += sum(candidate.steps for candidate in candidates)
            feasible = [
                candidate for candidate in (fallback, *candidates) if candidate and candidate.feasible
            ]
            fallback = min(feasible, key=lambda candidate: candidate.cost, default=None)
            candidates = _distinct_best(candidates, rung.survivors)
            states = [candidate.state for candidate in candidates]
        return SearchState(search.rounds_run + 1, tuple(candidates), steps, fallback, frozenset(tried))

    def _new_candidates(
        self, round_: Round, leaders: Sequence[Candidate], tried: set, rng: np.random.Generator
    ) -> list[Any]:
        states, space = [], self.region.space
        for number in range(round_.starts):
            numbers = space.flatten(moves.start(self.parameters, rng, first=number == 0 and not leaders))
            if number == 0 and not leaders and self.start is not None:
                numbers = np.where(np.isnan(self.start), numbers, self.start)
            if space.discrete.any():
                numbers = self._repaired(numbers, rng)
                numbers = next(
                    self._untried(chain([numbers], moves.neighbours(space, numbers, rng)), tried), numbers
                )
            states.append(self.method.start(space.to_unit(numbers), _seed(rng)))
        for _ in range(round_.moves):
            # The lower of two draws favours the best without starving the rest.
            parent = leaders[int(rng.integers(len(leaders), size=2).min())]
            design = moves.move(
                self.parameters,
                space.unflatten(space.numbers(parent.unit)),
                round_.relocation_probability,
                rng,
            )
            states.append(self.method.move(parent.state, space.to_unit(space.flatten(design))))
        if round_.neighbours:
            near = self._untried(moves.neighbours(space, space.numbers(leaders[0].unit), rng), tried)
            states += [
                self.method.move(leaders[0].state, space.to_unit(x)) for x in islice(near, round_.neighbours)
            ]
        return states

    def _repaired(self, numbers: Floats, rng: np.random.Generator) -> Floats:
        """By neighbours, as near to meeting the constraints on the design as they lead."""
        space = self.region.space
        while gap := self.region.infeasibility(space.to_unit(numbers)):
            near = islice(moves.neighbours(space, numbers, rng), 20 + 4 * space.size)
            better = next((x for x in near if self.region.infeasibility(space.to_unit(x)) < gap), None)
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
                if not self.region.infeasibility(space.to_unit(numbers)):
                    yield numbers


def single_rounds(efforts: Iterable[Any], starts: int = 1) -> list[Round]:
    """Starts and no search, in parts that only serve to report progress and to keep it."""
    return [
        Round((Rung(effort, starts),), starts=starts * (number == 0)) for number, effort in enumerate(efforts)
    ]


def most_runs(rounds: Iterable[Round], leaders: int = 0) -> Iterable[tuple[int, Any]]:
    """For every rung, how many candidates it may have and the effort of each: a budget known in advance."""
    for round_ in rounds:
        candidates = round_.starts + round_.moves + round_.neighbours
        for number, rung in enumerate(round_.rungs, start=1):
            candidates += leaders if number == len(round_.rungs) else 0
            yield candidates, rung.effort
            candidates = min(candidates, rung.survivors)
        leaders = candidates


def _distinct_best(candidates: list[Candidate], count: int) -> list[Candidate]:
    ranked = sorted(candidates, key=lambda candidate: candidate.merit)
    if len(ranked) <= count:
        return ranked
    merits = [candidate.merit for candidate in ranked if candidate.merit < math.inf] or [0.0]
    best, same = ranked[:1], SAME_COST * (merits[len(merits) // 2] - merits[0])
    for candidate in ranked[1:]:
        if candidate.merit - best[-1].merit > same:
            best.append(candidate)
    return best[:count]


def _seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**63))
