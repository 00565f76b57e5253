"""Dynamics that can only be sampled."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from gymnasium.spaces import Space
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from envpg.core.space import Design


class Step(NamedTuple):
    """What one action led to.

    Args:
        state: The next state.
        cost: What the step cost.
        terminated: A true ending, after which nothing more is paid. A fraction is the probability of one.
        auxiliary_costs: Further numbers by name, whose expected totals a `Constraint` may bound.

    Example:
        >>> step = envpg.Step(state=jnp.zeros(2), cost=1.5, auxiliary_costs={"lost": 0.0})
    """

    state: Any
    cost: Any
    terminated: Any = False
    auxiliary_costs: Any = None


class Simulator(ABC):
    """One environment, as pure JAX functions. The state is any pytree of arrays.

    The design may differ from one step to the next, so a state must mean the same under every design:
    store a battery's charge as a fraction, not in kWh. `reset` and `step` are never differentiated.

    One with no decisions has no `action_space`, and its `step` takes `(state, design, key)`.

    Example:
        >>> from gymnasium.spaces import Box
        >>> class Cart(envpg.Simulator):
        ...     action_space = Box(-3.0, 3.0, (1,))
        ...     def reset(self, design, key):
        ...         return jnp.ones(1)
        ...     def step(self, state, action, design, key):
        ...         return envpg.Step(state + design["gain"] * action, cost=state @ state + action @ action)
    """

    action_space: Space | None = None
    # Needed only where observations hold categories: each Discrete in it is one-hot encoded.
    observation_space: Space | None = None

    @abstractmethod
    def reset(self, design: Design, key: PRNGKeyArray) -> Any:
        """A first state."""

    @abstractmethod
    def step(self, state: Any, action: Array, design: Design, key: PRNGKeyArray) -> Step:
        """Take one action."""

    def observe(self, state: Any, design: Design) -> Any:
        """What the policy sees. If it uses the design, that is perturbed once per episode."""
        return state

    def valid_actions(self, observation: Any, design: Design) -> Bool[Array, " action"] | None:
        """Which actions may be taken, for MultiDiscrete one part after another. None allows all.

        Only `Integer` and `Choice` parameters may change the answer.
        """
        return None

    def action_features(self, observation: Any, design: Design) -> Float[Array, "action feature"] | None:
        """A description of each action, so that one shared network scores them all."""
        return None
