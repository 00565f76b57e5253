"""What a learner would get wrong without an error: effects that no gradient sees, and 32-bit numbers."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from envpg.core.dataflow import literals
from envpg.core.external import UNBOUNDED
from envpg.core.findings import Finding
from envpg.core.parameters import Floats, describe
from envpg.core.problem import Problem
from envpg.core.sampling import new_key
from envpg.core.snapshot import snapshots_in
from envpg.errors import InputError
from envpg.learn.actions import Distribution, blank_action, parts
from envpg.learn.world import World
from envpg.search.region import Region

# The build cost is followed through so many designs. It jumps if its slopes miss this share of its changes.
DESIGNS, UNEXPLAINED = 64, 0.05
HALVINGS = 30
# A state is tried in float64 if its code holds a number this large, for so many episodes and steps.
LARGE, EPISODES, LENGTH = 1e4, 8, 16
FEWEST_VALUES = 32  # of float32, that what it does there must span


def gradient_faults(problem: Problem, world: World, region: Region) -> Iterator[Finding]:
    """Jumps in a `Real` parameter. They do not matter to the cost of one design."""
    if (hooks := world.senses.hooks) is not None and hooks.results[1] is not None:
        observation = jax.tree.map(lambda _: False, hooks.arguments[0])
        for name, kind in problem.design.items():
            marks = {other: other == name for other in problem.design}
            if not kind.discrete and (kind.low < kind.high).any() and hooks.reached((observation, marks))[-1]:
                fix = 'Make it an Integer or a Choice, or let `observe` give the mask as "action_mask"'
                yield Finding("fault", f"{name} changes which actions are valid, which no gradient sees", fix)
    if problem.build_cost is not None and (unit := _jump(region, problem.example)) is not None:
        what = f"The build cost jumps near {describe(problem.space.design_at(unit))}, which no gradient sees"
        yield Finding("fault", what, "Count whole units with an Integer or a Choice, or smooth the price")


def _jump(region: Region, example: Floats) -> Floats | None:
    """A design at which the build cost jumps, on a line from the lower bounds to the upper ones."""
    space = region.space
    way, held = space.extent * space.smooth, space.to_unit(example) * ~space.smooth

    def at(share: float) -> Floats:
        cost, slopes = region.build_cost(held + share * way)
        return np.array([share, cost, (slopes * space.scale)[space.smooth] @ way[space.smooth]])

    def unexplained(left: Any, right: Any) -> Any:
        """The change that no slope between the two ends' could give."""
        lengths, changes = right[0] - left[0], right[1] - left[1]
        least, most = np.minimum(left[2], right[2]), np.maximum(left[2], right[2])
        return np.nan_to_num(abs(changes - changes.clip(least * lengths, most * lengths)), posinf=0)

    if not way.any():
        return None
    points = np.array([at(share) for share in (np.arange(DESIGNS) + 0.5) / DESIGNS]).T
    with np.errstate(invalid="ignore"):
        gaps = unexplained(points[:, :-1], points[:, 1:])
        rounding = 1e-12 * abs(np.nan_to_num(points[1], posinf=0)).max()
        if not gaps.sum() > UNEXPLAINED * np.nansum(abs(np.diff(points[1]))) + DESIGNS * rounding:
            return None
        left, right = points.T[gaps.argmax() :][:2]
        for _ in range(HALVINGS):  # A steep rise, or a wiggle, is explained once the step is short enough.
            middle = at((left[0] + right[0]) / 2)
            left, right = max((left, middle), (middle, right), key=lambda pair: unexplained(*pair))
        return held + left[0] * way if unexplained(left, right) > 1e-4 * gaps.max() + rounding else None


def overflow_faults(problem: Problem, world: World) -> Iterator[Finding]:
    sizes = {
        name: float(np.abs(getattr(kind, "options", [kind.low, kind.high])).max(initial=0))
        for name, kind in problem.design.items()
        if kind.discrete and not isinstance(getattr(kind, "options", [0])[0], str)
    }
    for snapshot in snapshots_in(world) if sizes else ():
        if (largest := snapshot.largest_integer(sizes)) >= 2**31:
            what = (
                f"Arithmetic on {', '.join(sizes)} can reach {largest:.3g}, past a learner's 32-bit integers"
            )
            yield Finding("fault", what, "Write the factors as floats, such as 3e6, or count in larger units")
            return


def rounding_faults(problem: Problem, world: World) -> tuple[list[Finding], int]:
    """Numbers of a JAX simulator's state that change by too little for float32, and the steps taken."""
    constants = [problem.space.low, problem.space.high]
    for snapshot in snapshots_in(world.engine):
        constants += [snapshot.numbers, *snapshot.data, *literals(snapshot.program.jaxpr)]
    floats = (np.abs(array) for array in constants if jnp.issubdtype(jax.typeof(array).dtype, jnp.floating))
    if not any(((array >= LARGE) & (array < UNBOUNDED)).any() for array in floats):
        return [], 0
    try:
        with jax.enable_x64(True):
            states = _states_in_float64(World.of(problem), problem.space.to_unit(problem.example))
    except (InputError, TypeError):  # Its own types are fixed, so there is nothing to compare with.
        return [], 0
    sizes, spreads = abs(states).max(axis=0), np.ptp(states, axis=0)
    # Rounding in float64 itself is no change.
    is_lost = (sizes >= LARGE) & (spreads > 1e-12 * sizes) & (spreads < FEWEST_VALUES * 2.0**-23 * sizes)
    findings = [
        Finding(
            "fault",
            f"A number of the state stays within {spread:.3g} of {size:.8g}, too close for float32",
            "Keep it as an offset from that value",
        )
        for size, spread in zip(sizes[is_lost][:1], spreads[is_lost], strict=False)
    ]
    return findings, EPISODES * LENGTH


def _states_in_float64(world: World, unit: Any) -> Floats:
    """[state, number], of the state's floats under random actions."""
    everywhere, times, actions = jnp.ones(EPISODES, bool), jnp.zeros(EPISODES), world.senses.actions

    def advance(states: Any, key: Any) -> tuple[Any, Any]:
        action_key, step_key = jax.random.split(key)
        _, valid = world.sense(world.observe(states, times, unit), unit)
        draws = jax.random.uniform(action_key, (EPISODES, parts(actions)))
        raw = actions.sample(Distribution(0.0 * valid, valid, jnp.zeros(())), draws)
        chosen = actions.decode(raw).astype(blank_action(actions).dtype)
        states = world.step(
            everywhere, states, times, chosen, unit, jax.random.split(step_key, EPISODES)
        ).state
        return states, [leaf for leaf in jax.tree.leaves(states) if jnp.issubdtype(leaf.dtype, jnp.floating)]

    reset_key, key = jax.random.split(new_key(0))
    first = world.reset(everywhere, world.blank_states(EPISODES), unit, jax.random.split(reset_key, EPISODES))
    leaves = jax.lax.scan(advance, first, jax.random.split(key, LENGTH))[1]
    rows = EPISODES * LENGTH
    return np.column_stack([np.zeros(rows), *(np.reshape(leaf, (rows, -1)) for leaf in leaves)])
