"""Named designs as flat vectors in the unit cube, where step sizes and noise levels have no units.

A design has three forms: a `unit` point in the cube, its flat `numbers` in the user's units, and the
`design` by name that the user's code gets.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jaxtyping import Array

from envpg.core.layout import Layout, Slot, joined
from envpg.core.parameters import Floats, Real

Design = Mapping[str, Any]

# Off the middle of a range, about which an effect may be symmetric.
UNEVEN_SHARE = 0.382


class Chosen(eqx.Module):
    """A Choice of text inside compiled code. A `Snapshot` turns it into the text itself."""

    position: Any
    options: tuple[str, ...] = eqx.field(static=True)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)  # An Equinox module takes longer to bind a method than these take to run.
class DesignSpace:
    layout: Layout = field(metadata={"static": True})
    low: Floats
    high: Floats
    scale: Floats
    extent: Any  # The far corner: 1, or less along the short axes of Points and for fixed values.

    @staticmethod
    def of(parameters: Mapping[str, Real]) -> DesignSpace:
        kinds = parameters.values()
        low, high = joined(kind.low for kind in kinds), joined(kind.high for kind in kinds)
        scale = joined(kind.scale for kind in kinds)
        return DesignSpace(Layout.of(parameters), low, high, scale, (high - low) / scale)

    @property
    def size(self) -> int:
        return self.low.size

    @property
    def discrete(self) -> np.ndarray:
        return self.layout.discrete

    @property
    def smooth(self) -> Any:
        """Which numbers a gradient may move."""
        return (self.extent > 0) & ~self.discrete

    def flatten(self, numbers: Mapping[str, Any]) -> Floats:
        return joined(numbers[slot.name] for slot in self.layout.slots)

    def unflatten(self, flat: Any) -> dict[str, Any]:
        return {slot.name: slot.of(flat) for slot in self.layout.slots}

    def to_unit(self, numbers: Floats) -> Floats:
        return np.clip((numbers - self.low) / self.scale, 0, self.extent)

    def numbers(self, unit: Any) -> Any:
        """The legal numbers at a point of the cube, for NumPy or JAX arrays."""
        numbers = (self.low + unit * self.scale).clip(self.low, self.high)
        if not self.discrete.any():
            return numbers
        return library_of(numbers).where(self.discrete, numbers.round(), numbers)

    def decode(self, numbers: Any) -> Design:
        """The design that code in JAX gets. No gradient flows to a discrete parameter."""
        return {slot.name: _decoded(slot, slot.of(numbers)) for slot in self.layout.slots}

    def from_unit(self, unit: Array | Floats) -> Design:
        return self.decode(self.numbers(unit))

    def value_and_grad(self, function: Callable[[Design], Any], numbers: Any) -> tuple[Array, Array]:
        """Of a function of the design, such as the build cost."""
        return jax.value_and_grad(lambda numbers: 1.0 * function(self.decode(numbers)))(numbers)

    def design_at(self, unit: Array | Floats) -> dict[str, Any]:
        """The design as users get it."""
        return self.layout.design(self.numbers(np.asarray(unit, float)))

    def labels(self) -> list[str]:
        return [label for label, _ in self.layout.labels()]

    def variants(self, unit: Floats, place: int) -> list[Floats]:
        """Designs that differ from this one in a single number, to tell whether that has an effect."""
        slot = next(slot for slot in self.layout.slots if place < slot.end)
        shares = np.linspace(0, 1, len(slot.options)) if slot.options else (0, UNEVEN_SHARE, 1)
        here, others = self.numbers(unit)[place], {}
        for share in shares:
            other = np.where(np.arange(self.size) == place, share * self.extent, unit)
            others[self.numbers(other)[place]] = other
        return [other for number, other in others.items() if number != here]


def _decoded(slot: Slot, numbers: Any) -> Any:
    if not slot.discrete:
        return numbers
    whole = numbers.astype(np.int32 if slot.options else int)  # In a learner, int has 32 bits.
    if slot.is_text:
        return Chosen(whole, slot.options)
    return library_of(whole).asarray(np.array(slot.options))[whole] if slot.options else whole


def library_of(*arrays: Any) -> Any:
    """jax.numpy if any of these is JAX's, and else NumPy, which keeps float64."""
    return jnp if any(isinstance(array, jax.Array) for array in arrays) else np


def special_of(array: Any) -> Any:
    return jax.scipy.special if isinstance(array, jax.Array) else scipy.special
