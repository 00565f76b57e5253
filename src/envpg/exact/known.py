"""A problem with a model as an argument for compiled code, and what an analysis of it says."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from envpg.core.compiling import compiled, fresh
from envpg.core.constraints import Constraints, selected
from envpg.core.model import Model
from envpg.core.objectives import Objective
from envpg.core.problem import Problem
from envpg.core.space import Design, DesignSpace
from envpg.core.tabular import SUM_TOLERANCE
from envpg.errors import InputError
from envpg.exact.chain import DENSE_STATES, Chain
from envpg.exact.controlled import ClosedLoop, closed_loop, prepared_plant

TOLERANCE = 1e-10
# A finite horizon keeps a few numbers for each time, state and action.
MAX_TIMED_PAIRS = 200_000_000


class Guess(NamedTuple):
    """A warm start for the next design. Zeros are a cold start."""

    actions: Any  # plus 1
    values: Any
    visits: Any


class Analysis(NamedTuple):
    """All that the theorem says of one policy at one design. A finite horizon adds a first axis of time.

    Values and gradients are those of the cost plus the auxiliary costs at their multipliers.
    """

    cost: Array  # with the build cost; inf where the policy never ends, or none is optimal
    rough_cost: Array  # the same from the values alone, which saves finding the occupancy
    error: Array  # a bound on how far either lies from the truth
    totals: Array  # of the auxiliary costs that are bounded
    policy: Array  # an action for each state, or probabilities [state, action]
    values: Array  # [state]
    action_values: Array  # [state, action], without the entropy term
    occupancy: Array  # [state]
    flows: Array  # [state, action]: the occupancy times the policy, and zero at terminal states
    direct: Array  # each gradient is by the design's flat numbers
    start: Array
    build: Array
    build_cost: Array
    guess: Guess
    stalled: Array  # whether sweeps could not finish, so that the cost is meaningless
    faulty: Array  # whether the model itself is wrong

    @property
    def gradient(self) -> Array:
        """The whole gradient for an optimal policy (Corollary 1) or one that ignores the design."""
        return self.direct + self.start + self.build


class Assessment(NamedTuple):
    """A policy at a design."""

    cost: Any  # inf if it may never end
    error_bound: Any
    totals: Any  # of the auxiliary costs that are bounded
    gradient: Any
    policy: Any

    @staticmethod
    def of(analysis: Analysis) -> Assessment:
        return Assessment(analysis.cost, analysis.error, analysis.totals, analysis.gradient, analysis.policy)


class Rules(NamedTuple):
    """What shapes a problem's compiled code, and all that differs by objective. The discount is data."""

    objective: type[Objective]
    horizon: int | None
    factorise: bool = False

    @property
    def needs_one_class(self) -> bool:
        """A cost that gives the first state no weight is defined only with one recurrent class."""
        return not self.objective.start_weight

    def steps(self, stop_probability: Any) -> Any:
        """The factor from a cost per step to the objective."""
        return 1 / stop_probability if self.objective.start_weight else 1.0

    def offset(self, total_gain: Array, occupancy: Array, values: Array) -> Array:
        """What turns relative values into totals, or into differential values with a mean of 0."""
        return total_gain if self.objective.start_weight else -occupancy @ values


