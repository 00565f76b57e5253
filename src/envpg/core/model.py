"""Dynamics that are known."""

from abc import abstractmethod
from collections.abc import Hashable, Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from envpg.core.simulator import Simulator
from envpg.core.snapshot import Snapshot
from envpg.core.space import Chosen, Design, library_of
from envpg.core.transitions import Transitions
from envpg.errors import InputError


class Model(eqx.Module):
    """A finite MDP that depends on a design: the paper's generalised Q as code.

    Subclass it to avoid building a table of outcomes. A model is an Equinox module: declare its data as
    fields, which become its arguments, so that new values need no new program.

    Example:
        >>> class Wait(envpg.Model):  # Pay `price` a step, and end with the probability design["leave"].
        ...     price: float
        ...
        ...     def action_values(self, step_design, future_values):
        ...         probabilities = jnp.array([1 - step_design["leave"], step_design["leave"]])
        ...         return jnp.array([[self.price + probabilities @ future_values], [0.0]])
        ...
        ...     def start(self, design):
        ...         return jnp.array([1.0, 0.0])
        ...
        ...     def valid(self, design):
        ...         return jnp.ones((2, 1), bool)
        ...
        ...     def terminal(self, design):
        ...         return jnp.array([False, True])
        ...
        ...     def simulator(self, design):
        ...         raise NotImplementedError("Only the sampled methods need one")
        >>> problem = envpg.Problem({"leave": envpg.Real(0.1, 1)}, Wait(3.0), envpg.UntilTerminal())
        >>> round(envpg.optimal_policy(problem, {"leave": 0.5}).cost, 9)
        6.0
    """

    @abstractmethod
    def action_values(
        self, step_design: Design, future_values: Float[Array, " state"]
    ) -> Float[Array, "state action"]:
        """Equation (5): the expected cost of one step under `step_design`, plus the value of where it lands.

        `future_values` come discounted, and hold the paper's second copy of the design.
        Entries for invalid actions are ignored, but must be finite.
        """

    @abstractmethod
    def start(self, design: Design) -> Float[Array, " state"]:
        """The distribution of the first state."""

    @abstractmethod
    def valid(self, design: Design) -> Bool[Array, "state action"]:
        """Which actions may be taken. No `Real` parameter may change the answer."""

    @abstractmethod
    def terminal(self, design: Design) -> Bool[Array, " state"]:
        """Where episodes end. No `Real` parameter may change the answer."""

    @abstractmethod
    def simulator(self, design: Design) -> Simulator:
        """A sampler of the same dynamics, which observes the state's index. `design` is an example."""

    def interior(self) -> Model:
        """This model without its entry states, which are numbered last and never re-entered.

        Policy iteration runs on the interior alone, and entry states are backed up once.
        """
        return self

    def first_policy(self) -> Int[Array, " state"] | None:
        """An action for each state that terminates under every design; None has one searched for."""
        return None

    def auxiliary_costs(self, step_design: Design) -> Mapping[str, Float[Array, "state action"]]:
        """Further expected costs of one step, by name, whose totals a `Constraint` may bound."""
        return {}

    def table(self, design: Design) -> tuple[Float[Array, "state action"], Transitions] | None:
        """The expected costs and the outcomes, if they are listed. A policy's own rows then sweep faster."""
        return None

    def prepared(self, design: Design) -> Model:
        """This model, fit to compile for designs shaped like this one. It is called before every solve."""
        if any(isinstance(value, Chosen) for value in design.values()):
            raise InputError("A subclass of Model takes a Choice of numbers only: number the options")
        return jax.tree.map(_widened, self)

    def code(self, design: Design) -> Hashable:
        """All that the methods of a prepared model compute from, other than its fields' arrays.

        They are traced afresh for it, so a global that has changed is noticed. Return "" to save that
        time, if they read nothing but fields.
        """
        return Snapshot(eqx.Partial(_everything, self), design).code

    def faulty(self, design: Design) -> Int[Array, ""] | int:
        """2 if `verify` would raise, or 1 if only for an infinite cost, from which a search steps back."""
        return 0

    def verify(self, design: Design) -> None:
        """Raise an `InputError` that names what is wrong with the model at this design, if anything is."""


def _widened(leaf: Any) -> Any:
    """JAX makes arrays in float32, and a model is solved in float64."""
    return library_of(leaf).asarray(leaf, float) if eqx.is_array(leaf) and leaf.dtype == np.float32 else leaf


def _everything(model: Model, design: Design) -> tuple:
    start = model.start(design)
    backup = model.action_values(design, jnp.zeros(len(start)))
    return start, backup, model.valid(design), model.terminal(design), dict(model.auxiliary_costs(design))
