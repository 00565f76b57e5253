"""Dynamics that are known."""

from abc import abstractmethod

import equinox as eqx
from jaxtyping import Array, Bool, Float, Int

from envpg.core.simulator import Simulator
from envpg.core.space import Design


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
        """Which actions may be taken. The values in `design` must not change the answer."""

    @abstractmethod
    def terminal(self, design: Design) -> Bool[Array, " state"]:
        """Where episodes end. The values in `design` must not change the answer."""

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

    def prepared(self, design: Design) -> "Model":
        """This model, checked at an example design and fit to compile. It is called before every solve."""
        return self
