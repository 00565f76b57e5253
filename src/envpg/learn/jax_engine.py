"""Stepping many lanes of a simulator written in JAX."""

import inspect
from collections.abc import Container, Iterator
from contextlib import contextmanager
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from envpg.core.constraints import Constraints, selected
from envpg.core.findings import PER_EPISODE, Check, Finding, idle_findings
from envpg.core.problem import Problem
from envpg.core.python_state import attributes, plain_values
from envpg.core.sampling import new_key
from envpg.core.simulator import Simulator, Step
from envpg.core.snapshot import Snapshot, pure
from envpg.core.space import Design, DesignSpace
from envpg.errors import InputError
from envpg.learn.actions import Choices, actions_of, blank_action
from envpg.learn.senses import Senses, leaves_of

# Folded into a step's key. A simulator that does so itself uses small numbers.
ENDING_STREAM = 2**31 - 1


class JaxEngine(eqx.Module):
    """Every argument has a leading axis of lanes."""

    _reset: Snapshot
    _step: Snapshot
    _observe: Snapshot
    perturbed: tuple[str, ...]

    # A state is a value, so it can be stepped twice; and lanes run in lock step, wanted or not.
    copyable = steps_idle_lanes = True

    @staticmethod
    def of(problem: Problem, simulator: Simulator, limits: Constraints) -> tuple["JaxEngine", Senses]:
        actions = actions_of(getattr(simulator, "action_space", None))
        design, key = problem.example_design(), new_key(0)
        _check_signatures(simulator)
        for name, kind in problem.design.items():
            if kind.discrete and np.abs([kind.low, kind.high]).max(initial=0) ** 2 >= 2**31:
                raise InputError(
                    f"A learner's integers have 32 bits, in which {name!r} could not be "
                    "squared: count it in larger units"
                )
        reset = pure("reset", eqx.Partial(_reset, simulator), design, key)
        at_reset = plain_values(attributes(simulator), 0)
        step = pure(
            "step",
            eqx.Partial(_step, simulator, limits.auxiliary),
            reset.results,
            blank_action(actions),
            design,
            key,
        )
        _refuse_kept_state(simulator, at_reset, design)
        observe = pure("observe", eqx.Partial(_observe, simulator), reset.results, design)
        hooks = Snapshot(eqx.Partial(_hooks, simulator), observe.results, design)
        leaves = leaves_of(observe.results, simulator.observation_space, actions)
        senses = Senses(
            leaves, actions, problem.objective.horizon, hooks if jax.tree.leaves(hooks.results) else None
        )
        perturbed = tuple(name for name, kind in problem.design.items() if not kind.discrete)
        return JaxEngine(reset, step, observe, perturbed), senses

    @contextmanager
    def opened(self, lanes: int, steps_so_far: int) -> Iterator["JaxEngine"]:
        yield self

    @contextmanager
    def running(self) -> Iterator[None]:
        """Around compiled code that steps. It raises nothing: its faults show as NaN."""
        yield

    @property
    def state(self) -> Any:
        return self._reset.results

    @property
    def start_varies(self) -> bool:
        """Whether a parameter that is perturbed can affect the first state."""
        return self._reset.reads((self._marks(self.perturbed), False))

    @property
    def random(self) -> bool:
        state, design = jax.tree.map(lambda _: False, self.state), self._marks(())
        return self._reset.reads((design, True)) or self._step.reads((state, False, design, True))

    def _marks(self, names: Container[str]) -> dict[str, bool]:
        return {name: name in names for name in self._reset.arguments[0]}

    def reset(self, where: Array, states: Any, space: DesignSpace, units: Array, keys: PRNGKeyArray) -> Any:
        return select(where, jax.vmap(self._reset)(space.from_unit(units), keys), states)

    def step(
        self, where: Array, states: Any, actions: Array, space: DesignSpace, units: Array, keys: PRNGKeyArray
    ) -> Step:
        step = jax.vmap(self._step)(states, actions, space.from_unit(units), keys)
        return step._replace(terminated=jax.vmap(_ended)(step.terminated, keys))

    def observe(self, states: Any, designs: Design) -> Any:
        return jax.vmap(self._observe)(states, designs)

    def reads(self, name: str, senses: Senses) -> bool:
        """Whether a parameter enters any program. If not, it surely has no effect."""
        state, marks = jax.tree.map(lambda _: False, self.state), self._marks([name])
        uses = [
            (self._reset, (marks, False)),
            (self._step, (state, False, marks, False)),
            (self._observe, (state, marks)),
        ]
        if senses.hooks and name not in self.perturbed:
            uses.append((senses.hooks, (jax.tree.map(lambda _: False, self._observe.results), marks)))
        return any(function.reads(arguments) for function, arguments in uses)

    def inspect(self, problem: Problem, senses: Senses) -> Check:
        """What the programs themselves show, without taking a step."""

        state = jax.tree.map(lambda _: False, self.state)
        free = [name for name, kind in problem.design.items() if (kind.low < kind.high).any()]
        findings = idle_findings([name for name in free if not self.reads(name, senses)], len(free))
        # A critic may never learn what a start that holds the design is worth, unless states are few.
        # And a step at the nominal design says nothing of what a better sensor would show.
        at_reset = self.start_varies and not senses.count
        in_view = self._observe.reads((state, self._marks(self.perturbed)))
        reasons = {
            "reset uses the design": at_reset,
            "observe uses the design": in_view,
            "observe hides part of the state": self._hides_state(),
        }
        for reason in filter(reasons.get, reasons):
            return Check((*findings, Finding("note", reason, PER_EPISODE)), "episode")
        return Check(tuple(findings))

    def _hides_state(self) -> bool:
        """Whether it surely does. A critic would then credit what it sees with what it cannot."""
        leaves, structure = jax.tree.flatten(self.state)
        seen = [
            self._observe.reads((jax.tree.unflatten(structure, marks), self._marks(())))
            for marks in np.eye(len(leaves), dtype=bool)
        ]
        shown = sum(leaf.size for leaf in jax.tree.leaves(self._observe.results))
        return not all(seen) or shown < sum(leaf.size for leaf in leaves)


