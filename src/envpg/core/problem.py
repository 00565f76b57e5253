"""A co-design problem."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from envpg.core.constraints import Constraint, Constraints
from envpg.core.controller import Controller
from envpg.core.external import ExternalSimulator
from envpg.core.model import Model
from envpg.core.objectives import Objective
from envpg.core.parameters import Floats, Points, Real
from envpg.core.simulator import Simulator
from envpg.core.snapshot import Snapshot
from envpg.core.space import Design, DesignSpace
from envpg.errors import InputError, suggestion

# The nearest design that meets the constraints is found with a square matrix of this side.
MAX_PARAMETERS = 2_000
# Code in JAX is compiled once for each combination of options that are text.
MAX_TEXT_COMBINATIONS = 64


@dataclass(frozen=True, eq=False)
class Problem:
    """Minimise `objective` under `dynamics`, plus a one-off `build_cost`, over designs and policies.

    Args:
        design: Each parameter by name, such as `envpg.Real(low, high)`.
        dynamics: A `TabularModel` or `Model`, a `Simulator`, or a `GymSimulator`.
        objective: `Discounted`, `UntilTerminal`, `FiniteHorizon` or `AverageCost`.
        build_cost: A function of the design that JAX can differentiate.
        constraints: Each `Constraint` by name.

    Example:
        >>> import gymnasium as gym
        >>> problem = envpg.Problem(
        ...     design={"l": envpg.Real(0.5, 1.5)},
        ...     dynamics=envpg.GymSimulator(lambda: gym.make("Pendulum-v1"), envpg.gym.set_classic),
        ...     objective=envpg.FiniteHorizon(200),
        ...     build_cost=lambda design: 25 / design["l"] ** 2,
        ... )
    """

    design: Mapping[str, Real]
    dynamics: Model | Simulator | ExternalSimulator
    objective: Objective
    build_cost: Callable[[Design], ArrayLike] | None = None
    constraints: Mapping[str, Constraint] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.design, Mapping):
            raise InputError('design must be a dict of parameters, as in {"size": envpg.Real(0, 1)}')
        for name, parameter in self.design.items():
            if not isinstance(parameter, Real):
                raise InputError(f"design[{name!r}] must be a parameter such as envpg.Real(low, high)")
        if (size := sum(kind.low.size for kind in self.design.values())) > MAX_PARAMETERS:
            raise InputError(f"A design holds at most {MAX_PARAMETERS:,} numbers, got {size:,}")
        if not isinstance(self.dynamics, Model | Simulator | ExternalSimulator):
            raise InputError(
                "dynamics must be an instance of your envpg.Simulator or Model, as in Cart(); or "
                "envpg.GymSimulator(make, apply) for an environment; or envpg.TabularModel(function)"
            )
        if not isinstance(self.objective, Objective):
            raise InputError(
                "objective must be envpg.Discounted(discount), UntilTerminal(), FiniteHorizon(horizon) "
                "or AverageCost(), with its brackets"
            )
        if not (self.build_cost is None or callable(self.build_cost)):
            raise InputError("build_cost must be a function of the design")
        if not isinstance(self.constraints, Mapping) or not all(
            isinstance(name, str) and isinstance(limit, Constraint)
            for name, limit in self.constraints.items()
        ):
            raise InputError(
                'constraints must be a dict, as in {"budget": envpg.Constraint(price, at_most=100)}'
            )
        for name in ("design", "constraints"):  # A loop may reuse one dict for several problems.
            object.__setattr__(self, name, dict(getattr(self, name)))
        texts = [len(slot.options) for slot in self.space.layout.slots if slot.is_text]
        if math.prod(texts) > MAX_TEXT_COMBINATIONS:
            raise InputError(
                f"Choices of text allow {MAX_TEXT_COMBINATIONS} combinations, got {math.prod(texts):,}: "
                "number the options, and look up their properties in arrays"
            )

    @property
    def controller(self) -> Controller | None:
        return None

    @property
    def plant_design(self) -> Mapping[str, Real]:
        """The parameters that the dynamics get: all but a controller's."""
        own = self.controller.parameters if self.controller else {}
        return {name: kind for name, kind in self.design.items() if name not in own}

    def with_controller(self, controller: Controller | None) -> Problem:
        """This problem with the controller's parameters added to its design."""
        if controller is None:
            return self
        if not isinstance(controller, Controller):
            raise InputError(f"controller must be envpg.Controller(rule, parameters), got {controller!r}")
        for name in controller.parameters.keys() & self.design.keys():
            raise InputError(f"The problem and the controller both have a parameter {name!r}: rename one")

        def of_plant(function: Any) -> Any:
            return eqx.Partial(_of_plant, tuple(self.design), function) if callable(function) else function

        constraints = {
            name: replace(each, quantity=of_plant(each.quantity)) for name, each in self.constraints.items()
        }
        design = {**self.design, **controller.parameters}
        return _Controlled(
            design, self.dynamics, self.objective, of_plant(self.build_cost), constraints, controller
        )

    @property
    def space(self) -> DesignSpace:
        return self._derived()[0]

    @property
    def expected_constraints(self) -> dict[str, Constraint]:
        return {name: limit for name, limit in self.constraints.items() if limit.is_expected}

    @property
    def movable_rows(self) -> int:
        return sum(kind.count for kind in self.design.values() if isinstance(kind, Points))

    @property
    def example(self) -> Floats:
        """The numbers of a legal design, at which to trace and check the user's functions."""
        return self._derived()[1]

    def _derived(self) -> tuple[DesignSpace, Floats]:
        """Kept until an entry of `design` is replaced."""
        parameters = tuple(self.design.items())
        if (kept := vars(self).get("_kept")) is None or kept[0] != parameters:
            space, rng = DesignSpace.of(self.design), np.random.default_rng(0)
            example = space.flatten({name: parameter.first(rng) for name, parameter in parameters})
            kept = vars(self)["_kept"] = parameters, (space, example)
        return kept[1]

    def example_design(self) -> Design:
        return self.space.decode(self.example)

    def plant_example(self) -> Design:
        return {name: value for name, value in self.example_design().items() if name in self.plant_design}

    def sampled(self) -> Problem:
        """The same problem with any model left behind for its simulator."""
        if not isinstance(self.dynamics, Model):
            return self
        example = self.plant_example()
        return replace(self, dynamics=self.dynamics.prepared(example).simulator(example))

    def checked(self, design: Design) -> Floats:
        """The numbers of a user's design, if it is legal."""
        if not isinstance(design, Mapping):
            raise InputError(f"A design is a dict with the keys {list(self.design)}")
        for name in design.keys() - self.design.keys():
            raise InputError(f"The problem has no parameter {name!r}{suggestion(name, self.design)}")
        for name in self.design.keys() - design.keys():
            raise InputError(f"The design lacks a value for {name!r}")
        numbers = {name: parameter.numbers(name, design[name]) for name, parameter in self.design.items()}
        return self.space.flatten(numbers)

    def prepared_build_cost(self, design: Design) -> Callable[[Design], Array]:
        """The build cost, fit to compile for designs shaped like this one."""
        if self.build_cost is None:
            return _free
        snapshot = Snapshot(self.build_cost, design)
        if getattr(snapshot.results, "shape", None) != ():
            raise InputError("build_cost must return one number: sum its parts")
        return snapshot

    def prepared_constraints(self, design: Design) -> Constraints:
        if not self.constraints:
            return _NO_CONSTRAINTS
        rng = np.random.default_rng(0)
        others = [self.space.from_unit(rng.random(self.space.size) * self.space.extent) for _ in range(3)]
        return Constraints.of(self.constraints, [design, *others])


@dataclass(frozen=True, eq=False)
class _Controlled(Problem):
    controller: Controller | None = None


def _of_plant(names: tuple[str, ...], function: Callable[[Design], Any], design: Design) -> Any:
    return function({name: design[name] for name in names})


_NO_CONSTRAINTS = Constraints.of({}, [])


def _free(design: Design) -> Array:
    return jnp.zeros(())
