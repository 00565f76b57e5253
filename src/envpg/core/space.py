"""Named designs as flat vectors in the unit cube, where step sizes and noise levels have no units."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from envpg.core.parameters import Floats, Real

Design = Mapping[str, Any]


class DesignSpace(eqx.Module):
    shapes: tuple[tuple[str, tuple[int, ...]], ...] = eqx.field(static=True)
    low: Floats
    high: Floats
    scale: Floats
    extent: Any  # The far corner: 1, or less along the short axes of Points and for fixed values.

    def __init__(self, parameters: Mapping[str, Real]) -> None:
        self.shapes = tuple((name, parameter.shape) for name, parameter in parameters.items())
        self.low = _joined(parameter.low for parameter in parameters.values())
        self.high = _joined(parameter.high for parameter in parameters.values())
        self.scale = _joined(parameter.scale for parameter in parameters.values())
        self.extent = (self.high - self.low) / self.scale

    @property
    def size(self) -> int:
        return self.low.size

    def flatten(self, design: Design) -> Floats:
        return _joined(design[name] for name, _ in self.shapes)

    def unflatten(self, flat: Any) -> dict[str, Any]:
        return self.split(self.shapes, flat)

    @staticmethod
    def split(shapes: Iterable[tuple[str, tuple[int, ...]]], flat: Any) -> dict[str, Any]:
        design, begin = {}, 0
        for name, shape in shapes:
            end = begin + math.prod(shape)
            design[name], begin = flat[..., begin:end].reshape(flat.shape[:-1] + shape), end
        return design

    def to_unit(self, design: Design) -> Floats:
        return np.clip((self.flatten(design) - self.low) / self.scale, 0, self.extent)

    def from_unit(self, unit: Array | Floats) -> dict[str, Any]:
        """The design at a point of the cube, for NumPy or JAX arrays. Rounding never leaves the bounds."""
        return self.unflatten((self.low + unit * self.scale).clip(self.low, self.high))

    def labels(self) -> list[str]:
        """A name for each number in the flat vector, such as "k[2]"."""
        return [f"{name}{list(index) or ''}" for name, shape in self.shapes for index in np.ndindex(shape)]

    def on_bounds(self, unit: Floats, tolerance: float) -> dict[str, str]:
        """The free numbers that lie at a bound, each with "low" or "high"."""
        sides = np.where(unit <= tolerance, "low", np.where(unit >= self.extent - tolerance, "high", ""))
        return {
            label: str(side)
            for label, side, free in zip(self.labels(), sides, self.extent, strict=True)
            if side and free
        }

    def unit_gradient(self, gradient: Design) -> Array:
        """A gradient by parameter name, as a gradient in the cube."""
        return jnp.concatenate([jnp.ravel(gradient[name]) for name, _ in self.shapes]) * self.scale


def as_numpy(design: Design) -> dict[str, Any]:
    """A design or gradient as users get it: floats and NumPy arrays."""
    return {name: float(value) if np.ndim(value) == 0 else np.array(value) for name, value in design.items()}


def _joined(values: Iterable[Any]) -> Floats:
    return np.concatenate([np.ravel(value) for value in values], dtype=float)
