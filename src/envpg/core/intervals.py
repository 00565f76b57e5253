"""95% intervals for the mean of sampled episodes, and the signs that one cannot be trusted."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from envpg.core.parameters import Floats

# Step costs are counted by the exponent of their float32. This is the middle of each count's range.
SIZES = np.append(0.0, 1.5 * 2.0 ** np.arange(-126, 129))
# The skewness of the mean is 1 / sqrt(k) if k episodes carry it, so this is about 25 of them.
MOST_SKEWNESS = 0.2
# Few episodes look skewed by chance, so it must also pass this many standard errors of normal ones'.
SIGNIFICANT = 2.5
# Fewer steps than this are too few to say how often their kind occurs. They matter if each holds this share
# of the episodes' variance.
FEW_STEPS, VARIANCE_SHARE = 25, 0.012
# Chance may have kept a kind of step out of the episodes if fewer than this many were to be expected.
MISSABLE = 5
# Exploration also gives larger steps than the policy does, but not this many times its 99th percentile.
OUTLYING = 16

ROUNDING = 1e-12  # Totals that differ by less than this share are equal sums in another order.

CARRIED_BY_FEW = "a few of its {:,} episodes carry the mean"
NONE_VARIED = "the simulator's random numbers changed none of {:,} episodes, so a rare event may be unseen"
DRIFT = "the cost per step was still changing at the end of its {:,} runs"
MISSED = "training met rare, large values that its {:,} episodes did not"


class Interval(tuple[Any, Any]):
    """The pair (low, high). Where it is not `trusted`, `warning` says why."""

    warning: str | None

    def __new__(cls, ends: tuple[Any, Any], warning: str | None = None) -> Interval:
        interval = super().__new__(cls, ends)
        interval.warning = warning
        return interval

    @property
    def trusted(self) -> bool:
        return self.warning is None

    def __repr__(self) -> str:
        return super().__repr__() + f" (cannot be trusted: {self.warning})" * (not self.trusted)


class Scatter(NamedTuple):
    """Of one kind of cost, over some episodes."""

    episodes: int
    standard_error: float
    skewness: float  # of the mean
    varied: bool  # whether any two episodes differed, other than in where the discount ended them
    step_counts: Floats  # by SIZES
    drifts: bool  # whether long runs were still changing, under AverageCost
    step_weight: float  # the most that a step counts for in its episode's cost
    episode_weight: float  # what all steps of an episode count for

    @staticmethod
    def of(totals: Floats, early: Floats, drifts: bool, step_counts: Floats, *weights: float) -> Scatter:
        """From each episode's total, and its total before any random ending could cut it."""
        count, deviations = len(totals), totals - totals.mean()
        norm = float(np.linalg.norm(deviations))
        skewness = float(((deviations / (norm or 1)) ** 2 @ deviations) / (norm or 1))
        varied = bool(np.ptp(early) > ROUNDING * abs(early).max())
        error = (
            norm / (max(count - 1, 1) * count) ** 0.5
            if np.ptp(totals) > ROUNDING * abs(totals).max()
            else 0.0
        )
        return Scatter(count, error, skewness * (error > 0), varied, step_counts, drifts, *weights)

    def margins(self) -> tuple[float, float]:
        """Below and above the mean: Student's, or on the side of the skew Hall's (1992), which is wider."""
        if self.episodes < 2:
            return np.inf, np.inf
        usual, skew = t_quantile(self.episodes), self.skewness
        skewed = [usual, usual]
        if abs(skew) > 1e-6:
            skewed = [abs(3 / skew * (np.cbrt(1 + skew * (end - skew / 6)) - 1)) for end in (usual, -usual)]
        below, above = np.maximum(skewed, usual) * self.standard_error
        return float(below), float(above)

    def warning(self, random: bool, training_counts: Floats | None) -> str | None:
        """Why the interval cannot be trusted. `training_counts` are of the steps that training met."""
        if self.drifts:
            return DRIFT.format(self.episodes)
        if not (random or self.varied):
            return None
        if not self.varied:
            return NONE_VARIED.format(self.episodes)
        if self._is_skewed() or self._few_steps_carry_it():
            return CARRIED_BY_FEW.format(self.episodes)
        if training_counts is not None and self._missed(training_counts) > self.standard_error / 2:
            return MISSED.format(self.episodes)
        return None

    def _is_skewed(self) -> bool:
        n = self.episodes
        by_chance = np.sqrt(6 * max(n - 2, 1) / (n * (n + 1) * (n + 3)))
        return abs(self.skewness) > max(MOST_SKEWNESS, SIGNIFICANT * by_chance)

    def _few_steps_carry_it(self) -> bool:
        """A few long episodes cannot show their own skew, but their steps can."""
        counts, few = self.step_counts, min(self.episodes, FEW_STEPS)  # Else each episode may have one.
        is_rare = _at_least(counts) < few
        squares = self.standard_error**2 * self.episodes * (self.episodes - 1)
        # One that is just above a common size, as a cost near a power of two is, does not stand out.
        stands_out = is_rare[max(np.flatnonzero(counts)[-1] - 1, 0)]
        held = (counts * is_rare) @ (self.step_weight * SIZES) ** 2
        return stands_out and held > few * VARIANCE_SHARE * squares

    def _missed(self, training_counts: Floats) -> float:
        """What rare steps that were larger than any in these episodes would add to the mean."""
        rates = training_counts / max(training_counts.sum(), 1)
        usual = SIZES[_at_least(rates) > 0.01].max(initial=0)
        is_unseen = _at_least(self.step_counts) == 0
        is_missable = _at_least(rates) * self.step_counts.sum() < MISSABLE
        return self.episode_weight * rates @ (SIZES * (is_unseen & is_missable & (OUTLYING * usual <= SIZES)))


def t_quantile(samples: int) -> float:
    """How many standard errors a 95% interval reaches on each side."""
    return float(stdtrit(samples - 1, 0.975)) if samples > 1 else np.inf


def _at_least(counts: Floats) -> Floats:
    return counts[::-1].cumsum()[::-1]
