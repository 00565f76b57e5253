"""Simulators that run outside JAX and keep their own state."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np
from gymnasium.spaces import Space

from envpg.core.findings import Check
from envpg.core.layout import Layout
from envpg.core.objectives import Objective
from envpg.core.parameters import Real, describe
from envpg.errors import SolveError

# In a Dict observation, this entry says which actions are valid.
MASK = "action_mask"
# Some environments write "no bound" as the largest float.
UNBOUNDED = 1e30
NOT_FINITE = "gave NaN or infinity: guard it, or narrow the bounds"
ENDED = "terminated an episode, but under AverageCost nothing ends: use UntilTerminal, or let it go on"


class Task(NamedTuple):
    """What a pool must know of the problem."""

    layout: Layout
    objective: Objective
    auxiliary: tuple[str, ...] = ()  # the auxiliary costs to report


class Orders(NamedTuple):
    """What some of a pool's copies are to do. Every array has a row for each."""

    copies: np.ndarray
    numbers: np.ndarray  # of the designs
    values: np.ndarray  # seeds for a reset, actions for a step


class Pool(Protocol):
    """Independent copies of one simulator. Observations come as rows of numbers, leaf after leaf."""

    def reset(self, orders: Orders) -> np.ndarray:
        """The first observations."""

    def step(self, orders: Orders) -> np.ndarray:
        """For each copy: the cost, whether it terminated, the auxiliary costs and the next observation."""

    def close(self) -> None: ...


class ExternalSimulator(ABC):
    @property
    @abstractmethod
    def spaces(self) -> tuple[Space, Space]:
        """The observation space and the action space."""

    @abstractmethod
    def pool(self, copies: int, task: Task) -> Pool: ...

    @abstractmethod
    def inspected(
        self, parameters: Mapping[str, Real], objective: Objective
    ) -> tuple["ExternalSimulator", Check]:
        """A few short probes: this simulator set to run safely, and what they found."""


class SimulatorFault(Exception):
    """One copy failed. Its caller adds the number of the step."""

    def __init__(self, what: str, design: Mapping[str, Any]) -> None:
        super().__init__(what, design)
        self.what, self.design = what, design

    def at_step(self, step: int) -> SolveError:
        error = SolveError(f"By step {step:,}, at {describe(self.design)}, the simulator {self.what}")
        error.step = step
        return error
