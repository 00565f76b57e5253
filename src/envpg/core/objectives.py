"""What is minimised."""

from dataclasses import dataclass
from numbers import Real
from typing import ClassVar

from envpg.errors import InputError
from envpg.limits import is_whole


@dataclass(frozen=True)
class Discounted:
    """The expected sum of costs, with step t weighted by `discount ** t`."""

    discount: float
    horizon: ClassVar[None] = None

    def __post_init__(self) -> None:
        if not (isinstance(self.discount, Real) and 0 <= self.discount < 1):
            raise InputError(
                f"The discount must lie in [0, 1), got {self.discount!r}: for none, use UntilTerminal()"
            )


@dataclass(frozen=True)
class UntilTerminal:
    """The expected sum of costs until a terminal state, over the policies that reach one."""

    discount: ClassVar[float] = 1.0
    horizon: ClassVar[None] = None


@dataclass(frozen=True)
class FiniteHorizon:
    """The expected sum of costs over `horizon` steps, or until a terminal state. Its policy sees the time."""

    horizon: int
    discount: float = 1.0

    def __post_init__(self) -> None:
        if not is_whole(self.horizon, 1):
            raise InputError(f"The horizon must be a whole number of steps, at least 1, got {self.horizon!r}")
        if not (isinstance(self.discount, Real) and 0 <= self.discount <= 1):
            raise InputError(f"The discount must lie in [0, 1], got {self.discount!r}")


@dataclass(frozen=True)
class AverageCost:
    """The long-run cost per step of a system that never ends. A build cost is then a cost per step too."""

    discount: ClassVar[float] = 1.0
    horizon: ClassVar[None] = None


Objective = Discounted | UntilTerminal | FiniteHorizon | AverageCost
