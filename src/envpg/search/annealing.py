"""Hyperparameters, and their schedules."""

from itertools import pairwise
from typing import Any, NamedTuple

import jax.numpy as jnp

# A run is split into so many parts, between which it reports its progress and can be stopped.
PARTS = 200


class Knobs(NamedTuple):
    """The hyperparameters that are annealed. None has units.

    Args:
        temperature: Of exploration. For Algorithm 1 it is a share of the mean cost of a step.
        spread: The perturbation's standard deviation, as a share of each parameter's range.
        design_rate: The learning rate of the design, as a share of each range. At 0 it is held.
        network_rate: The learning rate of the agent.
        build_share: How much of the build cost counts. `Annealing` sets it.

    Example:
        >>> first = envpg.Knobs(temperature=0.2, spread=0.05, design_rate=0.03, network_rate=0.01)
    """

    temperature: Any
    spread: Any
    design_rate: Any
    network_rate: Any
    build_share: Any = 1.0


def between(first: Knobs, last: Knobs, share: Any) -> Knobs:
    return Knobs(*(a ** (1 - share) * b**share for a, b in zip(first, last, strict=True)))


class Annealing(NamedTuple):
    """Hyperparameters that fall geometrically over a run.

    Args:
        first: Their values at the start.
        last: Those at the end.
        warm_up: The share of the run for which the design is held.
        phase_in: The share over which the build cost is phased in.

    Example:
        >>> first = envpg.Knobs(temperature=0.2, spread=0.05, design_rate=0.03, network_rate=0.01)
        >>> last = envpg.Knobs(temperature=0.01, spread=0.01, design_rate=0.001, network_rate=0.003)
        >>> method = envpg.Learn(annealing=envpg.Annealing(first, last, warm_up=0.1))
    """

    first: Knobs
    last: Knobs
    warm_up: Any = 0.0
    phase_in: Any = 0.0

    def at(self, progress: Any) -> Knobs:
        hyper = between(self.first, self.last, progress)
        return hyper._replace(
            design_rate=hyper.design_rate * (progress >= self.warm_up),
            build_share=jnp.where(progress < self.phase_in, progress / jnp.maximum(self.phase_in, 1e-9), 1.0),
        )


# The paper gives no figures for its schedule. Algorithm 1 and its oracle share this one.
PAPER_ANNEALING = Annealing(
    Knobs(temperature=0.3, spread=0.05, design_rate=0.004, network_rate=5e-3),
    Knobs(temperature=0.005, spread=0.015, design_rate=2e-4, network_rate=5e-4),
    warm_up=0.1,
)


class Schedule(NamedTuple):
    """Some iterations that cover an annealing from the share `begin` to the share `end`."""

    annealing: Annealing
    iterations: Any
    begin: Any = 0.0
    end: Any = 1.0

    def at(self, iteration: Any) -> Knobs:
        return self.annealing.at(self.begin + self.pace * iteration)

    @property
    def pace(self) -> Any:
        """The share of the annealing that one iteration covers."""
        return (self.end - self.begin) / self.iterations

    def part(self, first: int, last: int) -> Schedule:
        return Schedule(self.annealing, last - first, *(self.begin + self.pace * n for n in (first, last)))

    def split(self, parts: int = PARTS) -> list[Schedule]:
        marks = sorted({self.iterations * part // parts for part in range(parts + 1)})
        return [self.part(*pair) for pair in pairwise(marks)]
