"""Where each parameter lies in a flat vector of numbers. Workers import this, so it imports no JAX."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from envpg.core.parameters import Choice, Floats, Real


class Slot(NamedTuple):
    name: str
    shape: tuple[int, ...]
    begin: int
    end: int
    discrete: bool
    options: tuple

    @property
    def is_text(self) -> bool:
        return bool(self.options) and isinstance(self.options[0], str)

    def of(self, flat: Any) -> Any:
        """This parameter's part of a vector, or of each in a stack."""
        return flat[..., self.begin : self.end].reshape(flat.shape[:-1] + self.shape)


@dataclass(frozen=True)
class Layout:
    slots: tuple[Slot, ...]

    @staticmethod
    def of(parameters: Mapping[str, Real]) -> Layout:
        slots, begin = [], 0
        for name, kind in parameters.items():
            end = begin + math.prod(kind.shape)
            options = kind.options if isinstance(kind, Choice) else ()
            slots.append(Slot(name, kind.shape, begin, end, kind.discrete, options))
            begin = end
        return Layout(tuple(slots))

    @cached_property
    def discrete(self) -> np.ndarray:
        """For each number."""
        return np.array([slot.discrete for _, slot in self.labels()], bool)

    def design(self, numbers: Floats | list[float]) -> dict[str, Any]:
        """A design as users get it: floats, ints, options and new NumPy arrays."""
        design: dict[str, Any] = {}
        for slot in self.slots:
            kind: Any = int if slot.discrete else float
            if slot.shape:
                design[slot.name] = np.array(numbers[slot.begin : slot.end], kind).reshape(slot.shape)
            else:
                number = kind(numbers[slot.begin])
                design[slot.name] = slot.options[number] if slot.options else number
        return design

    def gradient(self, flat: Floats) -> dict[str, Any]:
        """A gradient as users get it. Discrete parameters have none."""
        return Layout(tuple(slot for slot in self.slots if not slot.discrete)).design(flat)

    def labels(self) -> Iterator[tuple[str, Slot]]:
        """A name for each number in the flat vector, such as "k[2]"."""
        for slot in self.slots:
            yield from ((label, slot) for label, _ in entries(slot.name, slot.shape))


def joined(arrays: Iterable[Any]) -> Floats:
    return np.concatenate([[], *map(np.ravel, arrays)])


def entries(name: str, shape: tuple[int, ...]) -> Iterator[tuple[str, tuple[int, ...]]]:
    """The label and the index of each number in a parameter."""
    return ((f"{name}{list(index) or ''}", index) for index in np.ndindex(shape))
