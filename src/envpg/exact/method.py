"""The `exact` method: its settings, and its local searches as the race runs them."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from envpg.core.parameters import Floats
from envpg.core.policy import Table, TablePolicy, table_policy
from envpg.core.problem import Problem
from envpg.errors import InputError, SolveError
from envpg.exact.chain import is_dense
from envpg.exact.descent import Search, descend
from envpg.exact.diagnosis import answered, no_optimum, stronger
from envpg.exact.known import TOLERANCE, Assessment, Guess, KnownProblem
from envpg.exact.theorem import Question
from envpg.limits import check_whole
from envpg.search.halving import Candidate, Round, Rung
from envpg.search.lagrangian import Lagrangian
from envpg.search.moves import combinations
from envpg.search.quasi_newton import SMALLEST_GAIN

LEADERS = 10
MOVES_PER_ROUND = 32
NEIGHBOURS_PER_ROUND = 8
# On a large model the default search is cut, until its local searches times their work come to this.
SEARCH_WORK = 40_000_000
# So many discrete designs are simply all tried, if that can be afforded.
ENUMERATED = 256
# A bold first step would leap out of the narrow basins that moves of Points are meant to find.
FIRST_STEP, FIRST_STEP_OF_POINTS = 0.05, 0.003
# Flows that rounding leaves in a mixture do not make a policy randomised.
ROUNDED_FLOW = 1e-12


@dataclass(frozen=True)
class Exact:
    """Settings of the `exact` method. `Exact(starts=1, moves=0)` is a plain local search."""

    starts: int | None = None  # by default 32
    moves: int | None = None  # by default 32, and more for each row of `Points` and each discrete number
    # On a large model, the error allowed in values during the search, as a share of the cost. The costs
    # that it compares are far closer, and the one that it returns is found afresh.
    tolerance: float = 1e-6

    def __post_init__(self) -> None:
        for name, least in (("starts", 1), ("moves", 0)):
            if getattr(self, name) is not None:
                check_whole(name, getattr(self, name), least)

    def rounds(self, problem: Problem, work: int) -> list[Round]:
        space = problem.space
        affordable = SEARCH_WORK // (work * (8 if problem.expected_constraints else 1))
        discrete = int((space.discrete & (space.extent > 0)).sum())
        count = combinations(space)
        smooth = bool(space.smooth.any())
        effort = 3 if problem.constraints else 1
        rungs = Rung(20 * effort, MOVES_PER_ROUND // 3), Rung(60 * effort, LEADERS)
        final = Round((Rung((200 + 50 * space.size) * effort, 1),))

        starts = self.starts or (int(np.clip(affordable // 4, 2, 32)) if smooth or discrete else 1)
        moves = (
            min(32 + 384 * problem.movable_rows, affordable) * smooth
            if self.moves is None
            else self.moves * smooth
        )
        # Without a gradient to follow, a candidate costs one evaluation and not some thirty.
        tries = max(affordable * (1 if smooth else 30), 16 * discrete + 16)
        neighbours = (
            min(count - 1, tries, 64 + 64 * discrete) if self.moves is None else self.moves * bool(discrete)
        )
        if discrete and self.moves is None and count <= min(ENUMERATED, tries):
            neighbours, per_round = count - 1, MOVES_PER_ROUND
        else:
            per_round = NEIGHBOURS_PER_ROUND
        return [
            Round(rungs, starts=starts),
            *(Round(rungs, neighbours=min(left, per_round)) for left in range(neighbours, 0, -per_round)),
            *(Round(rungs, moves=min(left, MOVES_PER_ROUND)) for left in range(moves, 0, -MOVES_PER_ROUND)),
            final,
        ]


class ExactSearch:
    """The local method. Its effort is a number of evaluations."""

    concurrent = True

    def __init__(self, settings: Exact, problem: Problem) -> None:
        # A bound on an expected cost is met to within less than a search's usual tolerance.
        tolerance = min(settings.tolerance, TOLERANCE) if problem.expected_constraints else settings.tolerance
        with jax.enable_x64(True):
            self.known = known = KnownProblem.of(problem, tolerance).on_device()
            self.cold, self.space = known.cold(), problem.space
            self.rounds = settings.rounds(problem, known.work())
            if is_dense(known.inner, known.shape(known.inner)[0]):
                self.known = known._replace(tolerance=np.zeros(()))
        self.first_step = FIRST_STEP_OF_POINTS if problem.movable_rows else FIRST_STEP

    def start(self, unit: Floats, seed: int) -> Search:
        return self._begin(unit, self.cold, False)

    def move(self, parent: Search, unit: Floats) -> Search:
        return self._begin(unit, parent.guess, parent.factorised)

    def run(self, state: Search, effort: int, seed: int, held: bool = False) -> Candidate:
        """If the design is `held`, only the multipliers of the constraints move."""
        state = self._descended(state, effort, self.space.smooth & (not held))
        cost, violation, gradient, running_cost = state.best
        multipliers = state.lagrangian.estimates(violation)
        return Candidate(
            state,
            np.asarray(state.descent.point),
            float(cost),
            float(np.linalg.norm(state.descent.gradient)),
            # Twice the price, so that a search which has yet to become feasible gains nothing by it.
            penalty=2 * float(multipliers @ violation.clip(0)),
            feasible=state.best.feasible,
            gradient=gradient,
            multipliers=multipliers,
            unconverged=not state.descent.done,
            build_cost=float(cost) - float(running_cost),
        )

    def _descended(self, state: Search, effort: int, moves: np.ndarray) -> Search:
        known = self._known_to(state)
        with jax.enable_x64(True):
            while not state.descent.done:
                state = jax.tree.map(np.asarray, descend(known, state, np.array(effort), moves)[0])
                if not state.troubled:
                    break
                question = self._question(state, state.descent.trial)
                if (harder := stronger(known, question)) is None:
                    raise no_optimum(known, question)
                known = harder
                state = state._replace(troubled=np.array(False), factorised=np.array(True))
        return state

    def answer(self, candidate: Candidate) -> tuple[Table, Assessment]:
        """The best policy at a candidate's design and what it costs, both to the full tolerance."""
        state: Search = candidate.state
        again = self._begin(candidate.unit, state.guess, state.factorised)._replace(
            lagrangian=state.lagrangian
        )

        def ask(known: KnownProblem, _: Question) -> Assessment:
            return descend(known, again, np.array(1), self.space.smooth)[1]

        with jax.enable_x64(True):
            known = self._known_to(state)._replace(tolerance=np.minimum(self.known.tolerance, TOLERANCE))
            found = answered(ask, known, self._question(state, candidate.unit))
        if found.policy.dtype.kind == "i":
            return TablePolicy(found.policy.astype(int), timed=found.policy.ndim == 2), found
        return table_policy(found.policy, ROUNDED_FLOW), found

    def idle_numbers(self, unit: Floats, suspects: list[int], state: Search | None = None) -> list[int]:
        """The suspects whose other values leave the best policy's running costs just as they are."""
        state = state or self.start(unit, 0)

        def costs(unit: Floats) -> Floats:
            again = self.move(state, unit)._replace(lagrangian=state.lagrangian)
            try:
                cost, violation, _, running_cost = self._descended(again, 1, self.space.smooth).best
            except (InputError, SolveError):  # The model is wrong there, which is an effect too.
                return np.full(2 + self.known.constraints.expected, np.nan)
            return np.array([running_cost, *violation[: self.known.constraints.expected], cost])

        def is_same(other: Floats) -> bool:
            there = costs(other)
            rounding = SMALLEST_GAIN * (abs(here[-1]) + abs(there[-1]))
            return bool(np.isfinite(rounding) and (abs(there - here)[:-1] <= rounding).all())

        here = costs(unit) if suspects else unit
        return [place for place in suspects if all(map(is_same, self.space.variants(unit, place)))]

    def _known_to(self, state: Search) -> KnownProblem:
        return self.known.factorising() if state.factorised else self.known

    def _begin(self, unit: Floats, guess: Guess, factorised: Any) -> Search:
        return Search.begin(
            unit, self.first_step, Lagrangian.begin(self.known.constraints.size), guess, factorised
        )

    def _question(self, state: Search, unit: Any) -> Question:
        return Question(self.space.numbers(unit), multipliers=state.lagrangian.multipliers, guess=state.guess)
