"""Stepping many lanes of a simulator outside JAX, from inside compiled code, so that one loop serves both."""

import itertools
import math
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jaxtyping import Array, PRNGKeyArray

from envpg.core.constraints import Constraints
from envpg.core.external import ExternalSimulator, Orders, Pool, SimulatorFault, Task
from envpg.core.host_calls import HostCall, guarded
from envpg.core.problem import Problem
from envpg.core.simulator import Step
from envpg.core.space import Design, DesignSpace
from envpg.core.transcript import Episode, Transcript
from envpg.learn.actions import actions_of
from envpg.learn.jax_engine import select
from envpg.learn.seen_masks import MOST_ENTRIES, SeenMasks
from envpg.learn.senses import Leaf, Senses, leaves_of, nested


@dataclass
class _Session:
    pool: Pool
    source: "_Source"
    steps: int = 0
    fault: BaseException | None = None
    episode: Episode = field(default_factory=list)  # of the first copy

    def answer(self, stepping: bool, copies: np.ndarray, units: np.ndarray, values: np.ndarray) -> np.ndarray:
        source = self.source
        orders = Orders(copies, source.space.numbers(units.astype(float)), values)
        self.steps += stepping * copies.size
        rows = self.pool.step(orders) if stepping else self.pool.reset(orders)
        observed = rows[:, stepping * (2 + len(source.task.auxiliary)) :]
        self.episode = source.transcript.note(self.episode, stepping, orders, rows)
        if source.masks is not None:
            discrete = orders.numbers[:, source.space.discrete]
            counted = (discrete == discrete[0]).all(axis=1) & ~(stepping & (rows[:, 1] != 0))
            source.masks.note(discrete[0], observed[counted])
        if source.centres is not None:
            observed -= source.centres
        return rows

    def abort(self, fault: BaseException) -> None:
        """Every later call gives NaN, at which compiled code stops."""
        self.fault = fault


# Compiled code names its pool by number, so that one program serves every pool.
_SESSIONS: dict[int, _Session] = {}
_NUMBERS = itertools.count()


@dataclass(frozen=True)
class _Source:
    """Held apart from what is compiled: all sources compare equal."""

    simulator: ExternalSimulator
    task: Task
    space: DesignSpace
    centres: np.ndarray | None
    transcript: Transcript
    masks: SeenMasks | None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Source)

    def __hash__(self) -> int:
        return 0


