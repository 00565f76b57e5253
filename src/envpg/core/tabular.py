"""Models given as tables of outcomes."""

from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Discrete
from jaxtyping import Array, PRNGKeyArray

from envpg.core.compiling import compiled
from envpg.core.model import Model
from envpg.core.sampling import draw
from envpg.core.simulator import Simulator, Step
from envpg.core.snapshot import Snapshot
from envpg.core.space import Design
from envpg.core.tables import Tables
from envpg.core.transitions import Spill, Transitions
from envpg.errors import InputError

# Wide enough for rows that were rounded to float32; they are renormalised.
SUM_TOLERANCE = 1e-5
_MEANINGS = {
    "start": ": a probability for each state, such as np.arange(states) == first",
    "terminal": ": True or False for each state, such as np.arange(states) == last",
    "valid": ": True or False for each state and action",
}


class _Arrays(NamedTuple):
    """Tables with every field present, at working precision."""

    successors: Array
    probabilities: Array
    costs: Array
    start: Array
    terminal: Array
    valid: Array
    auxiliary_costs: dict[str, Array]
    spill: Spill | None
    bad_flags: Array  # whether `terminal` or `valid` held anything but 0 and 1

    @property
    def live(self) -> Array:
        return self.valid & ~self.terminal[:, None]

    @property
    def given(self) -> Transitions:
        return Transitions(self.successors, self.probabilities, self.live * 1.0, self.spill)

    @property
    def transitions(self) -> Transitions:
        return Transitions.normalised(self.successors, self.probabilities, self.live, self.spill)

    @property
    def all_costs(self) -> list[Array]:
        return [self.costs, *self.auxiliary_costs.values()]

    def per_action(self, costs: Array) -> Array:
        return self.transitions.mean(costs) if costs.ndim == 3 else jnp.where(self.live, costs, 0.0)

    def faults(self) -> dict[str, Array]:
        """Where each kind of fault lies: [state, action]."""
        size = len(self.start)
        grades = self.given.worst(
            lambda to, probability: jnp.where(
                probability >= -SUM_TOLERANCE, (to < 0) | (to >= size), jnp.int8(2)
            )
        )
        faults = {
            "has a negative or NaN probability": grades == 2,
            "has probabilities that do not sum to 1": abs(self.given.sums() - 1) > SUM_TOLERANCE,
            f"has a successor outside 0 to {size - 1}": grades == 1,
            "has a cost that is not finite: narrow the bounds, or mark a forbidden action in `valid`": (
                ~jnp.isfinite(sum(map(self.per_action, self.all_costs)))
            ),
        }
        return {fault: where & self.live for fault, where in faults.items()}

    @property
    def bad_start(self) -> Array:
        return ~((self.start >= -SUM_TOLERANCE).all() & (abs(self.start.sum() - 1) <= SUM_TOLERANCE))


class TabularModel(Model):
    """A model given as tables of outcomes.

    Args:
        tables: A function from a design to `Tables`, written with JAX.

    Example:
        >>> def machine(design):  # It fails one step in ten, and costs 1 a step until it is repaired.
        ...     probabilities = jnp.array([[0.9, 0.1], [design["repair"], 1 - design["repair"]]])
        ...     return envpg.Tables(jnp.array([[0, 1], [0, 1]]), probabilities, jnp.array([0.0, 1.0]))
        >>> model = envpg.TabularModel(machine)
        >>> problem = envpg.Problem({"repair": envpg.Real(0.1, 1)}, model, envpg.AverageCost())
        >>> round(envpg.optimal_policy(problem, {"repair": 0.4}).cost, 9)
        0.2
    """

    tables: Callable[[Design], Tables]

    def __check_init__(self) -> None:
        if not callable(self.tables):
            raise InputError(
                "TabularModel needs a function from a design to Tables, as in lambda design: tables"
            )

    def action_values(self, step_design: Design, future_values: Array) -> Array:
        tables = self.at(step_design)
        return tables.per_action(tables.costs) + tables.transitions.expected(future_values)

    def auxiliary_costs(self, step_design: Design) -> Mapping[str, Array]:
        tables = self.at(step_design)
        return jax.tree.map(tables.per_action, tables.auxiliary_costs)

    def table(self, design: Design) -> tuple[Array, Transitions]:
        tables = self.at(design)
        return tables.per_action(tables.costs), tables.transitions

    def start(self, design: Design) -> Array:
        start = self.at(design).start
        return start / start.sum()

    def valid(self, design: Design) -> Array:
        return self.at(design).valid

    def terminal(self, design: Design) -> Array:
        return self.at(design).terminal

    def simulator(self, design: Design) -> Simulator:
        return TabularSimulator(self, *jax.eval_shape(self.valid, design).shape)

    def prepared(self, design: Design) -> TabularModel:
        return TabularModel(Snapshot(eqx.Partial(_completed, self.tables), design))

    def code(self, design: Design) -> str:
        return ""  # Its one field is a snapshot.

    def faulty(self, design: Design) -> Array:
        tables = self.at(design)
        *wrong, infinite = tables.faults().values()
        anywhere: Any = sum(wrong) + sum(jnp.isnan(tables.per_action(costs)) for costs in tables.all_costs)
        fatal = anywhere.any() | ~tables.valid.any(axis=-1).all() | tables.bad_start | tables.bad_flags
        return jnp.where(fatal, 2, infinite.any())

    def verify(self, design: Design) -> None:
        faults, sums, has_action, bad_start, bad_flags = jax.device_get(_findings(self, design))
        if bad_flags:
            raise InputError(
                "terminal and valid must hold True or False: to end at random, add a terminal state"
            )
        for fault, where in faults.items():
            for state, action in np.argwhere(where)[:1]:
                detail = f": they sum to {sums[state, action]:.6g}" * ("sum" in fault)
                raise InputError(f"state {state}, action {action} {fault}{detail}")
        for state in np.flatnonzero(~has_action)[:1]:
            raise InputError(f"state {state} has no valid action: allow one, or mark the state terminal")
        if bad_start:
            raise InputError("start must hold probabilities that sum to 1")

    def at(self, design: Design) -> _Arrays:
        return _completed(self.tables, design)


