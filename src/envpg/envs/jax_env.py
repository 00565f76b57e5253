"""A simulator written in JAX as a vector environment. Its loops are compiled."""

import inspect
from collections.abc import Callable, Container
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from envpg.core.compiling import compiled_float32, is_key
from envpg.core.constraints import Constraints, selected
from envpg.core.findings import PER_EPISODE, Check, Finding, idle_findings
from envpg.core.problem import Problem
from envpg.core.python_state import attributes, plain_values
from envpg.core.sampling import users_key
from envpg.core.simulator import Simulator, Step
from envpg.core.snapshot import Snapshot, pure
from envpg.core.space import Design, DesignSpace
from envpg.envs.actions import DiscreteActions, actions_of, blank_action
from envpg.envs.encoder import ObservationEncoder, leaves_of
from envpg.errors import InputError

# Folded into a step's key. A simulator that does so itself uses small numbers.
ENDING_STREAM = 2**31 - 1
# Flipped in a reset's seeds, so that its key differs from the first step's.
RESET_BITS = np.array([0, 2**31], np.uint32)


class JaxEnv(eqx.Module):
    _reset: Snapshot
    _step: Snapshot
    _observe: Snapshot
    space: DesignSpace
    has_actions: bool

    copyable = True

    @staticmethod
    def of(
        problem: Problem, simulator: Simulator, constraints: Constraints
    ) -> tuple[JaxEnv, ObservationEncoder]:
        actions, key = actions_of(simulator.action_space), users_key([0, 0])
        design = problem.plant_example()
        _check_signatures(simulator)
        for name, kind in problem.design.items():
            if kind.discrete and np.abs([kind.low, kind.high]).max(initial=0) ** 2 >= 2**31:
                raise InputError(
                    f"A learner's integers have 32 bits, in which {name!r} could not be "
                    "squared: count it in larger units"
                )
        reset = pure("reset", eqx.Partial(_reset, simulator), design, key)
        at_reset = plain_values(attributes(simulator), 0)
        stepping = eqx.Partial(_step, simulator, constraints.auxiliary)
        step = pure("step", stepping, reset.results, blank_action(actions), design, key)
        _refuse_kept_state(simulator, at_reset, design)
        observe = pure("observe", eqx.Partial(_observe, simulator), reset.results, design)
        hooks = Snapshot(eqx.Partial(_hooks, simulator), observe.results, design)
        leaves = leaves_of(observe.results, simulator.observation_space, actions)
        encoder = ObservationEncoder(
            leaves, actions, problem.objective.horizon, hooks if jax.tree.leaves(hooks.results) else None
        )
        return JaxEnv(reset, step, observe, problem.space, simulator.action_space is not None), encoder

    def opened(self, num_envs: int, steps_so_far: int) -> AbstractContextManager[JaxEnv]:
        return nullcontext(self)

    def blank_states(self, num_envs: int) -> Any:
        # NumPy needs no compiling, but has no type for a key.
        return jax.tree.map(
            lambda x: (jnp if is_key(x) else np).zeros((num_envs, *x.shape), x.dtype), self._reset.results
        )

    def reset(self, where: Array, states: Any, units: Array, seeds: Array) -> Any:
        first = jax.vmap(self._reset)(self.space.from_unit(units), users_key(seeds ^ RESET_BITS))
        return select(where, first, states)

    def step(self, where: Any, states: Any, actions: Array, units: Array, seeds: Array) -> Step:
        keys = users_key(seeds)
        step = jax.vmap(self._step)(states, actions, self.space.from_unit(units), keys)
        return step._replace(terminated=jax.vmap(_ended)(step.terminated, keys))

    def observe(self, states: Any, units: Array) -> Any:
        return jax.vmap(self._observe)(states, self.space.from_unit(units))

    def steps_taken(self, active: np.ndarray) -> int:
        """All environments step together, wanted or not."""
        return int(active.any(axis=1).sum()) * active.shape[1]

    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return compiled_float32(function)(*arguments)

    def scan(
        self, step: Callable[..., Any], carry: Any, inputs: Any, until: Callable[..., Any] | None
    ) -> Any:
        if until is None:
            return jax.lax.scan(step, carry, inputs)
        step = jax.jit(step)  # So that it is traced once.

        def guarded(carry: Any, row: Any) -> Any:
            blank = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), jax.eval_shape(step, carry, row)[1])
            return jax.lax.cond(until(carry), lambda: (carry, blank), lambda: step(carry, row))

        return jax.lax.scan(guarded, carry, inputs)

    def while_loop(self, condition: Callable[..., Any], body: Callable[..., Any], carry: Any) -> Any:
        return jax.lax.while_loop(condition, body, carry)

    def partial(self, function: Callable[..., Any], *fixed: Any) -> Callable[..., Any]:
        return partial(function, *fixed)

    @property
    def observation(self) -> Any:
        """The shapes and types of one."""
        return self._observe.results

    @property
    def random(self) -> bool:
        design = self._marks(())
        return self._reset.reads((design, True)) or self._step.reads((self._no_state, False, design, True))

    @property
    def start_varies(self) -> bool:
        """Whether a parameter that is perturbed can affect the first state."""
        return self._reset.reads((self._marks(self._perturbed), False))

    def reads(self, name: str, encoder: ObservationEncoder) -> bool:
        """Whether a parameter enters any program. If not, it surely has no effect."""
        state, marks = self._no_state, self._marks([name])
        uses = [
            (self._reset, (marks, False)),
            (self._step, (state, False, marks, False)),
            (self._observe, (state, marks)),
        ]
        if encoder.hooks and name not in self._perturbed:
            uses.append((encoder.hooks, (jax.tree.map(lambda _: False, self._observe.results), marks)))
        return any(function.reads(arguments) for function, arguments in uses)

    def inspect(self, problem: Problem, encoder: ObservationEncoder) -> Check:
        """What the programs themselves show, without taking a step."""
        free = [name for name, kind in problem.plant_design.items() if (kind.low < kind.high).any()]
        unread = [name for name in free if not self.reads(name, encoder)]
        findings = idle_findings(unread, len(free))
        # A critic may never learn what a start that holds the design is worth, unless states are few.
        # And a step at the nominal design says nothing of what a better sensor would show.
        reasons = {
            "reset uses the design": self.start_varies and not encoder.count,
            "observe uses the design": self._observe.reads((self._no_state, self._marks(self._perturbed))),
            "observe hides part of the state": self._hides_state(),
        }
        for reason in filter(reasons.get, reasons):
            return Check((*findings, Finding("note", reason, PER_EPISODE)), "episode")
        return Check(tuple(findings))

    @property
    def _perturbed(self) -> list[str]:
        return [slot.name for slot in self.space.layout.slots if not slot.discrete]

    @property
    def _no_state(self) -> Any:
        return jax.tree.map(lambda _: False, self._reset.results)

    def _marks(self, names: Container[str]) -> dict[str, bool]:
        return {name: name in names for name in self._reset.arguments[0]}

    def _hides_state(self) -> bool:
        """Whether it surely does. A critic would then credit what it sees with what it cannot."""
        leaves, structure = jax.tree.flatten(self._reset.results)
        seen = [
            self._observe.reads((jax.tree.unflatten(structure, marks), self._marks(())))
            for marks in np.eye(len(leaves), dtype=bool)
        ]
        shown = sum(leaf.size for leaf in jax.tree.leaves(self._observe.results))
        return not all(seen) or shown < sum(leaf.size for leaf in leaves)