class HostEngine(eqx.Module):
    """The state of a lane is its last observation; the pool holds the rest."""

    source: _Source
    leaves: tuple[Leaf, ...]
    structure: Any = eqx.field(static=True)
    auxiliary: int
    session: np.ndarray

    copyable = steps_idle_lanes = start_varies = False

    @staticmethod
    def of(
        problem: Problem, simulator: ExternalSimulator, limits: Constraints
    ) -> tuple["HostEngine", Senses]:
        observation_space, action_space, separate_mask, centres, *_ = simulator.traits
        example, actions = jax.tree.map(_example, nested(observation_space)), actions_of(action_space)
        leaves = _centred(leaves_of(example, observation_space, actions), centres)
        senses = Senses(leaves, actions, problem.objective.horizon, separate_mask=separate_mask)
        task = Task(problem.space.layout, problem.objective, limits.auxiliary)
        transcript = Transcript(problem.space.discrete, 1 + limits.expected)
        source = _Source(simulator, task, problem.space, centres, transcript, _seen_masks(senses))
        return HostEngine(
            source, leaves, jax.tree.structure(example), limits.expected, np.array(-1, np.int32)
        ), senses

    @contextmanager
    def opened(self, lanes: int, steps_so_far: int) -> Iterator["HostEngine"]:
        number = next(_NUMBERS)
        with closing(self.source.simulator.pool(lanes, self.source.task)) as pool:
            _SESSIONS[number] = _Session(pool, self.source, steps_so_far)
            try:
                yield replace(self, session=np.array(number, np.int32))
            finally:
                del _SESSIONS[number]

    @contextmanager
    def running(self) -> Iterator[None]:
        """Around compiled code that steps. Afterwards, raise the fault that it only saw as NaN."""
        session = _SESSIONS[int(self.session)]
        with jax.default_device("cpu"), guarded(session.abort):  # A host call reads buffers as host memory.
            yield
        if isinstance(fault := session.fault, SimulatorFault):
            raise fault.at_step(session.steps) from fault.__cause__
        if fault is not None:
            raise fault

    @property
    def random(self) -> bool:
        return self.source.simulator.traits.random

    def known_masks(self, unit: np.ndarray) -> np.ndarray | None:
        """The mask in each state that has been met under this design, if it follows from the state."""
        space, masks = self.source.space, self.source.masks
        return masks.table(space.numbers(unit)[space.discrete]) if masks else None

    @property
    def state(self) -> Any:
        return [jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in self.leaves]

    def reset(self, where: Array, states: Any, space: DesignSpace, units: Array, keys: PRNGKeyArray) -> Any:
        def restarted() -> Any:
            rows = self._call(False, 0, states, where, units, jax.random.key_data(keys)[:, 0])
            return select(where, self._observations(rows), states)

        return jax.lax.cond(where.any(), restarted, lambda: states)

    def step(
        self, where: Array, states: Any, actions: Array, space: DesignSpace, units: Array, keys: PRNGKeyArray
    ) -> Step:
        first = 2 + self.auxiliary
        rows = self._call(True, first, states, where, units, actions)
        return Step(self._observations(rows[:, first:]), rows[:, 0], rows[:, 1] != 0, rows[:, 2:first])

    def observe(self, states: Any, designs: Design) -> Any:
        return jax.tree.unflatten(self.structure, states)

    def _call(
        self, stepping: bool, extra: int, states: Any, where: Array, units: Array, values: Array
    ) -> Array:
        width = extra + sum(math.prod(leaf.shape) for leaf in self.leaves)
        rows = jax.ShapeDtypeStruct((len(where), width), jnp.float32)
        return _SERVE(
            rows, jnp.array([self.session, stepping], jnp.int32), where, units, values, after=states
        )

    def _observations(self, rows: Array) -> list[Array]:
        cuts = np.cumsum([math.prod(leaf.shape) for leaf in self.leaves])[:-1]
        columns = zip(self.leaves, jnp.split(rows, cuts, axis=1), strict=True)
        return [part.reshape(-1, *leaf.shape).astype(leaf.dtype) for leaf, part in columns]


def _centred(leaves: tuple[Leaf, ...], centres: np.ndarray | None) -> tuple[Leaf, ...]:
    if centres is None:
        return leaves
    parts = np.split(centres, np.cumsum([math.prod(leaf.shape) for leaf in leaves]))
    return tuple(
        replace(leaf, centres=tuple(part.tolist())) if part.any() else leaf
        for leaf, part in zip(leaves, parts, strict=False)
    )


def _seen_masks(senses: Senses) -> SeenMasks | None:
    leaf, *others = senses.without_separate_mask().leaves
    if not senses.separate_mask or others or leaf.shape or not leaf.sizes:
        return None
    (states,), (first,), actions = leaf.sizes, leaf.starts, senses.actions.outputs
    return SeenMasks(states, first, actions) if states * actions <= MOST_ENTRIES else None


def _example(space: Any) -> jax.ShapeDtypeStruct:
    is_category = isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
    return jax.ShapeDtypeStruct(space.shape, jnp.int32 if is_category else jnp.float32)


def _serve(
    rows: np.ndarray, order: np.ndarray, where: np.ndarray, units: np.ndarray, values: np.ndarray
) -> None:
    number, stepping = order.tolist()
    session = _SESSIONS.get(number)  # After Ctrl-C, a program may outlive its session.
    if session is None or session.fault is not None:
        rows[...] = np.nan
        return
    try:
        rows[...] = 0
        if (copies := where.nonzero()[0]).size:
            rows[copies] = session.answer(bool(stepping), copies, units[copies], values[copies])
    except BaseException as fault:  # Nothing may be raised through XLA.
        session.abort(fault)
        rows[...] = np.nan


_SERVE = HostCall("envpg_simulator", _serve, inputs=4)
