"""What follows from a JAX program without running it."""

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

import jax
import numpy as np
from jax.extend.core import Jaxpr, Literal

# These give some entries of their first input.
_PICKS = {"gather", "dynamic_slice", "reshape", "broadcast_in_dim", "reduce_max", "reduce_min"}


def reached(jaxpr: Any, marked: Sequence[bool]) -> list[bool]:
    """For each result, whether it may be computed from the marked inputs."""
    touched = {id(variable) for variable, mark in zip(jaxpr.invars, marked, strict=True) if mark}
    for equation in jaxpr.eqns:
        inputs = [id(variable) in touched for variable in equation.invars]
        outputs = [any(inputs)] * len(equation.outvars)
        if any(inputs) and equation.primitive.name == "jit":
            outputs = reached(equation.params["jaxpr"], inputs)
        elif any(inputs) and equation.primitive.name == "cond" and not inputs[0]:
            branches = (reached(branch, inputs[1:]) for branch in equation.params["branches"])
            outputs = list(map(any, zip(*branches, strict=True)))
        touched.update(id(variable) for variable, mark in zip(equation.outvars, outputs, strict=True) if mark)
    return [id(variable) in touched for variable in jaxpr.outvars]


def largest_integer(jaxpr: Any, sizes: Sequence[Any]) -> tuple[float, list[Any]]:
    """The most that integers can come to, from inputs of at most these sizes; and the sizes of the results.

    A size is an array with an entry for each number, or None where it is not known.
    """
    known = dict(zip(map(id, jaxpr.invars), sizes, strict=True))

    def size_of(atom: Any) -> Any:
        size = np.abs(np.asarray(atom.val, float)) if isinstance(atom, Literal) else known.get(id(atom))
        return None if size is None else np.broadcast_to(size, atom.aval.shape)

    largest = 0.0
    for equation in jaxpr.eqns:
        name, given = equation.primitive.name, list(map(size_of, equation.invars))
        if name in ("jit", "cond"):
            inner = equation.params.get("branches") or [equation.params["jaxpr"]]
            peaks, results = zip(
                *(largest_integer(each, given[name == "cond" :]) for each in inner), strict=True
            )
            known |= dict(zip(map(id, equation.outvars), map(_most, zip(*results, strict=True)), strict=True))
            largest = max(largest, *peaks)
        elif equation.outvars and getattr(equation.outvars[0].aval, "dtype", None) == np.int32:
            known[id(equation.outvars[0])] = size = _size(name, given, equation.params)
            largest = largest if size is None else max(largest, np.max(size, initial=0))
    return largest, list(map(size_of, jaxpr.outvars))


def _size(name: str, given: list[Any], params: dict[str, Any]) -> Any:
    given = given[1:] if name == "select_n" else given[:1] if name in _PICKS else given
    if not given or any(size is None for size in given):
        return None
    match name:
        case "mul":
            return given[0] * given[1]
        case "add" | "sub":
            return given[0] + given[1]
        case "integer_pow":
            return given[0] ** min(params["y"], 32)
        case "dot_general" if given[0].ndim == given[1].ndim == 1 and params["dimension_numbers"][0][0]:
            return given[0] @ given[1]
        case "reduce_sum":
            return given[0].sum(axis=params["axes"])
        case "squeeze":
            return given[0].squeeze(params["dimensions"])
        case "slice":
            strides = params["strides"] or [1] * given[0].ndim
            return given[0][
                tuple(map(slice, params["start_indices"], params["limit_indices"], strides, strict=True))
            ]
        case "max" | "select_n" | "neg" | "abs" | "convert_element_type":
            return _most(given)
        case "min":
            return np.minimum(*given)
    return given[0].max(initial=0) if name in _PICKS else None


def _most(sizes: Sequence[Any]) -> Any:
    return None if any(size is None for size in sizes) else reduce(np.maximum, sizes)


def equations(jaxpr: Any) -> Iterator[Any]:
    """Those of a program and of all its inner ones."""
    yield from jaxpr.eqns
    for inner in _inner(jaxpr):
        yield from equations(inner)


def literals(jaxpr: Any) -> Iterator[Any]:
    """The numbers that are written into a program, and the arrays that its inner ones close over."""
    atoms = [*jaxpr.outvars, *(atom for equation in jaxpr.eqns for atom in equation.invars)]
    yield from (atom.val for atom in atoms if isinstance(atom, Literal))
    for inner in _inner(jaxpr):
        yield from inner.consts
        yield from literals(inner)


def _inner(jaxpr: Any) -> list[Any]:
    parameters = jax.tree.leaves([list(equation.params.values()) for equation in jaxpr.eqns])
    return [parameter for parameter in parameters if isinstance(parameter, Jaxpr)]
