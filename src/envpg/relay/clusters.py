"""Weighted k-means: the plan to beat, and the summary of many users on which the search runs."""

from typing import NamedTuple

import numpy as np
from scipy.cluster.vq import vq

RESTARTS, MOST_ROUNDS = 10, 100
SUMMARY_ROUNDS = 3


class Crowd(NamedTuple):
    points: np.ndarray  # [user, axis]
    shares: np.ndarray  # summing to 1

    def summary(self, size: int, rng: np.random.Generator) -> "Crowd":
        """At most `size` weighted points that stand for all of these."""
        if len(self.points) <= size:
            return self
        # A mixture of the two, so that neither the heavy places nor the lonely ones are passed over.
        drawn = self.points[rng.choice(len(self.points), 3 * size // 4, p=self.shares)]
        centres = np.vstack([drawn, self.outline(size - len(drawn))])
        return self._merged(self._moved(centres, SUMMARY_ROUNDS))

    def outline(self, size: int) -> np.ndarray:
        """At most `size` of the points, each the farthest from those before it."""
        if len(self.points) <= size:
            return self.points
        x, y = np.ascontiguousarray(self.points.T)
        chosen, gaps = [0], np.full(len(x), np.inf)
        while len(chosen) < size:
            np.minimum(gaps, (x - x[chosen[-1]]) ** 2 + (y - y[chosen[-1]]) ** 2, out=gaps)
            chosen.append(int(gaps.argmax()))
        return self.points[chosen]

    def k_means(self, count: int, summary: "Crowd", rng: np.random.Generator) -> np.ndarray:
        """The best of some starts on the summary, brought to rest on all the points."""
        tries = [summary._moved(summary._spread(count, rng), MOST_ROUNDS) for _ in range(RESTARTS)]
        best = min(tries, key=lambda centres: summary.shares @ _nearest(summary.points, centres)[1] ** 2)
        return self._moved(best, MOST_ROUNDS)

    def _spread(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Arthur and Vassilvitskii's k-means++."""
        centres, gaps = [], np.ones(len(self.points))
        for number in range(count):
            pull = self.shares * gaps
            centres.append(
                self.points[rng.choice(len(gaps), p=pull / pull.sum() if pull.any() else self.shares)]
            )
            gaps = np.minimum(gaps if number else np.inf, ((self.points - centres[-1]) ** 2).sum(axis=1))
        return np.array(centres)

    def _moved(self, centres: np.ndarray, rounds: int) -> np.ndarray:
        """Lloyd's algorithm."""
        for _ in range(rounds):
            shares, means = self._cells(centres)
            centres, before = np.where(shares[:, None] > 0, means, centres), centres
            if abs(centres - before).max() <= 1e-5 * np.ptp(centres):
                break
        return centres

    def _merged(self, centres: np.ndarray) -> "Crowd":
        shares, means = self._cells(centres)
        return Crowd(means, shares)

    def _cells(self, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The share and the mean of the points nearest to each centre."""
        cells, _ = _nearest(self.points, centres)
        shares, *sums = (
            np.bincount(cells, self.shares * factor, len(centres)) for factor in (1, *self.points.T)
        )
        return shares, np.where(shares > 0, sums / shares.clip(1e-300), centres.T).T


def _nearest(points: np.ndarray, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return vq(points, centres, check_finite=False)