def select(where: Array, chosen: Any, other: Any) -> Any:
    """For each environment, one of two pytrees."""
    return jax.tree.map(lambda *pair: jax.vmap(jnp.where)(where, *pair), chosen, other)


def _check_signatures(simulator: Simulator) -> None:
    for name in ("reset", "step", "observe", "valid_actions", "action_features"):
        _, *wanted = inspect.signature(getattr(Simulator, name)).parameters
        advice = ""
        if name == "step" and simulator.action_space is None:
            wanted.remove("action")
            advice = " if it has no action_space. To take an action, give it one"
        try:
            inspect.signature(getattr(simulator, name)).bind(*wanted)
        except TypeError:
            raise InputError(f"A Simulator's {name} takes (self, {', '.join(wanted)}){advice}") from None


def _refuse_kept_state(simulator: Simulator, at_reset: dict[str, Any], design: Design) -> None:
    """An attribute that `step` changes and `reset` puts back is part of the state."""
    stepped = plain_values(attributes(simulator), 0)
    if changed := [name for name, value in at_reset.items() if stepped.get(name) != value]:
        Snapshot(eqx.Partial(_reset, simulator), design, users_key([0, 0]))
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
    given: Any = (state, design, key) if simulator.action_space is None else (state, action, design, key)
    step = simulator.step(*given)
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
    if not isinstance(actions, DiscreteActions) and not (features is None and valid is None):
        raise InputError("valid_actions and action_features need Discrete or MultiDiscrete actions")
    if valid is not None and jnp.shape(valid := jnp.asarray(valid, bool)) != (actions.outputs,):
        raise InputError(f"valid_actions must have shape ({actions.outputs},), got {valid.shape}")
    features = None if features is None else jnp.asarray(features, float)
    if features is not None and features.shape[:-1] != (actions.outputs,):
        raise InputError(
            f"action_features must have shape ({actions.outputs}, features), got {features.shape}"
        )
    return features, valid
