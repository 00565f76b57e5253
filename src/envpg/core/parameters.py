"""The kinds of design parameter."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from numbers import Real as Number
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from envpg.errors import InputError
from envpg.limits import is_whole

Floats = NDArray[np.float64]

# A learner holds designs in float32, which must tell each whole number from the next.
LARGEST_INTEGER = 1_000_000


class Real:
    """A number, or an array of them, between bounds.

    Args:
        low: The lower bound, or an array of them.
        high: The upper bound, or an array of them. Equal bounds hold a number fixed.
        shape: The array's shape. By default that of the bounds.
        start: Where the first local search begins. By default midway between the bounds.

    Example:
        >>> envpg.Real(0, [1, 5])
        Real(low=[0.0, 0.0], high=[1.0, 5.0])
    """

    discrete = False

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

    @cached_property
    def scale(self) -> Floats:
        """The length that solvers count as 1."""
        return np.where(self.high > self.low, self.high - self.low, 1.0)

    def contains(self, value: Floats) -> bool:
        return bool(((self.low <= value) & (value <= self.high)).all())

    def numbers(self, name: str, value: Any) -> Floats:
        """A user's value as solvers hold it, if it is legal."""
        try:
            numbers = np.asarray(value, dtype=float)
        except TypeError, ValueError:
            raise InputError(f"{name!r} must be numbers, got {value!r}") from None
        if numbers.shape != self.shape:
            raise InputError(f"{name!r} must have shape {self.shape}, got {numbers.shape}")
        if not self.contains(numbers):
            raise InputError(f"{name}={numbers.tolist()} lies outside {self}")
        return numbers

    def sample(self, rng: np.random.Generator) -> Floats:
        return np.asarray(rng.uniform(self.low, self.high))

    def first(self, rng: np.random.Generator) -> Floats:
        """Where the first local search begins."""
        return (self.low + self.high) / 2 if self.start is None else self.start


class Points(Real):
    """Interchangeable positions in a box: an array [count, axis].

    All axes share one scale, so geometry is kept, and the search may relocate any row.

    Args:
        count: The number of positions.
        low: The box's lower corner.
        high: Its upper corner.
        start: Where the first local search begins, [count, axis]. By default at random.
        proposal: `proposal(rng)` returns one promising position. By default they are uniform in the box.

    Example:
        >>> envpg.Points(3, low=(0, 0), high=(10, 5)).shape
        (3, 2)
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
        super().__init__(low, high, (int(count), max(np.size(low), np.size(high))), start)
        self.count = int(count)
        self.proposal = proposal

    @cached_property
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


class Integer(Real):
    """A whole number, or an array of them. It is fixed within an episode.

    Args:
        low: The least value, or an array of them.
        high: The greatest value, which is included, or an array of them.
        shape: The array's shape. By default that of the bounds.
        start: Where the first local search begins. By default midway, rounded down.

    Example:
        >>> envpg.Integer(1, 8)
        Integer(low=1, high=8)
    """

    discrete = True

    def __init__(
        self,
        low: ArrayLike,
        high: ArrayLike,
        shape: int | tuple[int, ...] | None = None,
        start: ArrayLike | None = None,
    ) -> None:
        super().__init__(low, high, shape, start)
        bounds = np.array([self.low, self.high])
        if (bounds % 1).any() or (abs(bounds) > LARGEST_INTEGER).any():
            raise InputError(
                f"An Integer's bounds are whole numbers within ±{LARGEST_INTEGER:,}, got {low!r} and {high!r}"
            )

    def __repr__(self) -> str:
        return f"Integer(low={self.low.astype(int).tolist()}, high={self.high.astype(int).tolist()})"

    def contains(self, value: Floats) -> bool:
        return super().contains(value) and not (value % 1).any()

    def sample(self, rng: np.random.Generator) -> Floats:
        return np.asarray(rng.integers(self.low.astype(int), self.high.astype(int), endpoint=True), float)

    def first(self, rng: np.random.Generator) -> Floats:
        return np.floor(super().first(rng))


class Choice(Integer):
    """One of several unordered options. Solvers hold its position among them.

    Args:
        options: A list of numbers, or a list of text.
        start: The option at which the first local search begins. By default the first.

    Example:
        >>> envpg.Choice(["diesel", "battery"], start="battery")
        Choice(['diesel', 'battery'])
    """

    def __init__(self, options: Iterable[float] | Iterable[str], start: float | str | None = None) -> None:
        given = list(options) if isinstance(options, Iterable) and not isinstance(options, str | set) else []
        is_text = all(isinstance(option, str) for option in given)
        if not given or not (is_text or all(isinstance(x, Number) and np.isfinite(float(x)) for x in given)):
            raise InputError(f"A Choice needs a list of finite numbers, or a list of text, got {options!r}")
        self.options = tuple(np.array(given).tolist())
        if len(set(self.options)) < len(given):
            raise InputError(f"A Choice must not repeat an option, got {given}")
        super().__init__(0, len(given) - 1, start=0 if start is None else self.numbers("start", start))

    def __repr__(self) -> str:
        return f"Choice({list(self.options)})"

    def numbers(self, name: str, value: Any) -> Floats:
        if np.ndim(value) or value not in self.options:
            raise InputError(f"{name}={value!r} is not one of {list(self.options)}")
        return np.array(self.options.index(value), float)


def shown(number: float, digits: int = 6) -> str:
    """A number for display, with no exponent below 1e12."""
    return f"{number:,.0f}" if 10**digits <= abs(number) < 1e12 else f"{number:z,.{digits}g}"


def describe(design: Mapping[str, Any]) -> str:
    """A design in one line, for messages."""
    digits: Any = {"float_kind": "{:.6g}".format}
    texts = {
        name: np.array2string(np.asarray(x), formatter=digits, threshold=20) for name, x in design.items()
    }
    return ", ".join(f"{name}={' '.join(text.split())}" for name, text in texts.items())
