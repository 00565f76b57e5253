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
from gymnasium.utils import seeding

from envpg.core.external import NOT_FINITE, UNBOUNDED, BadStep
from envpg.core.objectives import Objective
from envpg.core.python_state import (
    GENERATORS,
    global_generator_states,
    global_generators_kept,
)
from envpg.errors import InputError, SolveError
from envpg.gym.copy import Blueprint, Copy, UnexpectedMask, array_spaces, layers, size_of
from envpg.gym.pools import fault_from

Design = dict[str, Any]
# What to apply before the step with this number, if anything.
Schedule = Callable[[int], Design | None]

SHORT, LONG = 20, 500  # steps in a replay
# An observed number is centred if it is this many times as large as its spread, or else constant and large.
OFFSET, LARGE_CONSTANT = 100, 1_000


class Replayer:
    def __init__(self, blueprint: Blueprint, objective: Objective, length: int) -> None:
        self.blueprint, self.objective, self.length = blueprint, objective, length
        self.steps = 0
        self.centres: Any = 0.0
        self.random = False  # whether any episode drew a random number
        self.uses_globals = False  # whether from the global generators of NumPy or Python
        self.totals = np.zeros(2)  # of the sizes of all costs and of all observations, before chaos sets in

    def episode(self, *before: Design, during: Schedule = lambda _: None, seed: int = 0) -> np.ndarray:
        """Apply designs, reset and play: cost, ending and observation, for the reset and each step.

        They are rounded as the learner will round them.
        """
        return self.rounded(self.exact_episode(*before, during=during, seed=seed))

    def rounded(self, rows: np.ndarray) -> np.ndarray:
        return np.column_stack([rows[:, :2], rows[:, 2:] - self.centres]).astype(np.float32)

    def find_centres(self, observed: np.ndarray, space: spaces.Space) -> None:
        """Float32 would lose the changes in a number such as a timestamp, unless it is centred first."""
        arrays = [array for _, array in array_spaces(space)]
        is_real = np.repeat([isinstance(array, spaces.Box) for array in arrays], list(map(size_of, arrays)))
        low, high = observed.min(axis=0), observed.max(axis=0)
        middle = (low + high) / 2
        is_offset = abs(middle) > np.where(low < high, OFFSET * (high - low), LARGE_CONSTANT)
        self.centres = np.where(is_real & is_offset, middle, 0.0)

    def exact_episode(self, *before: Design, during: Schedule = lambda _: None, seed: int = 0) -> np.ndarray:
        with self.opened(before[-1]) as one:
            for design in before[:-1]:
                one.apply(design)
            shared = global_generator_states()
            first = one.reset(before[-1], seed)
            rows = np.array([[0, 0, *first], *self.play(one, before[-1], during)], float)
            self.uses_globals |= shared != global_generator_states()
            self.random |= self.uses_globals or _has_drawn(one, seed)
        self.totals += abs(rows[:SHORT, 0]).sum(), abs(rows[:SHORT, 2:]).sum()
        return rows

    def beside_another(self, design: Design, other_design: Design) -> np.ndarray:
        """An episode, while a second copy begins one and takes a step before each of its steps."""
        with self.opened(other_design) as other:

            def meanwhile(time: int) -> None:
                with global_generators_kept():  # Sharing those does no harm.
                    other.reset(other_design, seed=1 + time)
                    self.play(other, other_design, length=1)

            with self.opened(design) as one:
                first = one.reset(design, 0)
                if self.blueprint.reapply:
                    one.apply(design)
                return self.rounded(np.array([[0, 0, *first], *self.play(one, design, meanwhile)], float))

    def starts(self, design: Design, count: int) -> np.ndarray:
        with self.opened(design) as one:
            return np.array([one.reset(design, seed) for seed in range(count)], float)

    def play(
        self, one: Copy, design: Design, during: Schedule = lambda _: None, length: int | None = None
    ) -> list[Sequence[float]]:
        actions, rows = copy.deepcopy(one.action_space), list[Sequence[float]]()
        actions.seed(0)
        for time in range(length or min(self.length, self.objective.horizon or self.length)):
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
            except InputError, SolveError, UnexpectedMask:
                raise
            except Exception as error:
                raise fault_from(error, design).at_step(self.steps) from error


def same(rows: np.ndarray, others: np.ndarray, tolerance: float = 1e-6) -> bool:
    return rows.shape == others.shape and np.allclose(rows, others, rtol=tolerance, atol=0)


def _has_drawn(one: Copy, seed: int) -> bool:
    """Any generator but an unused `np_random` counts, since it is not known how another was seeded."""
    unused = seeding.np_random(seed)[0].bit_generator.state
    return any(
        not isinstance(value, np.random.Generator) or repr(value.bit_generator.state) != repr(unused)
        for layer in layers(one.env)
        for value in vars(layer).values()
        if isinstance(value, GENERATORS)
    )


def _random_action(space: spaces.Space, mask: np.ndarray | None) -> Any:
    if isinstance(space, spaces.MultiDiscrete) and mask is not None:
        return space.sample(tuple(np.split(mask, np.cumsum(space.nvec)[:-1])))
    if isinstance(space, spaces.Box) and abs(np.array([space.low, space.high])).max() > UNBOUNDED:
        return space.np_random.normal(size=space.shape).clip(space.low, space.high)
    return space.sample(mask)
