"""The kinds of design parameter."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from envpg.errors import InputError
from envpg.limits import is_whole

Floats = NDArray[np.float64]


class Real:
    """A number, or an array of `shape`, between `low` and `high`. Equal bounds hold it fixed.

    The first local search begins at `start`, or else midway between the bounds.
    """

    def __init__(
        self,
        low: ArrayLike,
        high: ArrayLike,
        shape: int | tuple[int, ...] | None = None,
        start: ArrayLike | None = None,
    ) -> None:
        try:
            self.shape = np.broadcast_shapes(*([np.shape(low), np.shape(high)] if shape is None else [shape]))
            self.low, self.high = self._filled(low), self._filled(high)
            self.start = None if start is None else self._filled(start)
        except (TypeError, ValueError) as error:
            raise InputError(f"Bounds and start must be numbers that fit one shape: {error}") from error
        if not (np.isfinite([self.low, self.high]).all() and (self.low <= self.high).all()):
            raise InputError(f"Bounds must be finite with low <= high, got low={low!r} and high={high!r}")
        if self.start is not None and not self.contains(self.start):
            raise InputError(f"start={start!r} must lie between low={low!r} and high={high!r}")

    def __repr__(self) -> str:
        return f"{type(self).__name__}(low={self.low.tolist()}, high={self.high.tolist()})"

    def _filled(self, value: ArrayLike) -> Floats:
        return np.broadcast_to(np.array(value, dtype=float), self.shape)

    @property
    def scale(self) -> Floats:
        """The length that solvers count as 1."""
        return np.where(self.high > self.low, self.high - self.low, 1.0)

    def contains(self, value: Floats) -> bool:
        return bool(((self.low <= value) & (value <= self.high)).all())

    def sample(self, rng: np.random.Generator) -> Floats:
        return np.asarray(rng.uniform(self.low, self.high))

    def first(self, rng: np.random.Generator) -> Floats:
        """Where the first local search begins."""
        return (self.low + self.high) / 2 if self.start is None else self.start


class Points(Real):
    """`count` interchangeable positions in the box with corners `low` and `high`: an array [count, axis].

    All axes share one scale, so geometry is kept, and the search may relocate any row.
    `proposal(rng)` returns one promising position; without it, new places are uniform in the box.
    """

    def __init__(
        self,
        count: int,
        low: ArrayLike,
        high: ArrayLike,
        start: ArrayLike | None = None,
        proposal: Callable[[np.random.Generator], ArrayLike] | None = None,
    ) -> None:
        if not is_whole(count, 1):
            raise InputError(f"Points needs a whole count of at least 1, got {count!r}")
        if max(np.ndim(low), np.ndim(high)) > 1:
            raise InputError("The low and high of Points are corners, such as (0, 0) and (10, 5)")
        super().__init__(low, high, (int(count), max(np.size(low), np.size(high))), start)  # type: ignore[arg-type]
        self.count = int(count)
        self.proposal = proposal

    @property
    def scale(self) -> Floats:
        return self._filled((self.high - self.low).max() or 1.0)

    def new_place(self, rng: np.random.Generator) -> Floats:
        if self.proposal is None:
            return rng.uniform(self.low[0], self.high[0])
        place = np.asarray(self.proposal(rng), dtype=float)
        if place.size != self.shape[1] or not np.isfinite(place).all():
            raise InputError(f"A proposal must return one position of {self.shape[1]} numbers, got {place}")
        return np.clip(place.ravel(), self.low[0], self.high[0])

    def sample(self, rng: np.random.Generator) -> Floats:
        return np.array([self.new_place(rng) for _ in range(self.count)])

    def first(self, rng: np.random.Generator) -> Floats:
        # Midway would stack every point on one spot.
        return self.sample(rng) if self.start is None else self.start


def describe(design: Mapping[str, Any]) -> str:
    """A design in one line, for messages."""
    shown = {
        name: np.array2string(np.asarray(value), precision=6, threshold=20) for name, value in design.items()
    }
    return ", ".join(f"{name}={' '.join(text.split())}" for name, text in shown.items())
