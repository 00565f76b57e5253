"""How a budget of simulator steps is spent: on one start, or on rounds of successive halving."""

from typing import NamedTuple

from envpg.errors import InputError
from envpg.learn.agent import BatchShape
from envpg.search.annealing import Annealing, Knobs, Schedule
from envpg.search.halving import Round, Rung, most_runs, single_rounds

LEADERS = 2  # go on from each rung
# Both rungs of a round get equal steps. The opening and the final each get so many rounds' worth.
OPENING_AND_FINAL = 1.5
# The share of a candidate's steps that goes to its evaluation. The rung that picks leaders must rank closely.
SCREENING, RANKING = 0.3, 0.58
# A round of moves has so many candidates and batches. Most are relocations, since samples cannot resolve what
# small moves gain.
STARTS, MOVES, NEIGHBOURS_AMONG_MOVES, RELOCATION_PROBABILITY, ROUND_BATCHES = 4, 10, 3, 0.85, 580
# Batches are those of one of so many whole runs, until there are enough rounds.
RUNS_PER_SEARCH, ENOUGH_ROUNDS = (8, 32, 128, 512), 8
# Without points to move, there are so many rounds of so many neighbours. The final begins partly annealed.
NEIGHBOUR_ROUNDS, NEIGHBOURS, NEIGHBOURS_FINAL = 6, 4, 0.6
MOVE_EPISODES, NEIGHBOUR_EPISODES = 20, 8  # the fewest in a candidate's evaluation
# From several starts: the share for evaluation, the most parts, and the fewest episodes in a part.
STARTS_EVALUATION, MOST_PARTS, EPISODES_PER_PART, FEWEST_ITERATIONS = 0.05, 20, 5, 10
# Under a bound on an expected cost, a run ends in so many evaluations of what would be returned. Each takes
# a share of the steps, and follows some training at a tenth of the rate, as far as the multipliers move.
VERIFICATIONS, VERIFYING_SHARE, RETRAINING_SHARE, RETRAINING_RATE, RETRAINING_SPAN = 8, 0.02, 0.015, 0.1, 0.02

# Every rung that ends in a ranking cools to the same point, so that leaders and new candidates compare
# fairly.
_COOL = Knobs(temperature=0.007, spread=0.006, design_rate=0.001, network_rate=7e-4)
OPENING = Annealing(
    Knobs(temperature=0.2, spread=0.03, design_rate=0.03, network_rate=1e-2), _COOL, warm_up=0.2
)
MOVING = Annealing(
    Knobs(temperature=0.035, spread=0.015, design_rate=0.02, network_rate=5e-3), _COOL, warm_up=0.1
)
POLISHING = Annealing(_COOL, Knobs(temperature=0.003, spread=0.003, design_rate=1e-4, network_rate=3e-4))
# A discrete neighbour may need another policy than its parent's, so it stays warmer.
NEIGHBOURING = Annealing(
    Knobs(temperature=0.06, spread=0.03, design_rate=0.015, network_rate=6e-3),
    Knobs(temperature=0.015, spread=0.015, design_rate=0.003, network_rate=3e-3),
    warm_up=0.1,
)


class Effort(NamedTuple):
    schedule: Schedule
    evaluation_steps: int = 0  # for the policy that would be returned, afterwards
    verifies: bool = False  # whether those are enough to show that it meets the bounds on expected costs
    alone: bool = False  # whether no other candidate runs between this effort and the next


def move_search(steps: int, shape: BatchShape, episode: int, is_discrete: bool) -> list[Round]:
    """Several starts, and then rounds of moves from the leaders."""
    neighbours, round_steps = NEIGHBOURS_AMONG_MOVES * is_discrete, ROUND_BATCHES * shape.steps
    halving = _Halving(shape, round_steps, MOVE_EPISODES * episode)
    opening = halving.rung(Schedule(OPENING, 1), OPENING_AND_FINAL, STARTS, SCREENING / 2, LEADERS)
    new = Round((), 0, MOVES - neighbours, neighbours, RELOCATION_PROBABILITY)
    return halving.rounds(steps, [Round((opening,), STARTS)], new, MOVING, Schedule(POLISHING, 1))


