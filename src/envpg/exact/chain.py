"""A model's states at one design, and the linear algebra of following a policy there.

A policy is an action for each state, or probabilities [state, action]. Where no state is terminal, values
are relative: V = x + gain / (1 - γ), with the gain read from x's first entry. That takes the slowest
mode out of every solve, keeps the digits that a discount near 1 would lose, and at γ = 1 is average cost.
"""

from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from envpg.core.model import Model
from envpg.core.softness import state_values
from envpg.core.space import Design
from envpg.exact import direct
from envpg.exact.sweeps import Linear, Stopping, settle

# Up to here tables are solved densely, which is the faster. Other models stay dense for longer, since they
# cannot be factorised if sweeps stall. Past that no square matrix is ever built.
DENSE_TABLES, DENSE_STATES = 100, 300
# A transition less likely than this is not counted as a way to reach anything.
NEGLIGIBLE = 1e-12
# Factors are taken at a discount this far below 1, so that a policy with several recurrent classes has some.
LEAK = 1e-13
# After this many steps, a breadth-first search through the states is left to SciPy.
LONGEST_SEARCH = 5_000


def is_dense(model: Model, states: int) -> bool:
    return states <= (DENSE_STATES if type(model).table is Model.table else DENSE_TABLES)


def under(policy: Array, per_action: Array) -> Array:
    """The mean of a quantity [state, action] over each state's choice."""
    if policy.ndim == per_action.ndim:
        return state_values(policy, per_action)
    chosen = jnp.take_along_axis(per_action, policy[..., None], -1, mode="clip", wrap_negative_indices=False)
    return chosen[..., 0]


def as_probabilities(policy: Array, valid: Array) -> Array:
    is_choice = jnp.issubdtype(policy.dtype, jnp.integer)
    return jax.nn.one_hot(policy, valid.shape[-1]) if is_choice else policy


class Chain:
    """Built and used inside compiled code.

    A model need only state its backup. That is affine in the future values, so its constant part is the
    expected cost and its linear part the transition operator.
    """

    def __init__(self, model: Model, design: Design, discount: Any, relative: bool, factorise: bool) -> None:
        self.valid, self.terminal = model.valid(design), model.terminal(design)
        self.start = model.start(design)
        self.size = len(self.terminal)
        self.discount = discount
        self.transitions, self.matrix = None, None
        if (table := model.table(design)) is None:
            self.costs, self.expected = jax.linearize(
                partial(model.action_values, design), jnp.zeros(self.size)
            )
        else:
            self.costs, self.transitions, self.expected = *table, table[1].expected
        self.factorise = factorise and self.transitions is not None
        if is_dense(model, self.size):
            self.matrix = matrix = jax.vmap(self.expected, out_axes=-1)(jnp.eye(self.size))
            self.expected = lambda values: (matrix * values).sum(axis=-1)
        # 1 where values are relative, which needs every row to sum to 1.
        self.anchor: Any = 0.0
        if relative:
            self.anchor = 1.0 - (self.terminal.any() | self._leaks())

    @property
    def iterative(self) -> bool:
        return self.matrix is None and not self.factorise

    def _leaks(self) -> Any:
        """Whether some row sums to less than 1, which those of a table never do."""
        if self.transitions is not None:
            return False
        return (self.valid & (abs(self.expected(jnp.ones(self.size)) - 1) > 1e-9)).any()

    def with_added_costs(self, extra: Any) -> Chain:
        chain = copy(self)
        chain.costs = self.costs + extra
        return chain

    def gain(self, values: Array) -> Array:
        return self.anchor * self.discount * values[0]

    def action_values(self, values: Array) -> Array:
        return self.costs + self.discount * self.expected(values) - self.gain(values)

    def following(self, policy: Array, live: Array | None = None) -> PolicyChain:
        return PolicyChain(self, policy, ~self.terminal if live is None else live)

    def edges(self, shares: Array) -> direct.Edges:
        """The states' transitions when each action has these shares [state, action]."""
        if self.matrix is not None:
            sources, successors = jnp.indices((self.size, self.size)).reshape(2, -1)
            return sources, successors, (shares[..., None] * self.matrix).sum(axis=1).ravel()
        assert self.transitions is not None
        rows, successors, probabilities = self.transitions.edges(shares)
        return rows // shares.shape[1], successors, probabilities


