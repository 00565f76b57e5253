"""A co-design problem."""

import difflib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from envpg.core.external import ExternalSimulator
from envpg.core.model import Model
from envpg.core.objectives import Objective
from envpg.core.parameters import Floats, Real
from envpg.core.simulator import Simulator
from envpg.core.snapshot import Snapshot
from envpg.core.space import Design, DesignSpace
from envpg.errors import InputError

# The quasi-Newton step keeps a square matrix of this side for each candidate.
MAX_PARAMETERS = 2_000


@dataclass(frozen=True, eq=False)
class Problem:
    """Minimise `objective` under `dynamics`, plus a one-off `build_cost`, over designs and policies."""

    design: Mapping[str, Real]
    dynamics: Model | Simulator | ExternalSimulator
    objective: Objective
    build_cost: Callable[[Design], ArrayLike] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.design, Mapping) or not self.design:
            raise InputError('design must name at least one parameter, as in {"size": envpg.Real(0, 1)}')
        for name, parameter in self.design.items():
            if not isinstance(parameter, Real):
                raise InputError(f"design[{name!r}] must be a parameter such as envpg.Real(low, high)")
        if not 0 < self.space.size <= MAX_PARAMETERS:
            raise InputError(f"A design holds 1 to {MAX_PARAMETERS:,} numbers, got {self.space.size:,}")
        if not isinstance(self.dynamics, Model | Simulator | ExternalSimulator):
            raise InputError(
                "dynamics must be an instance of your envpg.Simulator or Model, as in Cart(); or "
                "envpg.GymSimulator(make, apply) for an environment; or envpg.TabularModel(function)"
            )
        if not isinstance(self.objective, Objective):
            raise InputError(
                "objective must be envpg.Discounted(discount), UntilTerminal() or FiniteHorizon(horizon)"
            )
        if not (self.build_cost is None or callable(self.build_cost)):
            raise InputError("build_cost must be a function of the design")

    @cached_property
    def space(self) -> DesignSpace:
        return DesignSpace(self.design)

    def example_design(self) -> dict[str, Floats]:
        """A legal design, at which to trace and check the user's functions."""
        rng = np.random.default_rng(0)
        return {name: np.asarray(parameter.first(rng)) for name, parameter in self.design.items()}

    def checked(self, design: Design) -> dict[str, Floats]:
        """A user's design as arrays, if it is legal."""
        if not isinstance(design, Mapping):
            raise InputError(f"A design is a dict with the keys {list(self.design)}")
        for name in design.keys() - self.design.keys():
            (nearest,) = difflib.get_close_matches(str(name), self.design, n=1, cutoff=0)
            raise InputError(f"The problem has no parameter {name!r}: did you mean {nearest!r}?")
        arrays = {}
        for name, parameter in self.design.items():
            if name not in design:
                raise InputError(f"The design lacks a value for {name!r}")
            arrays[name] = value = np.asarray(design[name], dtype=float)
            if value.shape != parameter.shape:
                raise InputError(f"{name!r} must have shape {parameter.shape}, got {value.shape}")
            if not parameter.contains(value):
                raise InputError(f"{name}={value.tolist()} lies outside {parameter}")
        return arrays

    def prepared_build_cost(self, design: Design) -> Callable[[Design], Array]:
        """The build cost, fit to compile for designs shaped like this one."""
        if self.build_cost is None:
            return _free
        snapshot = Snapshot(self.build_cost, design)
        if getattr(snapshot.results, "shape", None) != ():
            raise InputError("build_cost must return one number: sum its parts")
        return snapshot


def _free(design: Design) -> Array:
    return jnp.zeros(())
