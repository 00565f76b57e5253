"""Models given as tables of outcomes."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Discrete
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from envpg.core.model import Model
from envpg.core.parameters import describe
from envpg.core.sampling import draw
from envpg.core.simulator import Simulator, Step
from envpg.core.snapshot import Snapshot
from envpg.core.space import Design
from envpg.errors import InputError

# Wide enough for rows that were rounded to float32; they are renormalised.
SUM_TOLERANCE = 1e-5


class Tables(NamedTuple):
    """A finite MDP at one design. Rows of terminal states and invalid actions are ignored."""

    successors: ArrayLike  # [state, action, outcome]
    probabilities: ArrayLike  # [state, action, outcome]
    costs: ArrayLike  # [state, action] or [state, action, outcome]
    start: ArrayLike  # [state]
    terminal: ArrayLike | None = None  # [state]
    valid: ArrayLike | None = None  # [state, action]


class _Arrays(NamedTuple):
    """Tables with every field present, and costs per outcome."""

    successors: Array
    probabilities: Array
    costs: Array
    start: Array
    terminal: Array
    valid: Array

    @property
    def live(self) -> Array:
        return self.valid & ~self.terminal[:, None]


class TabularModel(Model):
    """The model whose tables at each design are `tables(design)`, a function written with JAX."""

    tables: Callable[[Design], Tables]

    def action_values(self, step_design: Design, future_values: Array) -> Array:
        tables = self.at(step_design)
        return (tables.probabilities * (tables.costs + future_values[tables.successors])).sum(axis=-1)

    def start(self, design: Design) -> Array:
        return self.at(design).start

    def valid(self, design: Design) -> Array:
        return self.at(design).valid

    def terminal(self, design: Design) -> Array:
        return self.at(design).terminal

    def simulator(self, design: Design) -> Simulator:
        return TabularSimulator(self, _read(self, design).valid)

    def prepared(self, design: Design) -> "TabularModel":
        model = TabularModel(Snapshot(self.tables, design))
        _check(jax.tree.map(np.asarray, _read(model, design)), describe(design))
        return model

    def at(self, design: Design) -> _Arrays:
        """The tables with rows that sum to 1 at working precision, and harmless ignored rows."""
        tables = _completed(self.tables(design))
        live = tables.live[..., None]
        probabilities = jnp.where(live, tables.probabilities, 1.0)
        return tables._replace(
            successors=jnp.where(live, tables.successors, jnp.arange(len(live))[:, None, None]),
            probabilities=probabilities / probabilities.sum(axis=-1, keepdims=True),
            costs=jnp.where(live, tables.costs, 0.0),
            start=tables.start / tables.start.sum(),
        )


class TabularSimulator(eqx.Module, Simulator):
    model: TabularModel
    valid: Array

    @property
    def action_space(self) -> Discrete:  # type: ignore[override]
        return Discrete(self.valid.shape[1])

    @property
    def observation_space(self) -> Discrete:  # type: ignore[override]
        return Discrete(self.valid.shape[0])

    def reset(self, design: Design, key: PRNGKeyArray) -> Array:
        return draw(key, self.model.start(design))

    def step(self, state: Array, action: Array, design: Design, key: PRNGKeyArray) -> Step:
        tables = self.model.at(design)
        outcome = state, action, draw(key, tables.probabilities[state, action])
        successor = tables.successors[outcome]
        return Step(successor, tables.costs[outcome], tables.terminal[successor])

    def valid_actions(self, observation: Array) -> Array:
        return self.valid[observation]


@eqx.filter_jit
def _read(model: TabularModel, design: Design) -> _Arrays:
    return _completed(model.tables(design))


def _completed(tables: Tables) -> _Arrays:
    if not isinstance(tables, Tables):
        raise InputError("The function given to TabularModel must return envpg.Tables")
    successors = jnp.asarray(tables.successors)
    if successors.ndim != 3 or not jnp.issubdtype(successors.dtype, jnp.integer):
        raise InputError(
            f"successors must be integers of shape [state, action, outcome], got {successors.dtype} "
            f"of shape {successors.shape}"
        )
    shape = successors.shape

    def field(name: str, dtype: type, *shapes: tuple[int, ...], default: bool = False) -> Array:
        value = getattr(tables, name)
        array = jnp.full(shapes[0], default) if value is None else jnp.asarray(value, dtype)
        if array.shape not in shapes:
            raise InputError(
                f"{name} has shape {array.shape}, but successors of shape {shape} "
                f"need {' or '.join(map(str, shapes))}"
            )
        return array

    terminal = field("terminal", bool, shape[:1])
    return _Arrays(
        successors=successors.astype(jnp.int32),
        probabilities=field("probabilities", float, shape),
        costs=jnp.broadcast_to(jnp.atleast_3d(field("costs", float, shape[:2], shape)), shape),
        start=field("start", float, shape[:1]),
        terminal=terminal,
        valid=field("valid", bool, shape[:2], default=True) | terminal[:, None],
    )


def _check(tables: _Arrays, design: str) -> None:
    states = len(tables.start)
    faults: dict[str, Any] = {
        "has a cost that is not finite: mark a forbidden action in `valid`": ~np.isfinite(tables.costs),
        "has a negative or NaN probability": ~(tables.probabilities >= -SUM_TOLERANCE),
        "has probabilities that do not sum to 1": abs(tables.probabilities.sum(-1, keepdims=True) - 1)
        > SUM_TOLERANCE,
        f"has a successor outside 0 to {states - 1}": (tables.successors < 0) | (tables.successors >= states),
    }
    for fault, where in faults.items():
        for state, action in np.argwhere(where.any(axis=-1) & tables.live)[:1]:
            raise InputError(f"At {design}, state {state}, action {action} {fault}")
    for state in np.flatnonzero(~tables.valid.any(axis=-1))[:1]:
        raise InputError(f"State {state} has no valid action: allow one, or mark the state terminal")
    if not ((tables.start >= -SUM_TOLERANCE).all() and abs(tables.start.sum() - 1) <= SUM_TOLERANCE):
        raise InputError(f"At {design}, start must hold probabilities that sum to 1")
