"""Sparse transition probabilities, and the products with them that sweeps are made of."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

# Up to this many outcomes are scattered one by one, which is faster but takes longer to compile.
FEW_OUTCOMES = 4


class Spill(NamedTuple):
    """Outcomes beyond a table's width, so that a few long rows do not widen all the others."""

    states: Any
    actions: Any
    successors: Any
    probabilities: Any


class Transitions(NamedTuple):
    """A row's probabilities count `weights` times. Where that is 0 the row may hold anything."""

    successors: Array  # [state, action, outcome]
    probabilities: Array
    weights: Array  # [state, action]
    spill: Spill | None

    @staticmethod
    def normalised(successors: Array, probabilities: Array, live: Array, spill: Spill | None) -> Transitions:
        sums = Transitions(successors, probabilities, live * 1.0, spill).sums()
        return Transitions(successors, probabilities, live / jnp.where(live, sums, 1.0), spill)

    def sums(self) -> Array:
        return self._total(jnp.ones(()), 1.0)

    def expected(self, values: Array) -> Array:
        """The mean value of the successor: [state, action]."""
        return self._total(_at(values, self.successors), self.spill and _at(values, self.spill.successors))

    def mean(self, per_outcome: Array) -> Array:
        return self._total(per_outcome, 0.0)

    def worst(self, grade: Callable[[Array, Array], Array]) -> Array:
        """For each row, the maximum of `grade(successor, probability)` over its outcomes."""
        grades = grade(self.successors, self.probabilities).max(axis=-1)
        if (spill := self.spill) is not None:
            grades = grades.at[spill[:2]].max(grade(spill.successors, spill.probabilities))
        return grades

    def rows(self, actions: Array, live: Array) -> Rows:
        """The transitions of one action in each live state."""
        index = (jnp.arange(len(actions)), actions)
        mode = {"mode": "clip", "wrap_negative_indices": False}
        successors, probabilities, weights = (table.at[index].get(**mode) for table in self[:3])  # type: ignore[arg-type]
        weights *= live
        if (spill := self.spill) is not None:
            taken = (actions[spill.states] == spill.actions) * weights[spill.states]
            spill = spill._replace(probabilities=jnp.where(taken > 0, spill.probabilities, 0.0) * taken)
        probabilities = _cleaned(probabilities, weights) * weights[:, None]
        successors = successors.clip(0, len(actions) - 1).astype(jnp.int32)
        columns = [(successors.T, probabilities.T)]
        if successors.shape[1] <= FEW_OUTCOMES:
            columns = list(zip(*columns[0], strict=True))
        return Rows(successors, probabilities, columns, spill)

    def under(self, policy: Array) -> Transitions:
        """The transitions under actions [state] or probabilities [state, action], as one action's."""
        size, live = len(policy), self.weights.any(axis=-1)
        if policy.ndim == 1:
            successors, probabilities, _, spill = self.rows(policy, live)
        else:
            weights = self.weights * policy
            successors, probabilities = (
                self.successors,
                _cleaned(self.probabilities, weights) * weights[..., None],
            )
            if (spill := self.spill) is not None:
                taken = weights[spill[:2]]
                spill = spill._replace(probabilities=jnp.where(taken > 0, spill.probabilities, 0.0) * taken)
        spill = spill and spill._replace(actions=0 * spill.actions)
        return Transitions(
            successors.reshape(size, 1, -1), probabilities.reshape(size, 1, -1), 1.0 * live[:, None], spill
        )

    def edges(self, shares: Array) -> tuple[Array, Array, Array]:
        """Every outcome's row (state times actions plus action), successor and probability times `shares`."""
        weights = self.weights * shares
        rows = jnp.arange(shares.size).reshape(shares.shape)
        probabilities = _cleaned(self.probabilities, weights) * weights[..., None]
        parts = [(jnp.broadcast_to(rows[..., None], probabilities.shape), self.successors, probabilities)]
        if (spill := self.spill) is not None:
            parts.append((rows[spill[:2]], spill.successors, spill.probabilities * weights[spill[:2]]))
        sources, successors, shares = (
            jnp.concatenate(list(map(jnp.ravel, each))) for each in zip(*parts, strict=True)
        )
        return sources, successors, shares

    def _total(self, per_outcome: Any, spilled: Any) -> Array:
        total = _means(self.probabilities, per_outcome, self.weights > 0)
        if (spill := self.spill) is not None:
            probabilities = jnp.where(self.weights[spill[:2]] > 0, spill.probabilities, 0.0)
            total = total.at[spill[:2]].add(probabilities * spilled)
        return total * self.weights


class Rows(NamedTuple):
    """One policy's transition matrix P."""

    successors: Array  # [state, outcome]
    probabilities: Array
    columns: list[tuple[Array, Array]]  # the same by outcome
    spill: Spill | None

    def expected_next(self, values: Array) -> Array:
        """P v."""
        total = _row_sums(self.probabilities * _at(values, self.successors))
        if (spill := self.spill) is not None:
            total = total.at[spill.states].add(spill.probabilities * _at(values, spill.successors))
        return total

    def inflow(self, visits: Array) -> Array:
        """Pᵀ d."""
        total = jnp.zeros_like(visits)
        for to, probabilities in self.columns:
            total = total.at[to].add(
                probabilities * visits, mode="promise_in_bounds", wrap_negative_indices=False
            )
        if (spill := self.spill) is not None:
            total = total.at[spill.successors].add(spill.probabilities * visits[spill.states])
        return total


def _row_sums(terms: Array) -> Array:
    """The sum over the last axis, written so that XLA does not recognise it as a sum.

    XLA hands a plain sum to a library, and must first write out all its terms: six times as slow.
    """
    return jax.lax.reduce(terms, jnp.zeros((), terms.dtype), lambda a, b: a - (-b), [terms.ndim - 1])


@jax.custom_jvp
def _means(probabilities: Array, per_outcome: Array, live: Array) -> Array:
    """Ignored rows may hold NaN. Only the derivatives zero them first, since that copies the table."""
    return jnp.where(live, _row_sums(probabilities * per_outcome), 0.0)


_means.defjvps(
    lambda change, _, __, per_outcome, live: (change * _cleaned(per_outcome, live)).sum(axis=-1),
    lambda change, _, probabilities, __, live: (change * _cleaned(probabilities, live)).sum(axis=-1),
    None,
)


def _cleaned(per_outcome: Array, weights: Array) -> Array:
    return jnp.where(weights[..., None] > 0, per_outcome, 0.0)


def _at(values: Array, states: Array) -> Array:
    return values.at[states].get(mode="clip", wrap_negative_indices=False)
