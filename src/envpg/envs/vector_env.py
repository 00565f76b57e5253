"""What every vector environment offers."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Protocol, Self

import jax

from envpg.core.simulator import Step


class VectorEnv(Protocol):
    """Many copies of a simulator, each under a design of its own. Arrays have a first axis of environments.

    `units` are designs in the unit cube. `seeds` are pairs of 32-bit words, and equal ones give equal random
    numbers. Loops go through the last four methods, which compile them or run them in Python.
    """

    @property
    def copyable(self) -> bool:
        """Whether a state is a value, which can be saved and stepped twice."""

    @property
    def random(self) -> bool:
        """Whether it draws random numbers."""

    @property
    def start_varies(self) -> bool:
        """Whether a parameter that is perturbed can be shown to affect the first state."""

    @property
    def has_actions(self) -> bool: ...

    def opened(self, num_envs: int, steps_so_far: int) -> AbstractContextManager[Self]:
        """This environment, ready to step. Its errors count steps from `steps_so_far`."""

    def blank_states(self, num_envs: int) -> Any: ...

    def reset(self, where: Any, states: Any, units: Any, seeds: Any) -> Any: ...

    def step(self, where: Any, states: Any, actions: Any, units: Any, seeds: Any) -> Step:
        """`where` is None for all. Its `auxiliary_costs` are those that are bounded: [environment, cost]."""

    def observe(self, states: Any, units: Any) -> Any: ...

    def steps_taken(self, active: Any) -> int:
        """How many steps it took to advance the environments that were active: [time, environment]."""

    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call a function that steps this environment."""

    def scan(
        self, step: Callable[..., Any], carry: Any, inputs: Any, until: Callable[..., Any] | None
    ) -> Any:
        """As `jax.lax.scan`, but it stops once `until(carry)`. Later outputs are zeros, or left out."""

    def while_loop(self, condition: Callable[..., Any], body: Callable[..., Any], carry: Any) -> Any: ...

    def partial(self, function: Callable[..., Any], *fixed: Any) -> Callable[..., Any]:
        """A function in JAX with its first arguments fixed, to be called at every step."""


def host_only(cls: type) -> Any:
    """Instances hold live Python objects, so they arrive in compiled code as None."""
    jax.tree_util.register_pytree_node(cls, lambda _: ((), None), lambda *_: None)
    return cls
