"""A simulator outside JAX as a vector environment. Its loops are plain Python, on the caller's thread."""

import math
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from copy import copy
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any

import jax
import numpy as np
from gymnasium import spaces

from envpg.core.compiling import compiled_partial
from envpg.core.constraints import Constraints
from envpg.core.external import ExternalSimulator, Pool, Requests, SimulatorFault, Task
from envpg.core.layout import Layout
from envpg.core.problem import Problem
from envpg.core.simulator import Step
from envpg.core.transcript import Episode, Transcript
from envpg.envs.actions import actions_of
from envpg.envs.encoder import Leaf, ObservationEncoder, leaves_of, nested
from envpg.envs.seen_masks import SeenMasks
from envpg.envs.vector_env import host_only


@host_only
class HostEnv:
    """A state is the last observation, as a row of numbers. The pool's copies hold the rest."""

    copyable = start_varies = False
    pool: Pool
    structure: Any  # of an observation

    def __init__(self, problem: Problem, simulator: ExternalSimulator, constraints: Constraints) -> None:
        self.simulator, self.traits, self.space = simulator, simulator.traits, problem.space
        self.random, self.has_actions = self.traits.random, self.traits.action is not None
        example, actions = (
            jax.tree.map(_example, nested(self.traits.observation)),
            actions_of(self.traits.action),
        )
        leaves = leaves_of(example, self.traits.observation, actions)
        self.columns = [
            slice(*ends) for ends in pairwise([0, *accumulate(math.prod(x.shape) for x in leaves)])
        ]
        if (centres := self.traits.centres) is not None:
            leaves = tuple(map(_centred, leaves, (centres[part] for part in self.columns), strict=True))
        self.encoder = ObservationEncoder(
            leaves, actions, problem.objective.horizon, None, self.traits.separate_mask
        )
        self.leaves, self.observation, self.structure = leaves, example, jax.tree.structure(example)
        # A controller's numbers come last, so the plant's layout passes over them.
        self.task = Task(Layout.of(problem.plant_design), problem.objective, constraints.auxiliary)
        self.transcript = Transcript(self.space.discrete, 1 + constraints.expected)
        self.masks = SeenMasks.of(self.encoder)
        self.steps = 0
        self.actor_memory: dict[int, Any] = {}  # a Python actor's, for each copy's running episode
        self.recorded: Episode = []  # the running episode of the first copy

    @contextmanager
    def opened(self, num_envs: int, steps_so_far: int) -> Iterator[HostEnv]:
        env = copy(self)
        env.steps, env.recorded, env.actor_memory = steps_so_far, [], {}
        with closing(self.simulator.pool(num_envs, self.task)) as env.pool:
            yield env

    def blank_states(self, num_envs: int) -> np.ndarray:
        return np.zeros((num_envs, self.columns[-1].stop))

    def reset(
        self, where: np.ndarray, states: np.ndarray, units: np.ndarray, seeds: np.ndarray
    ) -> np.ndarray:
        if not (copies := where.nonzero()[0]).size:
            return states
        states = states.astype(float)
        states[copies] = self._call(False, copies, units[copies], seeds[copies, 0])
        return states

    def step(
        self, where: Any, states: np.ndarray, actions: np.ndarray, units: np.ndarray, seeds: Any
    ) -> Step:
        first = 2 + len(self.task.auxiliary)
        if where is None:
            rows = self._call(True, np.arange(len(states)), units, actions)
        else:
            rows = np.zeros((len(states), first + states.shape[1]))
            if (copies := where.nonzero()[0]).size:
                rows[copies] = self._call(True, copies, units[copies], actions[copies])
        return Step(rows[:, first:], rows[:, 0], rows[:, 1] != 0, rows[:, 2:first])

    def observe(self, states: np.ndarray, units: np.ndarray) -> Any:
        return self.structure.unflatten(
            [
                states[:, part].reshape(-1, *leaf.shape).astype(np.int32 if leaf.sizes else float, copy=False)
                for leaf, part in zip(self.leaves, self.columns, strict=True)
            ]
        )

    def steps_taken(self, active: np.ndarray) -> int:
        return int(active.sum())

    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return function(*arguments)

    def scan(
        self, step: Callable[..., Any], carry: Any, inputs: Any, until: Callable[..., Any] | None
    ) -> Any:
        columns, structure = jax.tree.flatten(inputs)
        outputs = []
        for row in zip(*columns, strict=True):
            carry, output = step(carry, jax.tree.unflatten(structure, row))
            outputs.append(output)
            if until and until(carry):
                break
        return carry, jax.tree.map(lambda *column: np.array(column), *outputs)

    def while_loop(self, condition: Callable[..., Any], body: Callable[..., Any], carry: Any) -> Any:
        while condition(carry):
            carry = body(carry)
        return carry

    def partial(self, function: Callable[..., Any], *fixed: Any) -> Callable[..., Any]:
        return compiled_partial(function, *fixed)

    def known_masks(self, unit: np.ndarray) -> np.ndarray | None:
        """The mask in each state that has been met under this design, if it follows from the state."""
        return self.masks.table(self.space.numbers(unit)[self.space.discrete]) if self.masks else None

    def _call(self, stepping: bool, copies: np.ndarray, units: np.ndarray, values: np.ndarray) -> np.ndarray:
        requests = Requests(copies, self.space.numbers(units.astype(float)), values)
        self.steps += stepping * copies.size
        try:
            rows = self.pool.step(requests) if stepping else self.pool.reset(requests)
        except SimulatorFault as fault:
            raise fault.at_step(self.steps) from fault.__cause__
        observed = rows[:, stepping * (2 + len(self.task.auxiliary)) :]
        self.recorded = self.transcript.note(self.recorded, stepping, requests, rows)
        if self.masks is not None:
            discrete = requests.numbers[:, self.space.discrete]
            counted = (discrete == discrete[0]).all(axis=1) & ~(stepping & (rows[:, 1] != 0))
            self.masks.note(discrete[0], observed[counted])
        if self.traits.centres is not None:
            observed -= self.traits.centres
        return rows


def _centred(leaf: Leaf, centres: np.ndarray) -> Leaf:
    return replace(leaf, centres=tuple(centres.tolist())) if centres.any() else leaf


def _example(space: Any) -> jax.ShapeDtypeStruct:
    is_category = isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
    return jax.ShapeDtypeStruct(space.shape, np.int32 if is_category else np.float32)
