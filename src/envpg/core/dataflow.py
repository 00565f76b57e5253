"""What follows from a JAX program without running it."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

_KEEPS_SIZE = {
    "neg",
    "abs",
    "squeeze",
    "reshape",
    "slice",
    "broadcast_in_dim",
    "convert_element_type",
    "copy",
}


def reached(jaxpr: Any, marked: Sequence[bool]) -> list[bool]:
    """For each result, whether it may be computed from the marked inputs."""
    touched = {id(variable) for variable, mark in zip(jaxpr.invars, marked, strict=True) if mark}
    for equation in jaxpr.eqns:
        inputs = [id(variable) in touched for variable in equation.invars]
        outputs = [any(inputs)] * len(equation.outvars)
        if any(inputs) and equation.primitive.name == "jit":
            outputs = reached(equation.params["jaxpr"].jaxpr, inputs)
        elif any(inputs) and equation.primitive.name == "cond" and not inputs[0]:
            branches = (reached(branch.jaxpr, inputs[1:]) for branch in equation.params["branches"])
            outputs = list(map(any, zip(*branches, strict=True)))
        touched.update(id(variable) for variable, mark in zip(equation.outvars, outputs, strict=True) if mark)
    return [id(variable) in touched for variable in jaxpr.outvars]


def largest_integer(jaxpr: Any, sizes: Sequence[float | None]) -> float:
    """The most that sums, products and powers of integers can come to, from inputs of these sizes."""
    known = {
        id(variable): size for variable, size in zip(jaxpr.invars, sizes, strict=True) if size is not None
    }
    largest = 0.0
    for equation in jaxpr.eqns:
        name, result = equation.primitive.name, equation.outvars[0] if equation.outvars else None
        given = [
            float(np.abs(atom.val).max()) if isinstance(atom, Literal) else known.get(id(atom))
            for atom in equation.invars
        ]
        if name in ("jit", "cond"):
            inner = equation.params.get("branches") or [equation.params["jaxpr"]]
            largest = max(largest, *(largest_integer(each.jaxpr, given[name == "cond" :]) for each in inner))
        terms = [size for size in given if size is not None]
        if result is None or not terms or len(terms) < len(given) or result.aval.dtype != np.int32:
            continue
        if name in ("mul", "dot_general"):
            known[id(result)] = math.prod(terms)
        elif name == "integer_pow":
            known[id(result)] = terms[0] ** min(equation.params["y"], 32)
        elif name in ("add", "sub") or name in _KEEPS_SIZE:
            known[id(result)] = sum(terms)
        elif name == "reduce_sum":
            known[id(result)] = terms[0] * equation.invars[0].aval.size / max(result.aval.size, 1)
        largest = max(largest, known.get(id(result), 0.0))
    return largest


def literals(jaxpr: Any) -> Iterator[Any]:
    """The numbers that are written into a program, and the arrays that its inner ones close over."""
    atoms = [*jaxpr.outvars, *(atom for equation in jaxpr.eqns for atom in equation.invars)]
    yield from (atom.val for atom in atoms if isinstance(atom, Literal))
    for inner in jax.tree.leaves([list(equation.params.values()) for equation in jaxpr.eqns]):
        yield from getattr(inner, "consts", ())
        if hasattr(inner, "eqns"):
            yield from literals(getattr(inner, "jaxpr", inner))
