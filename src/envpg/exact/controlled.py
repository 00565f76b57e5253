"""A model under a user's controller: a closed loop, which is a model with one action in each state."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NoReturn

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters.partial_eval import dce_jaxpr
from jaxtyping import Array

from envpg.core.compiling import compiled
from envpg.core.model import Model
from envpg.core.parameters import Floats
from envpg.core.policy import Table, TablePolicy, table_policy
from envpg.core.problem import Problem
from envpg.core.snapshot import Snapshot
from envpg.core.space import Design
from envpg.core.tabular import SUM_TOLERANCE
from envpg.core.transitions import Transitions
from envpg.errors import InputError
from envpg.exact.chain import under


class ClosedLoop(Model):
    """The plant's backup averaged over the rule's choice, so its gradient includes Theorem 1's score term."""

    plant: Model
    rule: (
        Snapshot  # from the design and the valid actions to actions [state] or probabilities [state, action]
    )
    plant_names: tuple[str, ...] = eqx.field(static=True)
    plant_code: Any = eqx.field(static=True)
    is_interior: bool = eqx.field(static=True, default=False)

    @property
    def part(self) -> Model:
        """The rule always sees the whole plant, of which this model may be the interior."""
        return self.plant.interior() if self.is_interior else self.plant

    def of_plant(self, design: Design) -> Design:
        return {name: design[name] for name in self.plant_names}

    def action_values(self, step_design: Design, future_values: Array) -> Array:
        return self._mean(step_design, self.part.action_values(self.of_plant(step_design), future_values))

    def auxiliary_costs(self, step_design: Design) -> Mapping[str, Array]:
        costs = self.part.auxiliary_costs(self.of_plant(step_design))
        return {name: self._mean(step_design, each) for name, each in costs.items()}

    def start(self, design: Design) -> Array:
        return self.part.start(self.of_plant(design))

    def valid(self, design: Design) -> Array:
        return jnp.ones((len(self.terminal(design)), 1), bool)

    def terminal(self, design: Design) -> Array:
        return self.part.terminal(self.of_plant(design))

    def simulator(self, design: Design) -> NoReturn:
        raise NotImplementedError("Sample the plant, and let the controller act on it")

    def interior(self) -> ClosedLoop:
        return replace(self, is_interior=True)

    def code(self, design: Design) -> Any:
        return self.plant_code

    def faulty(self, design: Design) -> Array:
        return jnp.maximum(self.plant.faulty(self.of_plant(design)), 2 * self.choices(design)[2].any())

    def verify(self, design: Design) -> None:
        self.plant.verify(self.of_plant(design))
        given, valid, illegal, _ = jax.device_get(_choices(self, design))
        for state in np.flatnonzero(illegal)[:1]:
            choice, allowed = given[state], f"the valid actions are {np.flatnonzero(valid[state]).tolist()}"
            if not choice.ndim:
                raise InputError(f"the controller takes action {choice} in state {state}, where {allowed}")
            for action in np.flatnonzero(~(choice >= -SUM_TOLERANCE) | (choice != 0) & ~valid[state])[:1]:
                raise InputError(
                    f"the controller gives action {action} the probability {choice[action]:.6g} in state "
                    f"{state}, where {allowed}. A rule gets them if it has an argument `mask`"
                )
            raise InputError(f"the controller's probabilities in state {state} sum to {choice.sum():.6g}")

    def choices(self, design: Design) -> tuple[Array, Array, Array, Array]:
        """What the rule returns, the valid actions, where the rule is illegal, and its cleaned policy."""
        valid, live = self.plant.valid(self.of_plant(design)), ~self.plant.terminal(self.of_plant(design))
        given = self.rule(design, valid)
        if given.ndim == 1:
            policy = given.clip(0, valid.shape[1] - 1).astype(jnp.int32)
            legal = (policy == given) & under(policy, valid)
        else:
            policy = jnp.where(valid & live[:, None], given, 0.0)
            sums = policy.sum(axis=-1)
            in_range = (policy >= -SUM_TOLERANCE) & (abs(given - policy) <= SUM_TOLERANCE)
            legal = in_range.all(axis=-1) & (abs(sums - 1) <= SUM_TOLERANCE)
            policy /= jnp.where(live, sums, 1.0)[:, None]
        return given, valid, live & ~legal, policy

    def policy_table(self, design: Design) -> Table:
        """The controller as a table over the plant's actions."""
        policy = np.asarray(_choices(self, design)[3])
        return TablePolicy(policy.astype(int)) if policy.ndim == 1 else table_policy(policy.clip(0))

    def _mean(self, design: Design, per_action: Array) -> Array:
        return under(self.choices(design)[3][: len(per_action)], per_action)[:, None]


