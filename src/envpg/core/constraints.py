"""Bounds on a function of the design, or on the expected total of an auxiliary cost."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from envpg.core.intervals import Interval
from envpg.core.parameters import Floats
from envpg.core.snapshot import Snapshot
from envpg.core.space import Design, DesignSpace
from envpg.errors import InputError, suggestion

# A constraint is met if it is passed by no more than this share of its bound, which is rounding.
ALLOWED_VIOLATION = 1e-9


@dataclass(frozen=True)
class Constraint:
    """`quantity` must be `at_most` or `at_least` a number.

    Args:
        quantity: A function of the design that JAX can differentiate, which may return an array to bound
            each entry. Or the name of an auxiliary cost, which is totalled as the objective totals the cost.
        at_most: The upper bound.
        at_least: The lower bound. Give one of the two.

    Example:
        >>> budget = envpg.Constraint(lambda design: 30 * design["crew"], at_most=60)
        >>> uptime = envpg.Constraint("down", at_most=0.1)
    """

    quantity: Callable[[Design], ArrayLike] | str
    _: KW_ONLY
    at_most: float | None = None
    at_least: float | None = None

    def __post_init__(self) -> None:
        if not (callable(self.quantity) or isinstance(self.quantity, str)):
            raise InputError(
                "A Constraint bounds a function of the design, or an auxiliary cost given by its name, "
                f"got {self.quantity!r}"
            )
        if (self.at_most is None) == (self.at_least is None):
            raise InputError("A Constraint takes one of at_most and at_least: for both, give two constraints")
        if not (isinstance(self.bound, Real) and math.isfinite(self.bound)):
            raise InputError(
                f"A Constraint's bound is one finite number, got {self.bound!r}: for a bound on each "
                "entry of an array, subtract those bounds inside the function"
            )

    @property
    def is_expected(self) -> bool:
        return isinstance(self.quantity, str)

    @property
    def bound(self) -> Any:
        return self.at_least if self.at_most is None else self.at_most


class ConstraintResult(NamedTuple):
    """Where a design and its policy stand against one constraint."""

    value: Any  # a float, or an array if the function returns one
    interval: Interval  # 95%; a single point where the value is exact
    at_most: float | None
    at_least: float | None
    met: bool
    multiplier: Any = None  # what the cost would fall by, per unit that the bound is eased

    def __str__(self) -> str:
        upper = self.at_most is not None
        worst = np.max(self.value, initial=-np.inf) if upper else np.min(self.value, initial=np.inf)
        low, high = self.interval
        words = f"{worst:.6g}{' at worst' if np.ndim(self.value) else ''}"
        words += f" (95%: {low:.4g} to {high:.4g})" if np.any(low < high) else ""
        words += f", at most {self.at_most:.6g}" if upper else f", at least {self.at_least:.6g}"
        if not self.met:
            return f"{words}: NOT MET"
        return words if self.multiplier is None else f"{words}, multiplier {np.sum(self.multiplier):.4g}"


class Constraints(eqx.Module):
    """A problem's constraints as one vector of violations, each at most 0 where it is met.

    A violation is a share of its bound. Those of expected costs come first, and then those of the design.
    """

    auxiliary: tuple[str, ...] = eqx.field(static=True)
    functions: tuple[Snapshot, ...]
    bounds: Any
    factors: Any  # from a quantity's units to a violation; negative for `at_least`

    @staticmethod
    def of(constraints: Mapping[str, Constraint], examples: Sequence[Design]) -> Constraints:
        """Where a bound is 0, the size of its quantity at the `examples` stands in for it."""
        auxiliary, functions, bounds, factors = [], [], [], []
        for name, constraint in _ordered(constraints):
            size, scale = 1, abs(constraint.bound)
            if isinstance(constraint.quantity, str):
                auxiliary.append(constraint.quantity)
            else:
                functions.append(function := Snapshot(constraint.quantity, examples[0]))
                if getattr(function.results, "dtype", np.dtype(bool)).kind not in "fiu":
                    raise InputError(
                        f"The constraint {name!r} must return a number or one array of numbers: "
                        "return the quantity, and give its bound as at_most or at_least"
                    )
                size = function.results.size
                if not scale:
                    sizes = np.abs([function(example) for example in examples])
                    scale = np.nan_to_num(sizes, posinf=0).max(initial=0)
            bounds += [constraint.bound] * size
            factors += [(1 if constraint.at_least is None else -1) / (scale or 1)] * size
        return Constraints(
            tuple(auxiliary), tuple(functions), np.array(bounds, float), np.array(factors, float)
        )

    @property
    def expected(self) -> int:
        return len(self.auxiliary)

    @property
    def size(self) -> int:
        return self.bounds.size

    def expected_violation(self, totals: Any) -> Any:
        return (totals - self.bounds[: self.expected]) * self.factors[: self.expected]

    def cost_rates(self, multipliers: Any) -> Any:
        """What a unit of each bounded auxiliary cost adds to the Lagrangian."""
        return multipliers[: self.expected] * self.factors[: self.expected]

    def design_values(self, space: DesignSpace, numbers: Any) -> Array:
        design = space.decode(numbers)
        return jnp.concatenate([jnp.zeros(0), *(jnp.ravel(function(design)) for function in self.functions)])

    def design_violation(self, space: DesignSpace, numbers: Any) -> Array:
        values = self.design_values(space, numbers)
        return (values - self.bounds[self.expected :]) * self.factors[self.expected :]

    def design_jacobian(self, space: DesignSpace, numbers: Any) -> Array:
        """[violation, number] in the unit cube, and 0 for a number that no gradient may move."""
        jacobian = jax.jacfwd(self.design_violation, argnums=1)(space, numbers)
        return jnp.nan_to_num(jacobian) * space.scale * space.smooth

    def results(
        self,
        constraints: Mapping[str, Constraint],
        values: Floats,
        sampled: Sequence[Interval],
        multipliers: Floats | None,
    ) -> dict[str, ConstraintResult]:
        """Each constraint by name. `sampled` are the intervals of the expected costs."""
        shapes = [()] * self.expected + [function.results.shape for function in self.functions]
        met = (values - self.bounds) * self.factors <= ALLOWED_VIOLATION
        found = {}
        begin = 0
        table = np.array([values, abs(self.factors) * (0 if multipliers is None else multipliers)])
        for (name, constraint), shape in zip(_ordered(constraints), shapes, strict=True):
            part = np.s_[begin : (begin := begin + math.prod(shape))]
            value, multiplier = (row[part].reshape(shape) if shape else row[part].item() for row in table)
            found[name] = ConstraintResult(
                value,
                sampled[part.start] if constraint.is_expected else Interval((value, value)),
                None if constraint.at_most is None else float(constraint.at_most),
                None if constraint.at_least is None else float(constraint.at_least),
                bool(met[part].all()),
                None if multipliers is None else multiplier,
            )
        return {name: found[name] for name in constraints}


def selected(names: tuple[str, ...], auxiliary_costs: Any) -> list[Any]:
    """The auxiliary costs with these names, in order."""
    given = auxiliary_costs if isinstance(auxiliary_costs, Mapping) else {}
    for name in names:
        if name not in given:
            raise InputError(
                f"A constraint bounds {name!r}, which is no auxiliary cost{suggestion(name, given)}"
            )
    return [given[name] for name in names]


def _ordered(constraints: Mapping[str, Constraint]) -> list[tuple[str, Constraint]]:
    return sorted(constraints.items(), key=lambda item: not item[1].is_expected)
