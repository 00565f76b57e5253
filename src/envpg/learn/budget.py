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


class Search(NamedTuple):
    """A search by successive halving: an opening, as many rounds as fit, and a final between the leaders."""

    new: Round  # the new candidates of each round
    round_steps: int
    starts: int
    opening: Annealing
    moving: Annealing
    final: Schedule

    def rounds(self, steps: int, shape: BatchShape, least_evaluation: int) -> list[Round]:
        """Empty if the steps allow none."""

        def rung(schedule: Schedule, steps: float, candidates: int, evaluated: float, survivors: int) -> Rung:
            iterations = max(1, round((1 - evaluated) * steps / candidates / shape.steps))
            evaluation = max(int(evaluated * steps / candidates), least_evaluation)
            return Rung(Effort(schedule._replace(iterations=iterations), evaluation), survivors)

        half, long = self.round_steps / 2, OPENING_AND_FINAL * self.round_steps
        opening = one_start(max(int(long), shape.steps), shape, self.opening)
        if self.starts > 1:
            opening = [
                Round(
                    (rung(Schedule(self.opening, 1), long, self.starts, SCREENING / 2, LEADERS),), self.starts
                )
            ]
        rungs = (
            rung(
                Schedule(self.moving, 1, end=0.5),
                half,
                self.new.moves + self.new.neighbours,
                SCREENING,
                LEADERS,
            ),
            rung(Schedule(self.moving, 1, begin=0.5), half, 2 * LEADERS, RANKING, LEADERS),
        )
        each, final = self.new._replace(rungs=rungs), Round((rung(self.final, long, LEADERS, SCREENING, 1),))
        fixed = most_steps(opening, shape) + most_steps([final], shape, leaders=LEADERS)
        count = (steps - fixed) // most_steps([each], shape, leaders=LEADERS)
        return [*opening, *[each] * count, final] if count > 0 else []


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
    rounds = single_rounds([*map(Effort, early), Effort(last, evaluation)], starts)
    return [*rounds[:-1], rounds[-1]._replace(rungs=(Rung(Effort(last, evaluation), 1),))]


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