class TabularSimulator(eqx.Module, Simulator):
    model: TabularModel
    states: int
    actions: int

    @property
    def action_space(self) -> Discrete:  # type: ignore[override]
        return Discrete(self.actions)

    @property
    def observation_space(self) -> Discrete:  # type: ignore[override]
        return Discrete(self.states)

    def reset(self, design: Design, key: PRNGKeyArray) -> Array:
        return draw(key, self.model.start(design))

    def step(self, state: Array, action: Array, design: Design, key: PRNGKeyArray) -> Step:
        tables = self.model.at(design)
        successors = tables.successors[state, action]
        probabilities = tables.probabilities[state, action]
        if (spill := tables.spill) is not None:
            own = (spill.states == state) & (spill.actions == action)
            successors = jnp.append(successors, spill.successors)
            probabilities = jnp.append(probabilities, jnp.where(own, spill.probabilities, 0.0))
        # An episode may begin in a terminal state, whose row means nothing.
        over, outcome = tables.terminal[state], draw(key, probabilities)
        successor = jnp.where(over, state, successors[outcome]).astype(jnp.int32)
        cost, auxiliary_costs = jax.tree.map(
            lambda costs: jnp.where(over, 0.0, costs[(state, action, outcome)[: costs.ndim]]),
            (tables.costs, tables.auxiliary_costs),
        )
        return Step(successor, cost, tables.terminal[successor], auxiliary_costs)

    def valid_actions(self, observation: Array, design: Design) -> Array:
        return self.model.valid(design)[observation]


@compiled
def _findings(model: TabularModel, design: Design) -> tuple:
    tables = model.at(design)
    faults = OrderedDict(tables.faults())  # JAX would sort a plain dict.
    return faults, tables.given.sums(), tables.valid.any(axis=-1), tables.bad_start, tables.bad_flags


def _completed(function: Callable[[Design], Any], design: Design) -> _Arrays:
    tables = function(design)
    if isinstance(tables, _Arrays):
        return tables
    if not isinstance(tables, Tables):
        raise InputError("The function given to TabularModel must return envpg.Tables")
    successors = jnp.asarray(tables.successors)
    if (
        successors.ndim not in (2, 3)
        or not successors.size
        or not jnp.issubdtype(successors.dtype, jnp.integer)
    ):
        raise InputError(
            "successors must be integers of shape [state, action, outcome], or [state, outcome] if there are "
            f"no decisions, got {successors.dtype} of shape {successors.shape}"
        )
    shape = successors.shape

    def field(name: str, value: Any, dtype: type, *shapes: tuple[int, ...], default: float = 0) -> Array:
        array = jnp.full(shapes[0], default, dtype) if value is None else jnp.asarray(value, dtype)
        if array.shape not in shapes:
            raise InputError(
                f"{name} has shape {array.shape}, but successors of shape {shape} "
                f"need {' or '.join(map(str, shapes))}{_MEANINGS.get(name, '')}"
            )
        return array

    def by_action(array: Array) -> Array:
        return array if len(shape) == 3 else array[:, None]

    if not isinstance(tables.auxiliary_costs, Mapping | None):
        raise InputError('auxiliary_costs must be a dict of tables, as in {"lost": lost}')
    cost_shapes = [shape[:-1]] if tables.spill else [shape[:-1], shape]
    terminal = field("terminal", tables.terminal, bool, shape[:1])
    valid = by_action(field("valid", tables.valid, bool, shape[:-1], default=True))
    if tables.forbidden is not None and tables.forbidden.shape == shape[:2]:  # type: ignore[union-attr]
        valid &= ~jnp.asarray(tables.forbidden)
    flags = [jnp.asarray(given) for given in (tables.terminal, tables.valid) if given is not None]
    fractions = [((flag > 0) & (flag < 1)).any() for flag in flags if flag.dtype.kind == "f"]
    return _Arrays(
        bad_flags=jnp.array([False, *fractions]).any(),
        successors=by_action(successors),
        probabilities=by_action(field("probabilities", tables.probabilities, float, shape)),
        costs=by_action(field("costs", tables.costs, float, *cost_shapes)),
        start=field("start", tables.start, float, shape[:1], default=1 / shape[0]),
        terminal=terminal,
        valid=valid | terminal[:, None],
        auxiliary_costs={
            name: by_action(field(f"The auxiliary cost {name!r}", costs, float, *cost_shapes))
            for name, costs in (tables.auxiliary_costs or {}).items()
        },
        spill=jax.tree.map(jnp.asarray, tables.spill),
    )
