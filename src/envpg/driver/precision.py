"""Numbers that a learner's 32 bits cannot hold."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from envpg.core.compiling import compiled
from envpg.core.dataflow import literals
from envpg.core.external import UNBOUNDED
from envpg.core.findings import Finding
from envpg.core.problem import Problem
from envpg.core.snapshot import snapshots_in
from envpg.envs.actions import Distribution, action_dim, blank_action
from envpg.envs.encoder import Observation
from envpg.envs.problem import SampledProblem
from envpg.errors import InputError

# A state is tried in float64 if its code holds a number this large, for so many episodes and steps.
LARGE, EPISODES, LENGTH = 1e4, 8, 16
FEWEST_VALUES = 32  # of float32, that what it does there must span


def overflow_faults(problem: Problem, sampled: SampledProblem) -> Iterator[Finding]:
    sizes = {
        name: np.abs(np.array(getattr(kind, "options", [kind.low, kind.high]), float)).max(axis=0)
        for name, kind in problem.design.items()
        if kind.discrete and not isinstance(getattr(kind, "options", [0])[0], str)
    }
    for snapshot in snapshots_in(sampled) if sizes else ():
        if (largest := snapshot.largest_integer(sizes)) >= 2**31:
            what = (
                f"Arithmetic on {', '.join(sizes)} can reach {largest:.3g}, past a learner's 32-bit integers"
            )
            yield Finding("fault", what, "Write the factors as floats, such as 3e6, or count in larger units")
            return


def rounding_faults(problem: Problem, sampled: SampledProblem) -> tuple[list[Finding], int]:
    """Numbers of a JAX simulator that change by too little for float32, and the steps taken."""
    constants = [problem.space.low, problem.space.high]
    for snapshot in snapshots_in(sampled.env):
        constants += [*jax.tree.leaves(snapshot), *literals(snapshot.program.jaxpr)]
    floats = (np.abs(array) for array in constants if _is_number(jax.typeof(array)))
    if not any(((array >= LARGE) & (array < UNBOUNDED)).any() for array in floats):
        return [], 0
    try:
        with jax.enable_x64(True):
            states = np.asarray(
                _random_states(SampledProblem.of(problem, x64=True), problem.space.to_unit(problem.example))
            )
    except InputError, TypeError:  # Its own types are fixed, so there is nothing to compare with.
        return [], 0
    sizes, ranges = abs(states).max(axis=0), np.ptp(states, axis=0)
    # Rounding in float64 itself is no change.
    is_lost = (sizes >= LARGE) & (ranges > 1e-12 * sizes) & (ranges < FEWEST_VALUES * 2.0**-23 * sizes)
    findings = [
        Finding(
            "fault",
            f"A state or observation stays within {span:.3g} of {size:.8g}, too close for float32",
            "Keep it as an offset from that value",
        )
        for size, span in zip(sizes[is_lost][:1], ranges[is_lost], strict=False)
    ]
    return findings, EPISODES * LENGTH


@compiled
def _random_states(sampled: SampledProblem, unit: Any) -> Any:
    """[state, number], of states and observations under random actions."""
    env, actions, units = sampled.env, sampled.encoder.actions, jnp.tile(unit, (EPISODES, 1))

    def advance(states: Any, given: Any) -> tuple[Any, Any]:
        _, valid = sampled.encode(Observation(env.observe(states, units), jnp.zeros(EPISODES)), unit)
        raw = actions.sample(Distribution(0.0 * valid, valid, jnp.zeros(())), given[0])
        states = env.step(
            None, states, actions.decode(raw).astype(blank_action(actions).dtype), units, given[1]
        ).state
        # An integer is exact in the state, but a network gets it as a float.
        floats = [leaf for leaf in jax.tree.leaves(states) if jnp.issubdtype(leaf.dtype, jnp.floating)]
        return states, floats + list(filter(_is_number, jax.tree.leaves(env.observe(states, units))))

    rng = np.random.default_rng(0)
    draws, seeds = (
        rng.random((LENGTH, EPISODES, action_dim(actions))),
        rng.integers(2**32, size=(LENGTH, EPISODES, 2), dtype=np.uint32),
    )
    first = env.reset(jnp.ones(EPISODES, bool), env.blank_states(EPISODES), units, seeds[0])
    leaves = jax.lax.scan(advance, first, (draws, seeds))[1]
    rows = EPISODES * LENGTH
    return jnp.column_stack([jnp.zeros(rows), *(jnp.reshape(leaf, (rows, -1)) for leaf in leaves)])


def _is_number(array: Any) -> bool:
    """Unsigned ones are the stuff of random keys."""
    return jnp.issubdtype(array.dtype, jnp.floating) or jnp.issubdtype(array.dtype, jnp.signedinteger)
