"""Weighted k-means: the baseline plan, and the summary (coreset) of many users on which the search runs."""

from typing import NamedTuple

import numpy as np
from scipy.cluster.vq import vq

RESTARTS, MAX_ITERATIONS = 10, 100
SUMMARY_ITERATIONS = 3


class Demand(NamedTuple):
    """Weighted points: where messages start, and how often."""

    points: np.ndarray  # [user, axis]
    shares: np.ndarray  # summing to 1

    def summary(self, size: int, rng: np.random.Generator) -> Demand:
        """At most `size` weighted points that stand for all of these."""
        if len(self.points) <= size:
            return self
        # Sampling by weight finds the dense regions, and farthest-point sampling finds the outliers.
        drawn = self.points[rng.choice(len(self.points), 3 * size // 4, p=self.shares)]
        centres = np.vstack([drawn, self.farthest_points(size - len(drawn))])
        shares, means = self._cells(self._lloyd(centres, SUMMARY_ITERATIONS))
        return Demand(means, shares)

    def farthest_points(self, size: int) -> np.ndarray:
        """At most `size` of the points, each the farthest from those before it."""
        if len(self.points) <= size:
            return self.points
        x, y = np.ascontiguousarray(self.points.T)
        chosen, gaps = [0], np.full(len(x), np.inf)
        while len(chosen) < size:
            np.minimum(gaps, (x - x[chosen[-1]]) ** 2 + (y - y[chosen[-1]]) ** 2, out=gaps)
            chosen.append(int(gaps.argmax()))
        return self.points[chosen]

    def k_means(self, count: int, summary: Demand, rng: np.random.Generator) -> np.ndarray:
        """The best of several restarts on the summary, refined to convergence on all the points."""
        tries = [summary._lloyd(summary._seed_centres(count, rng), MAX_ITERATIONS) for _ in range(RESTARTS)]
        best = min(tries, key=lambda centres: summary.shares @ _nearest(summary.points, centres)[1] ** 2)
        return self._lloyd(best, MAX_ITERATIONS)

    def _seed_centres(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Arthur and Vassilvitskii's k-means++ seeding."""
        centres, gaps = [], np.ones(len(self.points))
        for number in range(count):
            scores = self.shares * gaps
            probabilities = scores / scores.sum() if scores.any() else self.shares
            centres.append(self.points[rng.choice(len(gaps), p=probabilities)])
            gaps = np.minimum(gaps if number else np.inf, ((self.points - centres[-1]) ** 2).sum(axis=1))
        return np.array(centres)

    def _lloyd(self, centres: np.ndarray, iterations: int) -> np.ndarray:
        """Lloyd's algorithm."""
        for _ in range(iterations):
            shares, means = self._cells(centres)
            centres, before = np.where(shares[:, None] > 0, means, centres), centres
            if abs(centres - before).max() <= 1e-5 * np.ptp(centres):
                break
        return centres

    def _cells(self, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The share and the mean of the points nearest to each centre."""
        cells, _ = _nearest(self.points, centres)
        shares = np.bincount(cells, self.shares, len(centres))
        sums = np.array([np.bincount(cells, self.shares * axis, len(centres)) for axis in self.points.T])
        return shares, np.where(shares > 0, sums / shares.clip(1e-300), centres.T).T


def _nearest(points: np.ndarray, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return vq(points, centres, check_finite=False)
