"""Simulators that run outside JAX and keep their own state."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from gymnasium import spaces

from envpg.core.findings import Check
from envpg.core.layout import Layout
from envpg.core.objectives import Objective
from envpg.core.parameters import Real, describe
from envpg.errors import InputError, SolveError

# In a Dict observation or an `info`, these entries say which actions are valid.
MASK_NAMES = MASK, _ = "action_mask", "action_masks"
# A mask that comes beside the observation is joined to it, as {MASK: ..., OBSERVATION: ...}.
OBSERVATION = "observation"
# Some environments write "no bound" as the largest float.
UNBOUNDED = 1e30
NOT_FINITE = "gave NaN or infinity: guard it, or narrow the bounds"
ILLEGAL_ACTION = (
    "chose an action that is masked, not a number, a fraction of a choice, or outside the action_space"
)
ENDED = "terminated an episode, but under AverageCost nothing ends: use UntilTerminal, or let it go on"


class Traits(NamedTuple):
    """A simulator's spaces and, once it has been inspected, what the probes found out about it."""

    observation: spaces.Space  # as a pool gives it
    action: spaces.Space | None  # None if there are no decisions
    separate_mask: bool = False  # whether a mask has been joined to the simulator's own observation
    centres: np.ndarray | None = None  # to subtract from a row of observed numbers before it is rounded
    random: bool = True  # whether it draws random numbers
    replayable: bool = True  # whether a copy's episodes owe nothing to what the other copies draw
    signature: str = ""  # a summary of the probes' episodes


class Task(NamedTuple):
    """What a pool must know of the problem."""

    layout: Layout
    objective: Objective
    auxiliary: tuple[str, ...] = ()  # the auxiliary costs to report


class Requests(NamedTuple):
    """What some of a pool's copies are to do. Every array has a row for each."""

    copies: np.ndarray
    numbers: np.ndarray  # of the designs
    values: np.ndarray  # seeds for a reset, actions for a step


class Pool(Protocol):
    """Independent copies of one simulator. Observations come as rows of numbers, leaf after leaf."""

    def reset(self, requests: Requests) -> np.ndarray:
        """The first observations."""

    def step(self, requests: Requests) -> np.ndarray:
        """For each copy: the cost, whether it terminated, the auxiliary costs and the next observation."""

    def close(self) -> None: ...


class ExternalSimulator(ABC):
    @property
    @abstractmethod
    def traits(self) -> Traits: ...

    @abstractmethod
    def pool(self, copies: int, task: Task) -> Pool: ...

    @abstractmethod
    def inspected(
        self, parameters: Mapping[str, Real], objective: Objective
    ) -> tuple[ExternalSimulator, Check]:
        """A few short probes: this simulator set to run safely, and what they found."""


class BadStep(Exception):
    """The simulator answered, but wrongly. The message completes "the simulator ..."."""


class SimulatorFault(Exception):
    """One copy failed. Its caller adds the number of the step."""

    def __init__(self, what: str, design: Mapping[str, Any]) -> None:
        super().__init__(what, design)
        self.what, self.design = what, design

    def at_step(self, step: int) -> SolveError:
        error = SolveError(f"By step {step:,}, at {describe(self.design)}, the simulator {self.what}")
        error.step = step
        return error


def check_action_space(space: Any) -> None:
    is_box = isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating)
    if not (is_box or isinstance(space, spaces.Discrete | spaces.MultiDiscrete)):
        raise InputError(f"action_space must be Discrete, MultiDiscrete or a Box of floats, got {space!r}")


def mask_parts(paths: Sequence[str], sizes: Sequence[int], actions: int) -> list[bool]:
    """Which arrays of an observation make up its mask, given their paths, such as "agent/action_mask"."""
    tianshou = "mask" in paths and any(path.split("/")[0] == "obs" for path in paths)
    marks = [
        bool(actions) and (not set(MASK_NAMES).isdisjoint(path.split("/")) or (tianshou and path == "mask"))
        for path in paths
    ]
    if any(marks) and (size := sum(np.compress(marks, sizes))) != actions:
        raise InputError(f"The observation's action mask must have {actions} entries, but has {size}")
    return marks


def flat_mask(mask: Any) -> np.ndarray:
    """For MultiDiscrete, Gymnasium takes a tuple with an array for each part."""
    is_nested = isinstance(mask, tuple | list) and any(np.iterable(part) for part in mask[:1])
    return np.concatenate(list(map(flat_mask, mask))) if is_nested else np.ravel(mask)
