"""A Gymnasium environment as a simulator."""

import multiprocessing
from collections.abc import Callable, Mapping
from contextlib import closing
from copy import copy

import gymnasium

from envpg.core.external import ExternalSimulator, Pool, Task, Traits
from envpg.core.findings import Check
from envpg.core.objectives import Objective
from envpg.core.parameters import Real
from envpg.errors import InputError
from envpg.gym.copy import Apply, Blueprint, Copy
from envpg.gym.pools import LocalPool, WorkerPool
from envpg.gym.probes import Inspection
from envpg.limits import is_whole


class GymSimulator(ExternalSimulator):
    """`make()` builds a new environment, and `apply(env, design)` gives it a design.

    Wrappers are kept, but a `TimeLimit` is lifted: the objective says how long an episode is.
    An environment with no decisions needs no `action_space`: its `step` gets None.

    Args:
        make: A function that returns a new `gymnasium.Env`.
        apply: It sets each value from the design alone, as a rule on `env.unwrapped`.
        workers: Step the copies in so many processes, which pays when a step takes 100 µs or more.
        rare_effects: Accept a design that changes nothing under the random actions of the checks.

    Example:
        >>> import gymnasium as gym
        >>> def apply(env, design):
        ...     env.unwrapped.l = design["length"]
        >>> dynamics = envpg.GymSimulator(lambda: gym.make("Pendulum-v1"), apply)
    """

    def __init__(
        self, make: Callable[[], gymnasium.Env], apply: Apply, *, workers: int = 0, rare_effects: bool = False
    ) -> None:
        if not (callable(make) and callable(apply)):
            raise InputError(
                'GymSimulator needs two functions, as in (lambda: gym.make("Pendulum-v1"), apply)'
            )
        if not is_whole(workers, 0):
            raise InputError(f"workers must be a whole number, 0 or more, got {workers!r}")
        self.blueprint, self.workers = Blueprint(make, apply), int(workers)
        self.rare_effects = rare_effects
        self._check: Check | None = None  # These are set only on the copy that `inspected` returns.
        self._traits: Traits | None = None

    @property
    def traits(self) -> Traits:
        if self._traits is not None:
            return self._traits
        with closing(Copy(self.blueprint).env) as env:
            return Traits(env.observation_space, getattr(env, "action_space", None))

    def pool(self, copies: int, task: Task) -> Pool:
        # A Dask worker is a daemon, which may start no process. The result is the same without any.
        if self.workers and not multiprocessing.current_process().daemon:
            return WorkerPool(self.blueprint, copies, task, self.workers)
        return LocalPool(self.blueprint, copies, task)

    def inspected(self, parameters: Mapping[str, Real], objective: Objective) -> tuple[GymSimulator, Check]:
        if self._check is not None:
            return self, self._check
        inspection = Inspection(self.blueprint, parameters, objective)
        check, safe = inspection.run(self.rare_effects), copy(self)
        safe.blueprint, safe._check, safe._traits = inspection.replay.blueprint, check, inspection.traits
        return safe, check
