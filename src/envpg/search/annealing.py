"""Schedules, and the design step for noisy or annealed gradients."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

_ADAM = optax.scale_by_adam(b1=0.7, b2=0.95, eps=1e-30)
# A gradient past this many times its usual size comes from a cliff, and says little of what lies beyond.
CLIP = 4.0
LONGEST_STEP = 0.1


class Knobs(NamedTuple):
    """What is annealed. None has units."""

    temperature: Any  # as a share of the mean cost of a step
    spread: Any  # the perturbation's standard deviation, as a share of each parameter's range
    design_rate: Any  # Adam's step, likewise
    network_rate: Any
    build_share: Any = 1.0  # how much of the build cost counts


class Annealing(NamedTuple):
    """Knobs that fall geometrically over a run, during whose first `warm_up` share the design is held.

    The build cost is phased in over the first `phase_in` share.
    """

    first: Knobs
    last: Knobs
    warm_up: Any = 0.0
    phase_in: Any = 0.0

    def at(self, progress: Any) -> Knobs:
        knobs = Knobs(*(a * (b / a) ** progress for a, b in zip(self.first, self.last, strict=True)))
        return knobs._replace(
            design_rate=knobs.design_rate * (progress >= self.warm_up),
            build_share=jnp.where(progress < self.phase_in, progress / jnp.maximum(self.phase_in, 1e-9), 1.0),
        )


# The paper gives no figures for its schedule. Algorithm 1 and its oracle share this one.
PAPER_ANNEALING = Annealing(Knobs(0.3, 0.05, 0.004, 5e-3), Knobs(0.005, 0.015, 2e-4, 5e-4), warm_up=0.1)


class Schedule(NamedTuple):
    """Some iterations that cover part of an annealing."""

    annealing: Annealing
    iterations: Any
    begin: Any = 0.0
    end: Any = 1.0

    def knobs(self, iteration: Array) -> Knobs:
        return self.annealing.at(self.begin + (self.end - self.begin) * iteration / self.iterations)

    @property
    def pace(self) -> Any:
        """The share of the annealing that one iteration covers."""
        return (self.end - self.begin) / self.iterations

    def split(self, parts: int = 200) -> list["Schedule"]:
        marks = sorted({self.iterations * part // parts for part in range(parts + 1)})
        shares = [self.begin + (self.end - self.begin) * mark / self.iterations for mark in marks]
        return [
            Schedule(self.annealing, marks[i + 1] - marks[i], shares[i], shares[i + 1])
            for i in range(len(marks) - 1)
        ]


class Walk(NamedTuple):
    """A design in the unit cube, under projected Adam."""

    unit: Array
    moments: Any
    gradient_norm: Array
    owed: Array  # the rates of iterations that had no gradient

    @staticmethod
    def begin(unit: Array) -> "Walk":
        zero = jnp.zeros((), unit.dtype)
        return Walk(unit, _ADAM.init(unit), zero, zero)

    def step(self, gradient: Array, rate: Array, extent: Array) -> "Walk":
        norm = jnp.linalg.norm(gradient)
        usual = jnp.sqrt(self.moments.nu.sum() / (1 - 0.95 ** jnp.maximum(self.moments.count, 1)))
        clipped = gradient * jnp.where((usual > 0) & (norm > CLIP * usual), CLIP * usual / norm, 1.0)
        direction, moments = _ADAM.update(clipped, self.moments)
        rate = jnp.minimum(rate + self.owed, jnp.maximum(rate, LONGEST_STEP))
        return Walk(
            jax.lax.clamp(0.0 * extent, self.unit - rate * direction, extent), moments, norm, 0 * norm
        )

    def waited(self, rate: Array) -> "Walk":
        """Without a gradient. The next step makes up for it, so that rare gradients still cross the box."""
        return self._replace(owed=self.owed + rate)