class PolicyChain:
    """A chain under one policy, which stops outside the `live` states. Its matrix is P."""

    expected_next: Linear  # v -> P v
    inflow: Linear  # d -> Pᵀ d

    def __init__(self, chain: Chain, policy: Array, live: Array) -> None:
        self.chain, self.live = chain, live
        self.shares = as_probabilities(policy, chain.valid) * live[:, None]
        if chain.matrix is not None:
            self.matrix = matrix = (self.shares[..., None] * chain.matrix).sum(axis=1)
            self.expected_next = lambda values: (matrix * values).sum(axis=1)
            self.inflow = lambda visits: (matrix * visits[:, None]).sum(axis=0)
        elif chain.transitions is not None and policy.ndim == 1:
            rows = chain.transitions.rows(policy, live)
            self.expected_next, self.inflow = rows.expected_next, rows.inflow
        else:
            self.expected_next = lambda values: state_values(self.shares, chain.expected(values))
            self.inflow = lambda visits: jax.vjp(self.expected_next, visits)[1](visits)[0]

    def totals(self, per_step: Array, guess: Array, stop: Stopping) -> tuple[Array, Array]:
        """Solve x = per_step + γ P x - gain, and say whether that stalled."""
        chain = self.chain

        def step(values: Array) -> Array:
            return chain.discount * self.expected_next(values) - chain.gain(values)

        return self._solve(step, per_step * self.live, guess, stop, transposed=False)

    def occupancy(self, arrivals: Array, guess: Array, stop: Stopping) -> tuple[Array, Array]:
        """Solve d = arrivals + γ Pᵀ d. Where values are relative it gives (1 - γ) d, a distribution."""
        chain = self.chain
        share, first = chain.anchor * chain.discount, jnp.arange(chain.size) == 0

        def step(visits: Array) -> Array:
            return (chain.discount * self.inflow(visits)).at[0].add(-share * visits.sum())

        constant = (1 - share) * arrivals + share * arrivals.sum() * first
        return self._solve(step, constant, jnp.where(guess.any(), guess, arrivals), stop, transposed=True)

    def reaching(self, targets: Array) -> tuple[Array, Array]:
        """The states that lead to `targets`, and whether the search was given up."""
        return self._closure(targets, self.expected_next, lambda edges: edges)

    def reached_from(self, sources: Array) -> tuple[Array, Array]:
        return self._closure(sources, self.inflow, lambda edges: (edges[1], edges[0], edges[2]))

    def _solve(
        self, step: Linear, constant: Array, guess: Array, stop: Stopping, transposed: bool
    ) -> tuple[Array, Array]:
        chain = self.chain
        if chain.iterative:
            return settle(step, chain.discount, constant, guess, stop)
        # Solving for the residual is iterative refinement, which corrects the leak and the rounding.
        residual = constant + step(guess) - guess
        discount = jnp.minimum(chain.discount, 1 - LEAK * chain.anchor)
        if chain.matrix is None:
            edges = chain.edges(discount * self.shares)
            change = direct.solve(edges, residual, chain.anchor * discount, transposed)
        else:
            system = (jnp.eye(chain.size) - discount * self.matrix).at[:, 0].add(chain.anchor * discount)
            change = jnp.linalg.solve(system.T if transposed else system, residual)
        return guess + change, jnp.array(False)

    def _closure(self, seeds: Array, expand: Linear, oriented: Callable) -> tuple[Array, Array]:
        if self.chain.factorise:
            edges = significant(self.chain.edges(self.shares))
            return jnp.isfinite(direct.hops(oriented(edges), seeds)), jnp.array(False)

        def grow(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            found, _, depth = state
            more = found | (expand(found.astype(float)) > NEGLIGIBLE)
            return more, (more != found).any(), depth + 1

        first = seeds, jnp.array(True), jnp.zeros((), int)
        found, growing, _ = jax.lax.while_loop(
            lambda state: state[1] & may_continue(self.chain, state[2]), grow, first
        )
        return found, growing


def significant(edges: direct.Edges) -> direct.Edges:
    return *edges[:2], edges[2] * (edges[2] > NEGLIGIBLE)


def may_continue(chain: Chain, depth: Array) -> Any:
    return chain.transitions is None or depth < LONGEST_SEARCH
