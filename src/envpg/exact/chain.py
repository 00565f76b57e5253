"""A model's interior states at one design, and the linear algebra of following a policy there."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.sparse.linalg import bicgstab
from jaxtyping import Array

from envpg.core.model import Model
from envpg.core.softness import state_values
from envpg.core.space import Design

# Up to here a dense solve is the faster; past it no square matrix is ever built.
DENSE_STATES = 300
# A transition less likely than this is not counted as a way to reach anything.
NEGLIGIBLE = 1e-12
RESIDUAL = 1e-13
MAX_SWEEPS = 100_000

Linear = Callable[[Array], Array]


class Chain:
    """Built and used inside compiled code. Policies are probabilities [state, action].

    A model states only its backup. That is affine in the future values, so its constant part is the
    expected cost and its linear part the transition operator.
    """

    def __init__(self, model: Model, design: Design, discount: Any) -> None:
        self.discount = discount
        self.valid, self.terminal = model.valid(design), model.terminal(design)
        self.size = len(self.terminal)
        self.costs, self.expected = jax.linearize(
            lambda future_values: model.action_values(design, future_values), jnp.zeros(self.size)
        )
        self.matrix = None
        if self.size <= DENSE_STATES:
            self.matrix = matrix = jax.vmap(self.expected, out_axes=-1)(jnp.eye(self.size))
            self.expected = lambda values: (matrix * values).sum(axis=-1)

    def action_values(self, values: Array) -> Array:
        return self.costs + self.discount * self.expected(values)

    def totals(self, policy: Array, per_step: Array) -> Array:
        """Solve v = per_step + γ P v. A state whose row of `policy` is zero is the last one paid for."""
        if self.matrix is not None:
            return jnp.linalg.solve(self._system(policy, self.matrix), per_step)
        return _fixed_point(lambda values: self.discount * self.onward(policy)(values), per_step)

    def occupancy(self, policy: Array, arrivals: Array) -> Array:
        """Solve d = arrivals + γ Pᵀ d: the discounted number of visits to each state."""
        if self.matrix is not None:
            return jnp.linalg.solve(self._system(policy, self.matrix).T, arrivals)
        return _fixed_point(lambda visits: self.discount * self.inflow(policy)(visits), arrivals)

    def onward(self, policy: Array) -> Linear:
        """v -> P v."""
        return lambda values: state_values(policy, self.expected(values))

    def inflow(self, policy: Array) -> Linear:
        """d -> Pᵀ d."""
        transposed = jax.linear_transpose(self.onward(policy), jnp.zeros(self.size))
        return lambda visits: transposed(visits)[0]

    def _system(self, policy: Array, matrix: Array) -> Array:
        return jnp.eye(self.size) - self.discount * (policy[..., None] * matrix).sum(axis=1)


def closure(seeds: Array, spread: Linear) -> Array:
    """The states joined to `seeds` by repeated `spread`: P finds who reaches them, Pᵀ whom they reach."""

    def grow(sets: tuple[Array, Array]) -> tuple[Array, Array]:
        found, _ = sets
        return found | (spread(found.astype(float)) > NEGLIGIBLE), found

    return jax.lax.while_loop(lambda sets: (sets[0] != sets[1]).any(), grow, (seeds, ~seeds))[0]


def _fixed_point(operator: Linear, constant: Array) -> Array:
    """x = constant + operator(x), or NaN if that is not reached.

    BiCGSTAB is quick but can break down, so plain sweeps, which cannot, have the last word.
    """

    def error(x: Array, swept: Array) -> Array:
        return abs(swept - x).max() - RESIDUAL * abs(swept).max()

    def sweep(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        _, x, count = state
        return x, constant + operator(x), count + 1

    guess, _ = bicgstab(lambda x: x - operator(x), constant, tol=RESIDUAL, maxiter=MAX_SWEEPS // 20)
    helped = abs(constant + operator(guess) - guess).max() <= abs(constant).max()
    x, swept, _ = jax.lax.while_loop(
        lambda state: (error(*state[:2]) > 0) & (state[2] < MAX_SWEEPS),
        sweep,
        sweep((guess, jnp.where(helped, guess, 0.0), jnp.zeros((), int))),
    )
    return jnp.where(error(x, swept) <= 0, swept, jnp.nan)
