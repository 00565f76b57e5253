"""SciPy's sparse factorisation and graph searches, for chains that mix too slowly for sweeps.

Such a chain has a small bandwidth, so its factors stay sparse. Compiled code calls these, but only once
sweeps have stalled, since most chains need none.
"""

from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Array
from scipy import sparse

Edges = tuple[Any, Any, Any]  # rows, columns and weights


def solve(edges: Edges, constant: Array, anchor: Array, transposed: bool) -> Array:
    """x with (I - W + anchor 1 e₀ᵀ) x = constant, or the same for the transpose. NaN if that is singular."""
    return _on_host(partial(_solve, transposed), *edges, constant, anchor, like=constant)


def hops(edges: Edges, targets: Array) -> Array:
    """The fewest edges from each state to a target; inf if none leads there."""
    return _on_host(_hops, *edges, targets, like=targets * 1.0)


def recurrent_classes(edges: Edges, size: int) -> np.ndarray:
    """The first state of each class that is never left."""
    graph = _matrix(edges, size)
    _, classes = sparse.csgraph.connected_components(graph, connection="strong")
    sources, successors = (classes[states] for states in graph.nonzero())
    _, firsts = np.unique(classes, return_index=True)
    return np.sort(np.delete(firsts, sources[sources != successors]))


def _on_host(function: Any, *arrays: Array, like: Array) -> Array:
    # A callback runs outside the scope of float64, so arrays cross as their bytes.
    types = [array.dtype for array in arrays]

    def call(*raw: Any) -> np.ndarray:
        unpacked = (np.asarray(data).ravel().view(dtype) for data, dtype in zip(raw, types, strict=True))
        return np.asarray(function(*unpacked), float).view(np.uint8).reshape(-1, 8)

    packed = (array.ravel().view(np.uint8) for array in arrays)
    answer = jax.pure_callback(call, jax.ShapeDtypeStruct((like.size, 8), np.uint8), *packed)
    return answer.ravel().view(like.dtype)


def _matrix(edges: Edges, size: int) -> sparse.csr_array:
    rows, columns, weights = (np.asarray(part)[np.asarray(edges[2]) > 0] for part in edges)
    return sparse.csr_array((weights, (rows, columns)), shape=(size, size))


def _solve(transposed: bool, rows: Any, columns: Any, weights: Any, constant: Any, anchor: Any) -> np.ndarray:
    size = len(constant)
    first_column = _matrix((np.arange(size), np.zeros(size, int), anchor.repeat(size)), size)
    system = sparse.eye_array(size) - _matrix((rows, columns, weights), size) + first_column
    try:
        return sparse.linalg.splu(system.tocsc()).solve(constant, "T" if transposed else "N")
    except RuntimeError:
        return np.full(size, np.nan)


def _hops(rows: Any, columns: Any, weights: Any, targets: Any) -> np.ndarray:
    if not targets.any():
        return np.full(len(targets), np.inf)
    backwards = _matrix((columns, rows, weights), len(targets))
    return sparse.csgraph.dijkstra(backwards, indices=np.flatnonzero(targets), unweighted=True, min_only=True)
