"""Replaying one episode under different designs.

Copies of an environment are not to be trusted, so each replay builds a new one, and gives it the same
seed and the same actions.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

import numpy as np
from gymnasium import spaces

from envpg.core.external import NOT_FINITE, UNBOUNDED
from envpg.core.objectives import Objective
from envpg.errors import InputError, SolveError
from envpg.gym.copy import BadStep, Blueprint, Copy
from envpg.gym.pools import fault_from

Design = dict[str, Any]
# What to apply before the step with this number, if anything.
Schedule = Callable[[int], Design | None]


class Replayer:
    def __init__(self, blueprint: Blueprint, objective: Objective, length: int) -> None:
        self.blueprint, self.objective, self.length = blueprint, objective, length
        self.steps = 0

    def episode(self, *before: Design, during: Schedule = lambda _: None, seed: int = 0) -> np.ndarray:
        """Apply designs, reset and play: cost, ending and observation, for the reset and each step."""
        with self.opened(before[-1]) as one:
            for design in before[:-1]:
                one.apply(design)
            first = one.reset(before[-1], seed)
            return np.array([[0, 0, *first], *self.play(one, before[-1], during)], np.float32)

    def starts(self, design: Design, count: int) -> np.ndarray:
        with self.opened(design) as one:
            return np.array([one.reset(design, seed) for seed in range(count)])

    def play(self, one: Copy, design: Design, during: Schedule = lambda _: None) -> list[Sequence[float]]:
        actions, rows = copy.deepcopy(one.action_space), list[Sequence[float]]()
        actions.seed(0)
        for time in range(min(self.length, self.objective.horizon or self.length)):
            if (change := during(time)) is not None:
                one.apply(design := change)
            self.steps += 1
            rows.append(one.step(design, one.actions([_random_action(actions, one.mask)])[0]))
            if not np.isfinite(rows[-1]).all():
                raise BadStep(NOT_FINITE)
            if rows[-1][1]:
                break
        return rows

    @contextmanager
    def opened(self, design: Design) -> Iterator[Copy]:
        """A new copy, whose errors are laid to this design."""
        one = Copy(self.blueprint, self.objective.horizon, self.objective.discount)
        with closing(one.env):
            try:
                yield one
            except (InputError, SolveError):
                raise
            except Exception as error:
                raise fault_from(error, design).at_step(self.steps) from error


def same(rows: np.ndarray, others: np.ndarray, tolerance: float = 1e-6) -> bool:
    return rows.shape == others.shape and np.allclose(rows, others, rtol=tolerance, atol=0)


def _random_action(space: spaces.Space, mask: np.ndarray | None) -> Any:
    if isinstance(space, spaces.MultiDiscrete) and mask is not None:
        return space.sample(tuple(np.split(mask, np.cumsum(space.nvec)[:-1])))
    if isinstance(space, spaces.Box) and abs(np.array([space.low, space.high])).max() > UNBOUNDED:
        return space.np_random.normal(size=space.shape).clip(space.low, space.high)
    return space.sample(mask)