class _ClosedLoopTable(ClosedLoop):
    """For a plant that lists its outcomes. Whether a model overrides `table` decides how it is solved."""

    def table(self, design: Design) -> tuple[Array, Transitions] | None:
        if (table := self.part.table(self.of_plant(design))) is None:
            return None
        costs, transitions = table
        return self._mean(design, costs), transitions.under(self.choices(design)[3][: len(costs)])


_choices = compiled(ClosedLoop.choices)


def prepared_plant(problem: Problem) -> tuple[Model, Design, Any]:
    """The problem's model fit to compile, an example of the design that it gets, and its code."""
    if not isinstance(problem.dynamics, Model):
        raise InputError('Exact answers need a Model, but this problem has a Simulator: use method="learn"')
    example = problem.example_design()
    design = {name: example[name] for name in problem.plant_design}
    # Equinox takes longer to bind a method than a small model takes to solve.
    kind = type(problem.dynamics)
    plant = kind.prepared(problem.dynamics, design)
    return plant, design, kind.code(plant, design)


def closed_loop(problem: Problem, plant: Model, plant_design: Design, code: Any) -> ClosedLoop:
    """The problem's controller on its `prepared_plant`."""
    controller = problem.controller
    assert controller is not None
    if controller.memory is not None or "time" in controller.keywords:
        raise InputError(
            "On a model, an exact answer needs a rule of the state alone, without `memory` or `time`: "
            'use method="learn"'
        )
    valid = np.ones(jax.eval_shape(plant.valid, plant_design).shape, bool)
    with controller.stateless():
        in_every_state = eqx.Partial(_in_every_state, "mask" in controller.keywords, controller.rule)
        rule = Snapshot(in_every_state, problem.example_design(), valid)
    kind = ClosedLoop if type(plant).table is Model.table else _ClosedLoopTable
    return kind(plant, rule, tuple(plant_design), code)


def controller_table(problem: Problem, numbers: Floats) -> Table:
    """A controlled problem's policy at a design, as a table over the model's own actions."""
    with jax.enable_x64(True):
        model, design = closed_loop(problem, *prepared_plant(problem)), problem.space.decode(numbers)
        model.verify(design)
        return model.policy_table(design)


def thresholds(problem: Problem, model: Model) -> list[str]:
    """The free `Real` parameters that a controller's choice depends on, though its derivative does not."""
    if not isinstance(model, ClosedLoop):
        return []
    design = problem.example_design()
    names = [
        name for name, kind in problem.design.items() if not kind.discrete and np.any(kind.low < kind.high)
    ]
    valid = np.ones(jax.eval_shape(model.plant.valid, model.of_plant(design)).shape, bool)

    def choices(*values: Array) -> Array:
        return 1.0 * model.rule({**design, **dict(zip(names, values, strict=True))}, valid)

    values = [design[name] for name in names]
    program = jax.make_jaxpr(lambda primals, tangents: jax.jvp(choices, primals, tangents))(values, values)
    _, used = dce_jaxpr(program.jaxpr, [True, True])
    return [name for place, name in enumerate(names) if used[place] and not used[len(names) + place]]


def _in_every_state(takes_mask: bool, rule: Any, design: Design, valid: Array) -> Array:
    states, actions = valid.shape

    def choice(state: Any) -> Any:
        return rule(state, design, mask=valid[state]) if takes_mask else rule(state, design)

    try:
        returned = jax.vmap(lambda state: _as_array(choice(state)))(jnp.arange(states))
    except TypeError, IndexError:  # Plain Python, such as `if` or a list lookup, needs the state as an int.
        returned = _as_array([choice(state) for state in range(states)])
    if returned.shape == (states, actions):
        return returned.astype(float)
    if returned.shape == (states,) and returned.dtype.kind in "biu":
        return returned.astype(int)
    raise InputError(
        f"On a model, a rule must return an action's index as an integer, or the probabilities of all "
        f"{actions} actions: got {returned.dtype} of shape {returned.shape[1:]}"
    )


def _as_array(returned: Any) -> Array:
    try:
        return jnp.asarray(returned)
    except TypeError, ValueError:
        raise InputError("A rule must return an action in every state, or probabilities in all") from None