class KnownProblem(NamedTuple):
    """A problem with a model, as a pytree. Build and use it with float64 enabled."""

    model: Model
    space: DesignSpace
    build_cost: Callable[[Design], Array]
    constraints: Constraints
    discount: Any
    tolerance: Any
    rules: Rules
    code: Any  # what the model's methods compute, so that a change to it compiles afresh

    @staticmethod
    def of(problem: Problem, tolerance: float = TOLERANCE) -> KnownProblem:
        if not 0 <= tolerance < 1:
            raise InputError(f"tolerance is a share of the cost, from 0 to below 1, got {tolerance!r}")
        objective, design = problem.objective, problem.example_design()
        plant, plant_design, code = prepared_plant(problem)
        known = KnownProblem(
            plant if problem.controller is None else closed_loop(problem, plant, plant_design, code),
            problem.space,
            problem.prepared_build_cost(design),
            problem.prepared_constraints(design),
            1.0 if objective.discount == 1 else np.array(objective.discount, float),
            np.array(tolerance, float),
            Rules(type(objective), objective.horizon),
            code,
        )
        if objective.horizon and objective.horizon * np.prod(known.shape(known.model)) > MAX_TIMED_PAIRS:
            raise InputError(
                f"The horizon times states times actions may be at most {MAX_TIMED_PAIRS:,}: "
                "for so long a horizon, use AverageCost or Discounted"
            )
        if code:
            _refuse_bad_structure(plant, plant_design, objective.horizon, code)
        return known

    @property
    def is_controlled(self) -> bool:
        return isinstance(self.model, ClosedLoop)

    def factorising(self) -> KnownProblem:
        return self._replace(rules=self.rules._replace(factorise=True))

    def on_device(self) -> KnownProblem:
        """For many calls, so that large tables are handed to JAX once."""
        return jax.tree.map(
            lambda leaf: jax.device_put(fresh(leaf), may_alias=True) if eqx.is_array(leaf) else leaf, self
        )

    def shape(self, model: Model) -> tuple[int, int]:
        return jax.eval_shape(lambda: model.valid(self.space.decode(self.space.low))).shape

    @property
    def inner(self) -> Model:
        """The part of the model on which policy iteration runs."""
        return self.model if self.rules.horizon else self.model.interior()

    def work(self) -> int:
        """Roughly what one analysis costs, in backups of one state and action."""
        states, actions = self.shape(self.model)
        inner, _ = self.shape(self.inner)
        return actions * (states + inner * (self.rules.horizon or min(inner, DENSE_STATES)))

    def cold(self) -> Guess:
        size = 0 if self.rules.horizon else self.shape(self.inner)[0]
        return Guess(np.zeros(size, np.int32), np.zeros(size), np.zeros(size))

    def chain(self, design: Design) -> Chain:
        relative = not (self.rules.objective.must_terminate or self.rules.horizon)
        return Chain(self.inner, design, self.discount, relative, self.rules.factorise)

    def constraint_costs(self, model: Model, design: Design, multipliers: Any) -> Any:
        """What the bounded auxiliary costs add to the Lagrangian at each step: [state, action]."""
        if multipliers is None or not self.constraints.expected:
            return 0.0
        return sum(
            map(
                jnp.multiply,
                self.constraints.cost_rates(multipliers),
                self._bounded(model, design),
                strict=True,
            )
        )

    def generalised_q(self, numbers: Any, values: Array, multipliers: Any = None) -> Array:
        """Equation (5), given the values of the future design."""
        design = self.space.decode(numbers)
        action_values = self.model.action_values(design, self.discount * values)
        return action_values + self.constraint_costs(self.model, design, multipliers)

    def masks(self, numbers: Any) -> tuple[Array, Array]:
        """The valid actions and the terminal states."""
        design = self.space.decode(numbers)
        return self.model.valid(design), self.model.terminal(design)

    def start(self, numbers: Array) -> Array:
        return self.model.start(self.space.decode(numbers))

    def totals(self, design: Design, flows: Array, multipliers: Any) -> tuple[Array, Array]:
        """The total of each bounded auxiliary cost, and what they add at their multipliers."""
        totals = jnp.array([(flows * costs).sum() for costs in self._bounded(self.model, design)], float)
        if not totals.size:
            return totals, jnp.zeros(())
        return totals, (flows * self.constraint_costs(self.model, design, multipliers)).sum()

    def _bounded(self, model: Model, design: Design) -> list[Array]:
        names = self.constraints.auxiliary
        return selected(names, model.auxiliary_costs(design)) if names else []


masks = compiled(KnownProblem.masks)


def _refuse_bad_structure(model: Model, design: Design, horizon: int | None, code: Any) -> None:
    """Tables are checked row by row. A subclass of `Model` can only be checked through its backup."""
    sums, to_entry = jax.device_get(_row_sums(model, design, horizon, code))
    for state, action in np.argwhere(sums > 1 + SUM_TOLERANCE)[:1]:
        raise InputError(
            f"The probabilities of state {state}, action {action} sum to {sums[state, action]:.6g}"
        )
    for state, action in np.argwhere(to_entry > 0)[:1]:
        raise InputError(f"State {state}, action {action} leads to a state that interior() leaves out")


@compiled
def _row_sums(model: Model, design: Design, horizon: int | None, code: Any) -> list[Array]:
    """The probability of any successor, and of one outside the interior. `code` keys the compiled program."""
    live = model.valid(design) & ~model.terminal(design)[:, None]
    states = jnp.arange(len(live))
    _, expected = jax.linearize(lambda values: model.action_values(design, values), 0.0 * states)
    is_entry = states >= len((model if horizon else model.interior()).terminal(design))
    return [jnp.where(live, expected(1.0 * targets), 0) for targets in (states >= 0, is_entry)]
