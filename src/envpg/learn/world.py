"""A user's simulator as the learner sees it: checked, frozen, and taking designs from the unit cube."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Discrete
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PRNGKeyArray

from envpg.core.problem import Problem
from envpg.core.sampling import new_key
from envpg.core.simulator import Simulator, Step
from envpg.core.snapshot import Snapshot
from envpg.core.space import Design, DesignSpace
from envpg.errors import InputError


class Senses(eqx.Module):
    """What a network is told about an observation."""

    encode: Snapshot
    actions: int
    observations: int | None  # how many there are, where they are a finite set

    def __call__(self, observation: Any, design: Design) -> tuple[Array, Array]:
        """Network inputs, in one row or a row per action, and the mask of valid actions."""
        return self.encode(observation, design)

    def checked(self, observation: Any) -> Any:
        """A user's observation in the simulator's own types, if it has the right shape."""
        expected = self.encode.arguments[0]
        try:
            return jax.tree.map(lambda like, part: np.asarray(part, like.dtype).reshape(like.shape), expected, observation)
        except (TypeError, ValueError) as error:
            shapes = jax.tree.map(lambda like: like.shape, expected)
            raise InputError(f"An observation has shape {shapes}, got {observation!r}") from error


class World(eqx.Module):
    space: DesignSpace
    senses: Senses
    discount: np.ndarray
    build_cost: Callable[[Design], Array]
    _reset: Snapshot
    _step: Snapshot
    _observe: Snapshot

    def __init__(self, problem: Problem) -> None:
        simulator = problem.dynamics
        assert isinstance(simulator, Simulator), "The learner is never handed a model"
        actions = _count(getattr(simulator, "action_space", None))
        if actions is None:
            raise InputError("A Simulator needs an action_space, such as gymnasium.spaces.Discrete(4)")
        design, key = problem.example_design(), new_key(0)

        self.space = problem.space
        self.discount = np.array(problem.objective.discount, dtype=float)
        self.build_cost = problem.prepared_build_cost(design)
        self._reset = Snapshot(eqx.Partial(_reset, simulator), design, key)
        state = self._reset.results
        self._step = Snapshot(eqx.Partial(_step, simulator), state, np.int32(0), design, key)
        self._observe = Snapshot(eqx.Partial(_observe, simulator), state, design)
        encode = Snapshot(eqx.Partial(_encode, simulator), self._observe.results, design)
        self.senses = Senses(encode, actions, _count(simulator.observation_space))

    @property
    def observation(self) -> Any:
        """The shape and type of an observation."""
        return self._observe.results

    def blank_states(self, count: int) -> Any:
        return jax.tree.map(lambda leaf: jnp.zeros((count, *leaf.shape), leaf.dtype), self._reset.results)

    def reset(self, unit: Array, key: PRNGKeyArray) -> Any:
        return self._reset(self.space.from_unit(unit), key)

    def step(self, state: Any, action: Array, unit: Array, key: PRNGKeyArray) -> Step:
        return self._step(state, action, self.space.from_unit(unit), key)

    def observe(self, states: Any, unit: Array) -> Any:
        """The observations of a batch of states."""
        return jax.vmap(self._observe, (0, None))(states, self.space.from_unit(unit))

    def sense(self, observations: Any, unit: Array) -> tuple[Array, Array]:
        """Network inputs and valid actions for a batch of observations."""
        return jax.vmap(self.senses, (0, None))(observations, self.space.from_unit(unit))

    def lookup(self, function: Callable[[Any], Any], uses: int) -> Callable[[Any], Any]:
        """A function of a batch of observations, tabulated if there are fewer of those than `uses`."""
        count = self.senses.observations
        if count is None or count > uses:
            return function
        table = function(jnp.arange(count, dtype=jnp.int32))
        return lambda observations: jax.tree.map(lambda column: column[observations], table)


def _count(space: object) -> int | None:
    if not isinstance(space, Discrete):
        return None
    if space.start != 0:
        raise InputError(f"{space} must count from 0: add its start inside the simulator")
    return int(space.n)


def _reset(simulator: Simulator, design: Design, key: PRNGKeyArray) -> Any:
    # An explicit type drops JAX's weak typing, which would differ between a reset and a step.
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), simulator.reset(design, key))


def _step(simulator: Simulator, state: Any, action: Array, design: Design, key: PRNGKeyArray) -> Step:
    step = simulator.step(state, action, design, key)
    if not isinstance(step, Step):
        raise InputError("Simulator.step must return envpg.Step(state, cost, terminated)")
    if jax.tree.map(jnp.shape, step.state) != jax.tree.map(jnp.shape, state):
        raise InputError(
            f"step returns a state of shape {jax.tree.map(jnp.shape, step.state)}, but reset returns "
            f"{jax.tree.map(jnp.shape, state)}: they must agree"
        )
    for name in ("cost", "terminated"):
        if jnp.size(getattr(step, name)) != 1:
            raise InputError(f"Step.{name} must be one number, got shape {jnp.shape(getattr(step, name))}")
    return Step(
        jax.tree.map(_cast_like, step.state, state),
        jnp.asarray(step.cost, jnp.float32).reshape(()),
        jnp.asarray(step.terminated, bool).reshape(()),
    )


def _cast_like(new: Any, old: Array) -> Array:
    if jnp.result_type(new, old) != old.dtype:
        raise InputError(
            f"reset returns a state of type {old.dtype} where step returns {jnp.result_type(new)}: "
            "give them one type, for example 0.0 in place of 0"
        )
    return jnp.asarray(new, old.dtype)


def _observe(simulator: Simulator, state: Any, design: Design) -> Any:
    observation = jax.tree.map(jnp.asarray, simulator.observe(state, design))
    if not isinstance(simulator.observation_space, Discrete):
        return observation
    if getattr(observation, "shape", None) != () or not jnp.issubdtype(observation.dtype, jnp.integer):
        raise InputError(f"With observation_space {simulator.observation_space}, observe must give one integer")
    return observation.astype(jnp.int32)


def _encode(simulator: Simulator, observation: Any, design: Design) -> tuple[Array, Array]:
    actions = _count(simulator.action_space)
    valid = simulator.valid_actions(observation)
    valid = jnp.ones(actions, bool) if valid is None else jnp.asarray(valid, bool)
    if valid.shape != (actions,):
        raise InputError(f"valid_actions must have shape ({actions},), got {valid.shape}")
    features = simulator.action_features(observation, design)
    if features is not None:
        if features.ndim != 2 or len(features) != actions:
            raise InputError(f"action_features must have shape ({actions}, features), got {features.shape}")
        return jnp.asarray(features, jnp.float32), valid
    if isinstance(simulator.observation_space, Discrete):
        return observation.reshape(1, 1), valid
    return ravel_pytree(observation)[0].astype(jnp.float32)[None], valid
