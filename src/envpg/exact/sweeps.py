"""Solving x = constant + step(x) by repeated steps, for a `step` that is a discounted transition matrix.

Plain sweeps cannot be beaten on a chain that mixes fast. On the others they serve as a preconditioner:
the method of generalised conjugate residuals combines runs of them so that the residual is least. That
is several times faster on long chains, and deals with periodic chains and rare transitions in a few runs.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

Linear = Callable[[Array], Array]

PLAIN_BLOCKS, BLOCK = 4, 3  # Plain sweeps come in blocks, since measuring one costs as much as making it.
RUN = 17  # sweeps. A prime, so that common periods do not cancel a run.
MEMORY = 6  # runs
LEAST_GAIN = 0.002  # of a run, as a share of the residual
# A solve has stalled if this many runs do not halve its residual.
PATIENCE = 120
# The residual that float64 allows, as a share of the solution.
ROUNDING = 2e-14


class Stopping(NamedTuple):
    """When to stop: at this largest residual, or after so many runs."""

    residual: Any = 0.0
    runs: Any = jnp.inf
    typical_size: Any = 0.0  # the size of the solution, whose rounding reaches every entry; 0 if not known


class _Runs(NamedTuple):
    x: Array
    residual: Array
    directions: Array  # [memory, state]
    images: Array  # what each direction takes from the residual; orthonormal
    done: Array
    mark: Array  # the residual's norm when it last halved, and the runs done by then
    marked: Array


def settle(step: Linear, discount: Any, constant: Array, guess: Array, stop: Stopping) -> tuple[Array, Array]:
    """The solution, and whether progress towards it stalled."""

    def unsettled(x: Array, residual: Array) -> Array:
        typical_size = jnp.where(stop.typical_size > 0, stop.typical_size, abs(x).max())
        return (abs(residual) - ROUNDING * (abs(x) + typical_size)).max() > stop.residual

    def block(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        x, residual, count = state
        x = _swept(step, constant, x + residual, BLOCK - 1)
        return x, constant + step(x) - x, count + 1

    x, residual, _ = jax.lax.while_loop(
        lambda state: (state[2] == 0) | (state[2] < PLAIN_BLOCKS) & unsettled(*state[:2]),
        block,
        (guess, jnp.zeros_like(guess), jnp.zeros((), int)),
    )

    def accelerated() -> tuple[Array, Array]:
        def patient(runs: _Runs) -> Array:
            return runs.done - runs.marked < PATIENCE

        blank, zero = jnp.zeros((MEMORY, len(x))), jnp.zeros((), int)
        runs = jax.lax.while_loop(
            lambda runs: unsettled(runs.x, runs.residual) & (runs.done < stop.runs) & patient(runs),
            lambda runs: _run(step, discount, runs),
            _Runs(x, residual, blank, blank, zero, jnp.array(jnp.inf), zero),
        )
        return runs.x + runs.residual, ~patient(runs)

    needed = unsettled(x, residual) & (stop.runs > 0)
    return jax.lax.cond(needed, accelerated, lambda: (x + residual, jnp.array(False)))


def _swept(step: Linear, constant: Array, x: Array, sweeps: int) -> Array:
    # Never unrolled: XLA would fuse one sweep into the next, and repeat it for every outcome.
    return jax.lax.fori_loop(0, sweeps, lambda _, x: constant + step(x), x)


def _run(step: Linear, discount: Any, runs: _Runs) -> _Runs:
    swept = _swept(step, runs.residual, runs.residual, RUN - 1)
    taken = swept - step(swept)
    overlaps = runs.images @ taken
    direction = swept - overlaps @ runs.directions
    image = taken - overlaps @ runs.images
    size = jnp.linalg.norm(image)
    direction, image = (jnp.where(size > 0, vector / size, 0.0) for vector in (direction, image))
    length = image @ runs.residual
    slot = runs.done % MEMORY
    norm = jnp.linalg.norm(runs.residual)
    # Restarted GCR can stagnate, so where it gains less than the discount would, plain sweeps are taken.
    plain = 1 - (length / norm) ** 2 > jnp.minimum(discount**RUN, 1 - LEAST_GAIN) ** 2
    halved = norm < runs.mark / 2
    return _Runs(
        runs.x + jnp.where(plain, swept, length * direction),
        runs.residual - jnp.where(plain, taken, length * image),
        runs.directions.at[slot].set(direction * ~plain),
        runs.images.at[slot].set(image * ~plain),
        runs.done + 1,
        jnp.where(halved, norm, runs.mark),
        jnp.where(halved, runs.done, runs.marked),
    )
