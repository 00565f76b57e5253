"""What is minimised. Each objective says how it weights steps, and how its episodes end."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from envpg.errors import InputError
from envpg.limits import is_whole

# Below this weight, an evaluation discounts by ending episodes at random, which keeps the mean exact.
LOWEST_WEIGHT = 0.02
# It begins no episode without room for one this many times as long as any so far; and where nothing limits
# their length, not in the last of so many parts of its steps.
LENGTH_MARGIN, UNKNOWN_PARTS = 3, 10


class Objective:
    """An expected sum of discounted costs. Subclasses override whatever differs from that."""

    discount: float
    horizon: int | None
    may_terminate: ClassVar[bool] = True
    must_terminate: ClassVar[bool] = False
    start_weight: ClassVar[float] = 1.0  # how much the value of the first state counts

    @property
    def effective_horizon(self) -> float:
        """How many steps ahead matter."""
        return min(self.horizon or math.inf, 1 / (1 - self.discount) if self.discount < 1 else math.inf)

    @property
    def longest_episode(self) -> float:
        """The steps after which an episode is over, or what is left of it has almost no weight."""
        if self.discount == 1:
            return self.horizon or math.inf
        return min(self.horizon or math.inf, math.ceil(-math.log(LOWEST_WEIGHT) / (1 - self.discount)))

    @property
    def known_length(self) -> int:
        """The same, but 0 where the objective sets no limit."""
        return 0 if self.longest_episode == math.inf else int(self.longest_episode)

    # Training

    def restart_probability(self, temperature: Any, per_episode: bool) -> Any:
        """Of cutting an episode after a step. Steps then follow the discounted occupancy."""
        return 1 - self.discount

    def return_scale(self, restart_probability: Any) -> Any:
        """The factor from the summed costs of an episode that is cut like that to the objective."""
        return 1.0

    def return_share(self, length: Any, restart_probability: Any) -> Any:
        """What share of the objective the scaled return of an episode of this length is expected to be."""
        return 1.0

    def totals(self, length: Any, episode_costs: Any, step_costs: Any) -> tuple[Any, Any]:
        """How many steps the objective sums over, and its total of each cost, from their sampled means."""
        return length, episode_costs

    def gain(self, td_errors: Any) -> Any:
        """What to subtract from TD targets so that values stay bounded."""
        return 0.0

    # Evaluation, in which each environment may take `budget` steps

    def evaluation_shape(self, typical_length: float) -> tuple[float, int]:
        """The length of an episode to plan for, and the fewest environments."""
        return self.known_length or typical_length, 1

    def steps_needed(self, budget: Any, longest_seen: Any) -> Any:
        """How many steps must be left for an episode to begin.

        Dropping unfinished episodes instead would favour short ones.
        """
        least = (
            budget.clip(max=min(self.known_length, 2**31 - 1))
            if self.known_length
            else budget // UNKNOWN_PARTS
        )
        return least if self.horizon else (LENGTH_MARGIN * longest_seen).clip(min=least)

    def weights(self, times: Any, budget: Any) -> Any:
        return (self.discount ** (1.0 * times)).clip(min=LOWEST_WEIGHT)

    def survival(self, times: Any) -> Any:
        """The probability that an episode goes on after these steps."""
        if self.discount == 1:
            return 1.0
        return self.discount * self.weights(times, None) / self.weights(times + 1, None)

    def is_early(self, times: Any, budget: Any) -> Any:
        """The steps of an episode that no random ending can cut."""
        return self.weights(times, budget) > LOWEST_WEIGHT

    def drifts(self, totals: np.ndarray, early_totals: np.ndarray) -> bool:
        """Whether the episodes' costs show that they were too short for this objective."""
        return False


@dataclass(frozen=True)
class Discounted(Objective):
    """The expected sum of costs, with step t weighted by `discount ** t`.

    Args:
        discount: From 0 to below 1.

    Example:
        >>> envpg.Discounted(0.75).effective_horizon
        4.0
    """

    discount: float
    horizon = None

    def __post_init__(self) -> None:
        if not (isinstance(self.discount, Real) and 0 <= self.discount < 1):
            raise InputError(
                f"The discount must lie in [0, 1), got {self.discount!r}: for none, use UntilTerminal()"
            )
        object.__setattr__(self, "discount", float(self.discount))


@dataclass(frozen=True)
class UntilTerminal(Objective):
    """The expected sum of costs until a terminal state, over the policies that reach one.

    Example:
        >>> objective = envpg.UntilTerminal()
    """

    discount, horizon = 1.0, None
    must_terminate = True


@dataclass(frozen=True)
class FiniteHorizon(Objective):
    """The expected sum of costs over `horizon` steps, or until a terminal state. Its policy sees the time.

    Args:
        horizon: The number of steps.
        discount: From 0 to 1.

    Example:
        >>> objective = envpg.FiniteHorizon(200)
    """

    horizon: int
    discount: float = 1.0

    def __post_init__(self) -> None:
        if not is_whole(self.horizon, 1):
            raise InputError(f"The horizon must be a whole number of steps, at least 1, got {self.horizon!r}")
        if not (isinstance(self.discount, Real) and 0 <= self.discount <= 1):
            raise InputError(f"The discount must lie in [0, 1], got {self.discount!r}")
        object.__setattr__(self, "discount", float(self.discount))


@dataclass(frozen=True)
class AverageCost(Objective):
    """The long-run cost per step of a system that never ends. A build cost is then a cost per step too.

    Example:
        >>> objective = envpg.AverageCost()
    """

    discount, horizon = 1.0, None
    may_terminate = False
    start_weight = 0.0

    PAIR_LENGTH = 500  # the mean length of an episode that is perturbed as a whole
    # An evaluation is at least so many long runs, of about this length, whose first share is not counted.
    RUNS, RUN_LENGTH, BURN_IN = 8, 2_000, 0.15
    # Runs have not settled if their halves differ by this many standard errors, and this share of the cost.
    DRIFT_ERRORS, DRIFT_SHARE = 4.0, 0.01

    def restart_probability(self, temperature: Any, per_episode: bool) -> Any:
        """High while the temperature is, since an untrained policy may drift without bound."""
        return 1 / self.PAIR_LENGTH if per_episode else (temperature / 2) ** 2

    def return_scale(self, restart_probability: Any) -> Any:
        return restart_probability

    def return_share(self, length: Any, restart_probability: Any) -> Any:
        return length * restart_probability

    def totals(self, length: Any, episode_costs: Any, step_costs: Any) -> tuple[Any, Any]:
        return 1.0, step_costs

    def gain(self, td_errors: Any) -> Any:
        return td_errors.mean()

    def evaluation_shape(self, typical_length: float) -> tuple[float, int]:
        return self.RUN_LENGTH, self.RUNS

    def steps_needed(self, budget: Any, longest_seen: Any) -> Any:
        return budget

    def weights(self, times: Any, budget: Any) -> Any:
        skipped = int(self.BURN_IN * budget)
        return (times >= skipped) / (budget - skipped)

    def is_early(self, times: Any, budget: Any) -> Any:
        """The first half of the steps that count."""
        return times < (1 + self.BURN_IN) / 2 * budget

    def drifts(self, totals: np.ndarray, early_totals: np.ndarray) -> bool:
        changes = 2 * (totals - 2 * early_totals)  # from the mean of the first half to that of the second
        error = max(changes.std(ddof=1), totals.std(ddof=1)) / len(totals) ** 0.5
        return abs(changes.mean()) > max(self.DRIFT_ERRORS * error, self.DRIFT_SHARE * abs(totals.mean()))