def neighbour_search(
    steps: int, shape: BatchShape, episode: int, first: Annealing, last: Annealing
) -> list[Round]:
    """One start, and then rounds of the best design's discrete neighbours."""
    # Half a round's worth is spare, so that the rounding of batches costs no round.
    round_steps = steps / (NEIGHBOUR_ROUNDS + 2 * OPENING_AND_FINAL + 0.5)
    opening = one_start(max(int(OPENING_AND_FINAL * round_steps), shape.steps), shape, first)
    halving, final = (
        _Halving(shape, round_steps, NEIGHBOUR_EPISODES * episode),
        Schedule(last, 1, NEIGHBOURS_FINAL),
    )
    return halving.rounds(steps, opening, Round((), neighbours=NEIGHBOURS), NEIGHBOURING, final)


class _Halving(NamedTuple):
    shape: BatchShape
    round_steps: float
    least_evaluation: int

    def rung(
        self, schedule: Schedule, worth: float, candidates: int, evaluated: float, survivors: int
    ) -> Rung:
        """The candidates share so many rounds' `worth` of steps."""
        each = worth * self.round_steps / candidates
        schedule = schedule._replace(iterations=max(1, round((1 - evaluated) * each / self.shape.steps)))
        return Rung(Effort(schedule, max(int(evaluated * each), self.least_evaluation)), survivors)

    def rounds(
        self, steps: int, opening: list[Round], new: Round, annealing: Annealing, final: Schedule
    ) -> list[Round]:
        """An opening, as many rounds of `new` candidates as fit, and a final. Empty if none fits."""
        screening = self.rung(
            Schedule(annealing, 1, end=0.5), 0.5, new.moves + new.neighbours, SCREENING, LEADERS
        )
        ranking = self.rung(Schedule(annealing, 1, begin=0.5), 0.5, 2 * LEADERS, RANKING, LEADERS)
        each = new._replace(rungs=(screening, ranking))
        last = Round((self.rung(final, OPENING_AND_FINAL, LEADERS, SCREENING, 1),))
        left = steps - most_steps(opening, self.shape) - most_steps([last], self.shape, LEADERS)
        count = left // most_steps([each], self.shape, LEADERS)
        return [*opening, *[each] * count, last] if count > 0 else []


def one_start(steps: int, shape: BatchShape, annealing: Annealing) -> list[Round]:
    return single_rounds(
        Effort(part, alone=True) for part in Schedule(annealing, steps // shape.steps).split()
    )


def several_starts(
    steps: int, shape: BatchShape, annealing: Annealing, starts: int, episode: int, least_evaluation: int
) -> list[Round]:
    """Whole runs of `steps` each, and a final between them.

    Candidates that take turns on one set of environments begin new episodes in each part, so parts are few.
    """
    evaluation = max(int(STARTS_EVALUATION * steps), least_evaluation)
    iterations = (steps - evaluation) // shape.steps
    if iterations < FEWEST_ITERATIONS:
        raise InputError(f"steps are too few to share between {starts} starts")
    parts = min(MOST_PARTS, max(1, iterations * shape.length // (EPISODES_PER_PART * episode)))
    *early, last = Schedule(annealing, iterations).split(parts)
    *rounds, final = single_rounds([*map(Effort, early), Effort(last, evaluation)], starts)
    return [*rounds, final._replace(rungs=(final.rungs[0]._replace(survivors=1),))]


def verifications(steps: int, shape: BatchShape, annealing: Annealing, least_evaluation: int) -> list[Round]:
    """The end of a run under bounds on expected costs.

    Training sees a perturbed design and an exploring policy. Each round measures what would be returned,
    and moves the target of the next by the difference.
    """
    evaluation = max(int(VERIFYING_SHARE * steps), least_evaluation)
    calm = annealing.last._replace(network_rate=RETRAINING_RATE * annealing.last.network_rate)
    retraining = Schedule(
        Annealing(calm, calm), max(1, int(RETRAINING_SHARE * steps) // shape.steps), end=RETRAINING_SPAN
    )
    schedules = [retraining._replace(iterations=1, end=0.0), *[retraining] * (VERIFICATIONS - 1)]
    return [Round((Rung(Effort(each, evaluation, verifies=True, alone=True), 1),)) for each in schedules]


def most_steps(rounds: list[Round], shape: BatchShape, leaders: int = 0) -> int:
    runs = most_runs(rounds, leaders)
    return sum(
        count * (effort.schedule.iterations * shape.steps + effort.evaluation_steps) for count, effort in runs
    )
