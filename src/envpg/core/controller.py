"""A user's own control rule, under which a plant is sized."""

import copy
import inspect
import pickle
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any

from envpg.core.parameters import Real
from envpg.core.policy import with_time
from envpg.core.python_state import copier, plain_values, variables
from envpg.core.space import Design
from envpg.errors import InputError


@dataclass(frozen=True, eq=False)
class Controller:
    """A rule, a PID or an MPC that acts in place of a learned policy.

    Args:
        rule: `rule(observation, design)` returns the action. It is any Python for a `GymSimulator`, and
            JAX for a `Simulator` or a model. It gets the step's number if it has an argument `time`,
            and a mask that comes beside the observation if it has one named `mask`.
        parameters: The rule's own parameters by name, of any kind. They are optimised with the design.
        memory: What the rule remembers when an episode begins, such as a PID's integral. With it,
            `rule(observation, design, memory)` returns the action and the next memory.

    Example:
        >>> def pi(error, design, integral):
        ...     integral = integral + error
        ...     return -design["kp"] * error - design["ki"] * integral, integral
        >>> gains = {"kp": envpg.Real(0, 5), "ki": envpg.Real(0, 1)}
        >>> controller = envpg.Controller(pi, gains, memory=0.0)
    """

    rule: Callable[..., Any]
    parameters: Mapping[str, Real] = field(default_factory=dict)
    _: KW_ONLY
    memory: Any = None

    def __post_init__(self) -> None:
        if not callable(self.rule):
            raise InputError(f"A Controller needs a function rule(observation, design), got {self.rule!r}")
        parameters = self.parameters or {}
        if not isinstance(parameters, Mapping) or not all(isinstance(x, Real) for x in parameters.values()):
            raise InputError('A Controller\'s parameters are a dict, as in {"gain": envpg.Real(0, 5)}')
        object.__setattr__(self, "parameters", dict(parameters))
        wanted = ["observation", "design", *["memory"] * (self.memory is not None)]
        try:
            inspect.signature(self.rule).bind(*wanted, **dict.fromkeys(self.keywords))
        except TypeError:
            raise InputError(
                f"The rule must take ({', '.join(wanted)}), and may also take `time` and `mask` by name. "
                "It takes a memory if the Controller is given its first value, as in memory=0.0"
            ) from None

    @staticmethod
    def of_policy(policy: Callable[..., Any], horizon: int | None) -> Controller:
        """A function of the observation and, under a horizon, perhaps of the time."""
        timed = with_time(policy) if horizon else None
        takes_mask = "mask" in inspect.signature(policy).parameters

        def rule(observation: Any, design: Design, time: Any, mask: Any) -> Any:
            given = {"mask": mask} if takes_mask and mask is not None else {}
            return timed(observation, time, **given) if timed else policy(observation, **given)

        return Controller(rule)

    def copier(self, share_generators: bool = True) -> Callable[[], Controller]:
        """A maker of this controller as it is before an episode, with its rule's Python state."""
        try:
            new_rule = copier(self.rule, share_generators)
        except (TypeError, ValueError, pickle.PicklingError) as error:
            raise InputError(f"The rule must be copied for each episode, but cannot be: {error}") from error

        def new() -> Controller:
            controller = copy.copy(self)
            vars(controller).update(rule=new_rule(), memory=copy.deepcopy(self.memory))
            return controller

        return new

    @contextmanager
    def stateless(self) -> Iterator[None]:
        """Around JAX's tracing, which runs Python only once, so that state kept there would be frozen."""
        before = plain_values(variables(self.rule), depth=2)
        yield
        if plain_values(variables(self.rule), depth=2) != before:
            raise InputError(
                "The rule keeps state in Python, which runs only once: use Controller(rule, memory=...)"
            )

    @cached_property
    def keywords(self) -> tuple[str, ...]:
        """Which of `time` and `mask` the rule takes."""
        return tuple(name for name in ("time", "mask") if name in inspect.signature(self.rule).parameters)

    def act(self, observation: Any, design: Design, memory: Any, **offered: Any) -> tuple[Any, Any]:
        """The action and the next memory. `offered` holds `time` and `mask`."""
        keywords = {name: offered.get(name) for name in self.keywords}
        if self.memory is None:
            return self.rule(observation, design, **keywords), None
        answer = self.rule(observation, design, memory, **keywords)
        if not (isinstance(answer, tuple) and len(answer) == 2):
            raise InputError("A rule with memory must return the pair (action, memory)")
        return answer


# What stands in for a policy where a simulator has no actions.
NO_DECISIONS = Controller(lambda observation, design: 0)
