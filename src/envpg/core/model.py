"""Dynamics that are known."""

from abc import abstractmethod
from collections.abc import Mapping

import equinox as eqx
from jaxtyping import Array, Bool, Float, Int

from envpg.core.simulator import Simulator
from envpg.core.space import Chosen, Design
from envpg.core.transitions import Transitions
from envpg.errors import InputError


class Model(eqx.Module):
    """A finite MDP that depends on a design: the paper's generalised Q as code.

    A model is an Equinox module: declare its data as fields, and let its methods read nothing else.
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

    def interior(self) -> "Model":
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

    def prepared(self, design: Design) -> "Model":
        """This model, fit to compile for designs shaped like this one. It is called before every solve."""
        if any(isinstance(value, Chosen) for value in design.values()):
            raise InputError("A subclass of Model takes a Choice of numbers only: number the options")
        return self

    def faulty(self, design: Design) -> Int[Array, ""] | int:
        """2 if `verify` would raise, or 1 if only for an infinite cost, from which a search steps back."""
        return 0

    def verify(self, design: Design) -> None:
        """Raise an `InputError` that names what is wrong with the model at this design, if anything is."""
