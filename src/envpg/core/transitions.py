"""Sparse transition probabilities, and the products with them that sweeps are made of."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

# XLA sums a short last axis several times faster term by term, but takes longer to compile that.
UNROLLED_OUTCOMES, UNROLLED_FROM = 32, 10_000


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
    def normalised(
        successors: Array, probabilities: Array, live: Array, spill: Spill | None
    ) -> "Transitions":
        sums = Transitions(successors, probabilities, live * 1.0, spill).sums()
        return Transitions(successors, probabilities, live / jnp.where(live, sums, 1.0), spill)

    def sums(self) -> Array:
        return self._total(lambda outcomes: 1.0, 1.0)

    def expected(self, values: Array) -> Array:
        """The mean value of the successor: [state, action]."""
        spilled = None if self.spill is None else _at(values, self.spill.successors)
        return self._total(lambda outcomes: _at(values, self.successors[..., outcomes]), spilled)

    def mean(self, per_outcome: Array) -> Array:
        return self._total(lambda outcomes: self._cleaned(per_outcome[..., outcomes]), 0.0)

    def any(self, test: Callable[[Array, Array], Array]) -> Array:
        """The rows with an outcome whose successor and probability pass a test."""
        failed = test(self.successors, self.probabilities)
        found = _summed(lambda outcomes: failed[..., outcomes].astype(jnp.int32), failed)
        if (spill := self.spill) is not None:
            found = found.at[spill[:2]].add(test(spill.successors, spill.probabilities).astype(found.dtype))
        return found > 0

    def rows(self, actions: Array, live: Array) -> "Rows":
        """The transitions of one action in each live state."""
        index = jnp.arange(len(actions)), actions
        weights = self.weights[index] * live
        probabilities = jnp.where(weights > 0, self.probabilities[index].T, 0.0) * weights
        successors = self.successors[index].T.clip(0, len(actions) - 1).astype(jnp.uint32)
        if (spill := self.spill) is not None:
            taken = (actions[spill.states] == spill.actions) * weights[spill.states]
            spill = spill._replace(probabilities=jnp.where(taken > 0, spill.probabilities, 0.0) * taken)
        return Rows(successors, probabilities, spill)

    def edges(self, shares: Array) -> tuple[Array, Array, Array]:
        """Every outcome's row (state times actions plus action), successor and chance times `shares`."""
        weights, rows = self.weights * shares, jnp.arange(shares.size).reshape(shares.shape)
        chances = self._cleaned(self.probabilities) * weights[..., None]
        parts = [(jnp.broadcast_to(rows[..., None], chances.shape), self.successors, chances)]
        if (spill := self.spill) is not None:
            parts.append((rows[spill[:2]], spill.successors, spill.probabilities * weights[spill[:2]]))
        return tuple(
            jnp.concatenate([part.ravel() for part in column]) for column in zip(*parts, strict=True)
        )  # type: ignore[return-value]

    def _cleaned(self, array: Array) -> Array:
        live = self.weights > 0
        return jnp.where(live if array.ndim == 2 else live[..., None], array, 0.0)

    def _total(self, factor: Any, spilled: Any) -> Array:
        def term(outcomes: Any) -> Array:
            return self._cleaned(self.probabilities[..., outcomes]) * factor(outcomes)

        total = _summed(term, self.probabilities)
        if (spill := self.spill) is not None:
            total = total.at[spill[:2]].add(
                jnp.where(self.weights[spill[:2]] > 0, spill.probabilities, 0.0) * spilled
            )
        return total * self.weights


class Rows(NamedTuple):
    """One policy's transition matrix P."""

    successors: Array  # [outcome, state]
    probabilities: Array
    spill: Spill | None

    def onward(self, values: Array) -> Array:
        """P v."""
        if _unrolls(self.probabilities, len(self.probabilities)):
            total: Any = sum(chances * _at(values, to) for to, chances in zip(*self[:2], strict=True))
        else:
            total = (self.probabilities * _at(values, self.successors)).sum(axis=0)
        if (spill := self.spill) is not None:
            total = total.at[spill.states].add(spill.probabilities * _at(values, spill.successors))
        return total

    def inflow(self, visits: Array) -> Array:
        """Pᵀ d."""
        total = (
            jnp.zeros_like(visits)
            .at[self.successors]
            .add(self.probabilities * visits, mode="promise_in_bounds")
        )
        if (spill := self.spill) is not None:
            total = total.at[spill.successors].add(spill.probabilities * visits[spill.states])
        return total


def _summed(term: Callable[[Any], Array], table: Array) -> Any:
    """The sum of a term over the outcomes of a table."""
    width = table.shape[-1]
    return sum(map(term, range(width))) if _unrolls(table, width) else term(slice(None)).sum(axis=-1)


def _unrolls(table: Array, width: int) -> bool:
    return width <= UNROLLED_OUTCOMES and table.size >= UNROLLED_FROM


def _at(values: Array, states: Array) -> Array:
    return values.at[states].get(mode="clip", wrap_negative_indices=False)