def select(where: Array, chosen: Any, other: Any) -> Any:
    """Lane by lane, one of two pytrees."""
    return jax.tree.map(lambda *pair: jax.vmap(jnp.where)(where, *pair), chosen, other)


def _check_signatures(simulator: Simulator) -> None:
    for name in ("reset", "step", "observe", "valid_actions", "action_features"):
        _, *wanted = inspect.signature(getattr(Simulator, name)).parameters
        try:
            inspect.signature(getattr(simulator, name)).bind(*wanted)
        except TypeError:
            raise InputError(f"A Simulator's {name} takes (self, {', '.join(wanted)})") from None


def _refuse_kept_state(simulator: Simulator, at_reset: dict[str, Any], design: Design) -> None:
    """An attribute that `step` changes and `reset` puts back is part of the state."""
    stepped = plain_values(attributes(simulator), 0)
    if changed := [name for name, value in at_reset.items() if stepped.get(name) != value]:
        Snapshot(eqx.Partial(_reset, simulator), design, new_key(0))
        again = plain_values(attributes(simulator), 0)
        for name in (name for name in changed if again.get(name) == at_reset[name]):
            raise InputError(
                f"step changes self.{name}, but Python runs only while JAX compiles: keep it in the state"
            )


def _reset(simulator: Simulator, design: Design, key: PRNGKeyArray) -> Any:
    # An explicit type drops JAX's weak typing, which would differ between a reset and a step.
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), simulator.reset(design, key))


def _step(
    simulator: Simulator,
    bounded: tuple[str, ...],
    state: Any,
    action: Array,
    design: Design,
    key: PRNGKeyArray,
) -> Step:
    step = simulator.step(state, action, design, key)
    if not isinstance(step, Step):
        raise InputError("Simulator.step must return envpg.Step(state, cost, terminated)")
    if jax.tree.map(jnp.shape, step.state) != jax.tree.map(jnp.shape, state):
        raise InputError(
            f"step returns a state of shape {jax.tree.map(jnp.shape, step.state)}, but reset returns "
            f"{jax.tree.map(jnp.shape, state)}: they must agree"
        )
    auxiliary = selected(bounded, step.auxiliary_costs)
    for name, value in zip(
        ("cost", "terminated", *bounded), (step.cost, step.terminated, *auxiliary), strict=True
    ):
        if jnp.size(value) != 1:
            raise InputError(f"A Step's {name} must be one number, got shape {jnp.shape(value)}")
    return Step(
        jax.tree.map(_cast_like, step.state, state),
        jnp.asarray(step.cost, jnp.float32).reshape(()),
        jnp.reshape(step.terminated, ()),
        jnp.array([jnp.reshape(cost, ()) for cost in auxiliary], jnp.float32),
    )


def _ended(terminated: Array, key: PRNGKeyArray) -> Array:
    """A fraction is the probability of ending."""
    if not jnp.issubdtype(terminated.dtype, jnp.floating):
        return terminated.astype(bool)
    return jax.random.uniform(jax.random.fold_in(key, ENDING_STREAM)) < terminated


def _cast_like(new: Any, old: Array) -> Array:
    if jnp.result_type(new, old) != old.dtype:
        raise InputError(
            f"reset returns a state of type {old.dtype} where step returns {jnp.result_type(new)}: "
            "give them one type, for example 0.0 in place of 0"
        )
    return jnp.asarray(new, old.dtype)


def _observe(simulator: Simulator, state: Any, design: Design) -> Any:
    return jax.tree.map(jnp.asarray, simulator.observe(state, design))


def _hooks(simulator: Simulator, observation: Any, design: Design) -> tuple[Array | None, Array | None]:
    actions = actions_of(simulator.action_space)
    features = simulator.action_features(observation, design)
    valid = simulator.valid_actions(observation, design)
    if not isinstance(actions, Choices) and not (features is None and valid is None):
        raise InputError("valid_actions and action_features need Discrete or MultiDiscrete actions")
    if valid is not None and jnp.shape(valid := jnp.asarray(valid, bool)) != (actions.outputs,):
        raise InputError(f"valid_actions must have shape ({actions.outputs},), got {valid.shape}")
    features = None if features is None else jnp.asarray(features, float)
    if features is not None and features.shape[:-1] != (actions.outputs,):
        raise InputError(
            f"action_features must have shape ({actions.outputs}, features), got {features.shape}"
        )
    return features, valid
