"""The `exact` method: its settings, and its local search for successive halving."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from envpg.core.parameters import Floats
from envpg.core.policy import Table, TablePolicy, table_policy
from envpg.core.problem import Problem
from envpg.errors import InputError, SolveError
from envpg.exact.chain import is_dense
from envpg.exact.controlled import ClosedLoop, thresholds
from envpg.exact.descent import Search, descend
from envpg.exact.diagnosis import checked_answer, diagnose, no_optimum_error
from envpg.exact.known import TOLERANCE, Assessment, Guess, KnownProblem
from envpg.exact.theorem import Query
from envpg.limits import check_whole
from envpg.search.halving import Candidate, Round, Rung
from envpg.search.lagrangian import Lagrangian, merit_penalty
from envpg.search.moves import combinations
from envpg.search.quasi_newton import SMALLEST_GAIN

# The first step, in the unit cube. A long one would leave the narrow basins that moves of Points look for.
FIRST_STEP, FIRST_STEP_OF_POINTS = 0.05, 0.003
# Flows that rounding leaves in a mixture do not make a policy randomised.
ROUNDED_FLOW = 1e-12

# The default budget. On a large model it is cut, until local searches times their work come to SEARCH_WORK.
SEARCH_WORK = 40_000_000
MIXTURE_WORK = 8  # A bound on an expected cost takes several policy iterations for each evaluation.
FEWEST_STARTS, MOST_STARTS, SEARCHES_PER_START = 2, 32, 4  # Starts get a quarter of what is affordable.
MOVES, MOVES_PER_POINT = 32, 384  # Each row of `Points` multiplies the local optima.
FEWEST_NEIGHBOURS, MOST_NEIGHBOURS = 16, 64  # for each discrete number, and once more
ENUMERATED = 256  # Up to this many discrete designs are all tried, if that is affordable.
# Neighbours come in smaller rounds than moves, since they all surround the one best design.
MOVES_PER_ROUND, NEIGHBOURS_PER_ROUND, LEADERS = 32, 8, 10
# Evaluations: enough to rank basins, then to separate the survivors, then for BFGS to converge.
FIRST_RUNG, SECOND_RUNG, FINAL_RUNG, FINAL_RUNG_PER_NUMBER = 20, 60, 200, 50
TYPICAL_EVALUATIONS = 30  # of a local search. Without a `Real` parameter it needs only one.
LAGRANGIAN_ROUNDS = 3  # Constraints multiply the evaluations, since each new multiplier restarts the descent.


@dataclass(frozen=True)
class Exact:
    """Settings of the `exact` method: many local searches, compared by successive halving.

    Args:
        starts: How many searches begin at fresh designs. By default 32, and fewer on a large model.
        moves: How many begin near the best designs so far. By default 32, and more for each row of
            `Points` and each discrete number.
        tolerance: On a large model, the error allowed in values during the search, as a share of the cost.
            The costs that it compares are far closer, and the one that it returns is computed afresh.

    Example:
        >>> one_local_search = envpg.Exact(starts=1, moves=0)
    """

    starts: int | None = None
    moves: int | None = None
    tolerance: float = 1e-6

    def __post_init__(self) -> None:
        for name, least in (("starts", 1), ("moves", 0)):
            if getattr(self, name) is not None:
                check_whole(name, getattr(self, name), least)

    def rounds(self, problem: Problem, work: int) -> list[Round]:
        """The rounds of the search, given the `work` of one evaluation."""
        space = problem.space
        affordable = SEARCH_WORK // (work * (MIXTURE_WORK if problem.expected_constraints else 1))
        smooth, discrete = bool(space.smooth.any()), int((space.discrete & (space.extent > 0)).sum())
        effort = LAGRANGIAN_ROUNDS if problem.constraints else 1
        rungs = Rung(FIRST_RUNG * effort, MOVES_PER_ROUND // 3), Rung(SECOND_RUNG * effort, LEADERS)
        starts = min(max(affordable // SEARCHES_PER_START, FEWEST_STARTS), MOST_STARTS)

        per_round = NEIGHBOURS_PER_ROUND
        if self.moves is None:
            moves = min(MOVES + MOVES_PER_POINT * problem.movable_rows, affordable) * smooth
            tries = max(
                affordable * (1 if smooth else TYPICAL_EVALUATIONS), FEWEST_NEIGHBOURS * (discrete + 1)
            )
            count = combinations(space)
            neighbours = min(count - 1, tries, MOST_NEIGHBOURS * (discrete + 1))
            if count <= min(ENUMERATED, tries):
                neighbours, per_round = count - 1, MOVES_PER_ROUND
        else:
            moves, neighbours = self.moves * smooth, self.moves * bool(discrete)
        return [
            Round(rungs, starts=self.starts or (int(starts) if smooth or discrete else 1)),
            *(Round(rungs, neighbours=min(left, per_round)) for left in range(neighbours, 0, -per_round)),
            *(Round(rungs, moves=min(left, MOVES_PER_ROUND)) for left in range(moves, 0, -MOVES_PER_ROUND)),
            Round((Rung((FINAL_RUNG + FINAL_RUNG_PER_NUMBER * space.size) * effort, 1),)),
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
            self.thresholds = thresholds(problem, known.model)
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
        if self.thresholds and not held:
            raise InputError(
                f"The controller depends on {self.thresholds[0]!r} only in steps, which give no gradient: "
                "make it an Integer or a Choice, or return probabilities that vary smoothly with it"
            )
        state = self._descended(state, effort, self.space.smooth & (not held))
        cost, violation, gradient, running_cost = state.best
        multipliers = state.lagrangian.estimates(violation)
        return Candidate(
            state,
            np.asarray(state.descent.point),
            float(cost),
            float(np.linalg.norm(state.descent.gradient)),
            penalty=merit_penalty(multipliers, violation),
            feasible=state.best.feasible,
            gradient=gradient,
            multipliers=multipliers,
            unconverged=not state.descent.done,
            build_cost=float(cost) - float(running_cost),
        )

    def _descended(self, state: Search, effort: int, free: np.ndarray) -> Search:
        known = self._problem_for(state)
        with jax.enable_x64(True):
            while not state.descent.done:
                state = jax.tree.map(np.asarray, descend(known, state, np.array(effort), free)[0])
                if not state.needs_diagnosis:
                    break
                query = self._query(state, state.descent.trial)
                if (factorising := diagnose(known, query)) is None:
                    raise no_optimum_error(known, query)
                known = factorising
                state = state._replace(needs_diagnosis=np.array(False), factorised=np.array(True))
        return state

    def answer(self, candidate: Candidate) -> tuple[Table, Assessment]:
        """The best policy at a candidate's design and what it costs, both to the full tolerance."""
        state: Search = candidate.state
        again = self.move(state, candidate.unit)._replace(lagrangian=state.lagrangian)

        def ask(known: KnownProblem, _: Query) -> Assessment:
            return descend(known, again, np.array(1), self.space.smooth)[1]

        with jax.enable_x64(True):
            known = self._problem_for(state)._replace(tolerance=np.minimum(self.known.tolerance, TOLERANCE))
            found = checked_answer(ask, known, self._query(state, candidate.unit))
            if isinstance(known.model, ClosedLoop):
                return known.model.policy_table(self.space.decode(self.space.numbers(candidate.unit))), found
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
            except InputError, SolveError:  # The model is wrong there, which is an effect too.
                return np.full(2 + self.known.constraints.expected, np.nan)
            return np.array([running_cost, *violation[: self.known.constraints.expected], cost])

        def is_same(other: Floats) -> bool:
            there = costs(other)
            rounding = SMALLEST_GAIN * (abs(here[-1]) + abs(there[-1]))
            return bool(np.isfinite(rounding) and (abs(there - here)[:-1] <= rounding).all())

        here = costs(unit) if suspects else unit
        return [place for place in suspects if all(map(is_same, self.space.variants(unit, place)))]

    def _problem_for(self, state: Search) -> KnownProblem:
        return self.known.factorising() if state.factorised else self.known

    def _begin(self, unit: Floats, guess: Guess, factorised: Any) -> Search:
        lagrangian = Lagrangian.begin(self.known.constraints.size)
        return Search.begin(unit, self.first_step, lagrangian, guess, factorised)

    def _query(self, state: Search, unit: Any) -> Query:
        return Query(self.space.numbers(unit), multipliers=state.lagrangian.multipliers, guess=state.guess)
