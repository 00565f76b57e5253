"""A finite MDP as tables of outcomes, and the arrays of other libraries as such tables."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike
from scipy import sparse

from envpg.core.space import library_of
from envpg.core.transitions import Spill
from envpg.errors import InputError

# A table is no wider than this many times its mean row. What is left of longer rows spills.
WIDEST = 2


class Tables(NamedTuple):
    """A finite MDP at one design. Rows of terminal states and invalid actions are ignored.

    A model with no decisions may leave out the axis of actions everywhere.

    Args:
        successors: The next state's index, [state, action, outcome].
        probabilities: Of those outcomes, [state, action, outcome].
        costs: [state, action], or [state, action, outcome].
        start: The distribution of the first state, [state]. By default uniform.
        terminal: Where episodes end, [state]. By default nowhere.
        valid: Which actions may be taken, [state, action]. By default all.
        auxiliary_costs: Further costs by name, for a `Constraint` to bound. Each is shaped as `costs` may be.

    Example:
        >>> machine = envpg.Tables(  # up or down, with no decisions
        ...     successors=np.array([[0, 1], [0, 1]]),
        ...     probabilities=np.array([[0.9, 0.1], [0.4, 0.6]]),
        ...     costs=np.array([0.0, 1.0]),
        ... )
    """

    successors: ArrayLike
    probabilities: ArrayLike
    costs: ArrayLike
    start: ArrayLike | None = None
    terminal: ArrayLike | None = None
    valid: ArrayLike | None = None
    auxiliary_costs: Mapping[str, ArrayLike] | None = None
    # The constructors below set these.
    spill: Spill | None = None
    forbidden: ArrayLike | None = None  # [state, action]: pairs that no other `valid` can allow

    def replace(self, **fields: Any) -> Tables:
        """Change some fields, such as costs that depend on the design.

        Args:
            **fields: The new value of each field, by name.

        Returns:
            New tables.

        Example:
            >>> tables = envpg.Tables.from_mdptoolbox([np.eye(2)], np.zeros(2))
            >>> tables.replace(start=[1.0, 0.0]).start
            [1.0, 0.0]
        """
        return self._replace(**fields)

    @staticmethod
    def from_quantecon(R: Any, Q: Any, s_indices: Any = None, a_indices: Any = None, *more: Any) -> Tables:
        """Convert the arrays of QuantEcon's DiscreteDP, in either of its forms.

        Args:
            R: Rewards, [state, action] or [pair]. A reward of `-inf` forbids its action.
            Q: Transition probabilities, [state, action, state] or [pair, state]. The latter may be sparse.
            s_indices: The state of each pair.
            a_indices: The action of each pair.
            *more: Refused, to catch a `beta`: the discount belongs to the problem's objective.

        Returns:
            Tables whose costs are minus the rewards.

        Example:
            >>> envpg.Tables.from_quantecon([[5.0], [-1.0]], [[[0.5, 0.5]], [[0.0, 1.0]]]).costs.tolist()
            [[-5.0], [1.0]]
        """
        if more or np.isscalar(s_indices):
            raise InputError("from_quantecon takes no beta: give that to the Problem, as Discounted(beta)")
        rewards, shape = _array(R), np.shape(Q)
        if s_indices is None and a_indices is None:
            if len(shape) != 3 or rewards.shape != shape[:2] or shape[0] != shape[2]:
                raise InputError(
                    f"R must be [state, action] and Q [state, action, state], got {rewards.shape} and "
                    f"{shape}: for state-action pairs, give s_indices and a_indices"
                )
            states, actions = np.indices(shape[:2]).reshape(2, -1)
            return _from_pairs(-rewards.ravel(), _array(Q).reshape(-1, shape[2]), states, actions)
        states, actions = np.asarray(s_indices), np.asarray(a_indices)
        rewards = rewards.ravel() if isinstance(R, np.matrix) else rewards
        if len(shape) != 2 or not rewards.shape == states.shape == actions.shape == shape[:1]:
            raise InputError(f"R, s_indices and a_indices need one entry for each row of Q, of shape {shape}")
        return _from_pairs(-rewards, Q, states, actions)

    @staticmethod
    def from_mdptoolbox(P: Any, R: Any) -> Tables:
        """Convert the arrays of pymdptoolbox.

        Args:
            P: A transition matrix for each action, dense or sparse.
            R: Rewards, [state], [state, action] or [action, state, state].

        Returns:
            Tables whose costs are minus the rewards.

        Example:
            >>> envpg.Tables.from_mdptoolbox([np.eye(2), np.eye(2)[::-1]], np.array([1, 2])).costs.tolist()
            [[-1.0, -1.0], [-2.0, -2.0]]
        """
        matrices = [matrix if sparse.issparse(matrix) else _array(matrix) for matrix in P]
        count, size = len(matrices), len(matrices) and matrices[0].shape[0]
        if not count or any(matrix.shape != (size, size) for matrix in matrices):
            raise InputError("P must hold one square matrix for each action, all of one size")
        rewards = R.toarray() if sparse.issparse(R) else R
        # A row of an np.matrix is a matrix too, and `*` on one is the matrix product.
        if isinstance(rewards, np.matrix) or hasattr(rewards, "to_numpy"):
            rewards = np.asarray(rewards)
        elif any(isinstance(each, np.matrix) for each in rewards[:1]):
            rewards = [each if sparse.issparse(each) else np.asarray(each) for each in rewards]
        if np.shape(rewards[0]) == (size, size) and len(rewards) == count:
            products = (
                p.multiply(r) if sparse.issparse(p) else r.multiply(p) if sparse.issparse(r) else r * p
                for p, r in zip(matrices, rewards, strict=True)
            )
            rewards = library_of(*rewards, *matrices).stack(
                [product @ np.ones(size) for product in products], axis=1
            )
        rewards = _array(rewards)
        if rewards.shape not in ((size,), (size, 1), (1, size), (size, count)):
            raise InputError(
                f"R must be [state], [state, action] or [action, state, state], got {rewards.shape}"
            )
        costs = (-rewards.reshape(size, -1) * np.ones(count)).T.ravel()
        traced = library_of(*matrices) is jnp
        stacked = (
            jnp.concatenate(matrices) if traced else sparse.vstack(list(map(sparse.csr_array, matrices)))
        )
        actions, states = np.indices((count, size)).reshape(2, -1)
        return _from_pairs(costs, stacked, states, actions)

    def mixed(self, other: Tables, share: ArrayLike) -> Tables:
        """Mix two models: each step follows `other` with probability `share`, and else these tables.

        Args:
            other: Tables with the same states, actions and names of auxiliary costs.
            share: One probability, which may depend on the design.

        Returns:
            The mixture, in which an action is valid if it is valid in both.

        Example:
            >>> stay = envpg.Tables.from_mdptoolbox([np.eye(2)], np.zeros(2))
            >>> swap = envpg.Tables.from_mdptoolbox([np.eye(2)[::-1]], np.zeros(2))
            >>> stay.mixed(swap, 0.25).probabilities[0, 0].tolist()
            [0.75, 0.25]
        """
        if np.shape(self.successors)[:-1] != np.shape(other.successors)[:-1] or np.ndim(share):
            raise InputError("Mixed tables need equal numbers of states and actions, and one share")
        if set(self.auxiliary_costs or ()) != set(other.auxiliary_costs or ()):
            raise InputError("Mixed tables need the same auxiliary costs")
        if any(
            getattr(other, name) is not None and getattr(other, name) is not getattr(self, name)
            for name in ("start", "terminal")
        ):
            raise InputError(
                "Mixed tables have one start and one set of terminal states: give them to the mixture"
            )
        pairs: Sequence[tuple[Any, Any]] = (self, 1 - jnp.asarray(share)), (other, share)
        rank = np.ndim(self.successors)

        def mean(*costs: Any) -> Any:
            return sum(
                weight * (jnp.sum(tables.probabilities * cost, axis=-1) if np.ndim(cost) == rank else cost)
                for cost, (tables, weight) in zip(map(jnp.asarray, costs), pairs, strict=True)
            )

        spills = [
            tables.spill._replace(probabilities=weight * tables.spill.probabilities)
            for tables, weight in pairs
            if tables.spill
        ]
        masks = [tables.valid for tables, _ in pairs if tables.valid is not None]
        bans = [tables.forbidden for tables, _ in pairs if tables.forbidden is not None]
        return self._replace(
            forbidden=jnp.asarray(bans).any(axis=0) if bans else None,
            successors=jnp.concatenate([self.successors, other.successors], axis=-1),
            probabilities=jnp.concatenate(
                [weight * tables.probabilities for tables, weight in pairs], axis=-1
            ),
            costs=mean(self.costs, other.costs),
            valid=jnp.asarray(masks).all(axis=0) if masks else None,
            auxiliary_costs=jax.tree.map(mean, self.auxiliary_costs or {}, other.auxiliary_costs or {}),
            spill=jax.tree.map(lambda *parts: jnp.concatenate(parts), *spills) if spills else None,
        )


def _from_pairs(costs: Any, matrix: Any, states: np.ndarray, actions: np.ndarray) -> Tables:
    """Tables from a cost and a row of probabilities for each pair. A cost of infinity forbids its pair."""
    size = np.shape(matrix)[1]
    legal = states.size and all(
        indices.dtype.kind in "iu" and indices.min() >= 0 for indices in (states, actions)
    )
    if not legal or states.max() >= size:
        raise InputError(f"s_indices must be whole numbers from 0 to {size - 1}, and a_indices from 0")
    shape = size, int(actions.max()) + 1
    pair = np.full(shape, -1)
    pair[states, actions] = np.arange(len(states))
    for repeated in np.flatnonzero(pair[states, actions] != np.arange(len(states)))[:1]:
        raise InputError(f"State {states[repeated]}, action {actions[repeated]} is given twice")
    costs = costs[pair]
    valid = (pair >= 0) & (costs != np.inf)
    costs = library_of(costs).where(valid, costs, 0.0)
    if isinstance(matrix, jax.Array):  # It may depend on the design, so any entry may come to matter.
        return Tables(
            np.broadcast_to(np.arange(size), (*shape, size)),
            matrix[pair],
            costs,
            valid=valid,
            forbidden=~valid,
        )

    rows = sparse.csr_array(matrix)
    lengths = np.diff(rows.indptr)[pair] * (pair >= 0)
    width = int(max(1, min(lengths.max(), np.ceil(WIDEST * lengths.mean()))))
    places = rows.indptr[pair][..., None] + np.arange(width, dtype=np.int32)
    filled = np.arange(width) < lengths[..., None]
    successors, probabilities = (
        np.where(filled, data.take(places, mode="clip"), 0)
        for data in (rows.indices, rows.data.astype(float, copy=False))
    )
    spill, left = None, (lengths - width).clip(0).ravel()
    if left.any():
        owners = np.repeat(np.arange(left.size), left)
        places = (rows.indptr[pair].ravel() + width - (left.cumsum() - left))[owners] + np.arange(left.sum())
        spill = Spill(
            owners // shape[1], owners % shape[1], rows.indices[places], rows.data[places].astype(float)
        )
    return Tables(successors, probabilities, costs, valid=valid, spill=spill, forbidden=~valid)


def _array(values: Any) -> Any:
    return library_of(values).asarray(values, float)
