"""What a planner states, checked without importing JAX."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from envpg.errors import InputError
from envpg.limits import is_whole
from envpg.relay.users import Users

MAX_RELAYS = 200
# The exact backup holds some twenty float64 arrays of this size.
MAX_LINKS = 40_000_000
# Learners square costs, which are squared lengths, in float32.
SPAN = 1e-7, 1e8


class SettingError(InputError):
    """A fault in one setting, which the command line names by its option."""

    def __init__(self, name: str, fault: str) -> None:
        super().__init__(f"{name} {fault}")
        self.name, self.fault = name, fault


@dataclass(frozen=True, eq=False)
class Site:
    """Users, a base, and the radio between them. A hop costs its squared length plus `hop_cost`.

    A hop reaches its target with probability `reliability` (the paper's κ). Otherwise it slips to
    another, with weights exp(-sharpness * length²) (the paper's η).
    """

    users: Users
    base: ArrayLike
    relays: int
    reliability: float = 1.0
    sharpness: float = 100.0
    hop_cost: float = 0.0

    def __post_init__(self) -> None:
        if np.shape(self.base) != (2,) or not np.isfinite(self.base).all():
            raise SettingError("base", f"must be two finite numbers X,Y, got {self.base!r}")
        if not (is_whole(self.relays, 1) and self.relays <= MAX_RELAYS):
            raise SettingError("relays", f"must be a whole number from 1 to {MAX_RELAYS}, got {self.relays}")
        if len(self.users.ids) * self.relays > MAX_LINKS:
            raise SettingError(
                "relays", f"times users may be at most {MAX_LINKS:,}: merge nearby users by weight"
            )
        if not 0 < self.reliability <= 1:
            raise SettingError("reliability", f"must lie in (0, 1], got {self.reliability}: write 90% as 0.9")
        for name in ("sharpness", "hop_cost"):
            if not 0 <= getattr(self, name) < np.inf:
                raise SettingError(name, f"must be a finite number, 0 or more, got {getattr(self, name)}")
        if (span := self.span) and not SPAN[0] <= span <= SPAN[1]:
            raise SettingError(
                "base",
                f"and users span {span:.3g} units, outside {SPAN[0]:g} to {SPAN[1]:g}: use another unit",
            )

    @property
    def corners(self) -> np.ndarray:
        """The lowest and the highest corner of the box around the base and the users who have weight."""
        places = np.vstack([self.users.positions[self.users.weights > 0], self.base])
        return np.array([places.min(axis=0), places.max(axis=0)])

    @property
    def span(self) -> float:
        return float(np.ptp(self.corners, axis=0).max())

    @property
    def decimals(self) -> int:
        """Enough to show a position to about a ten-thousandth of the site."""
        return max(0, 4 - int(np.floor(np.log10(self.span or 1))))
