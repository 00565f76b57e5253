"""What is minimised."""

from dataclasses import dataclass
from numbers import Real

from envpg.errors import InputError


@dataclass(frozen=True)
class Discounted:
    """The expected sum of costs, with step t weighted by `discount ** t`."""

    discount: float

    def __post_init__(self) -> None:
        if not (isinstance(self.discount, Real) and 0 <= self.discount < 1):
            raise InputError(
                f"The discount must lie in [0, 1), got {self.discount!r}: for no discount, use UntilTerminal()"
            )


@dataclass(frozen=True)
class UntilTerminal:
    """The expected sum of costs until a terminal state, over the policies that reach one."""

    @property
    def discount(self) -> float:
        return 1.0


Objective = Discounted | UntilTerminal
