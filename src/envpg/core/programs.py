"""Telling whether two traces of a user's code are the same program."""

import hashlib
from collections.abc import Hashable
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np
from jax.extend.core import Jaxpr, Literal

from envpg.core.dataflow import equations, literals


class Program:
    """A jaxpr that equals another if their operations, types and constants are equal.

    What cannot be looked into, such as a callback, is compared by identity, as JAX itself does.
    """

    def __init__(self, jaxpr: Any, arguments: tuple, results: Any, constants: tuple = ()) -> None:
        """`constants` are arrays that count as part of the program, and not as its inputs."""
        self.jaxpr, self.arguments, self.results, self.constants = jaxpr, arguments, results, constants

    def __hash__(self) -> int:
        return len(self.jaxpr.eqns)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Program) and self._key == other._key

    @property
    def parts(self) -> tuple:
        """For a fingerprint that is the same in every process."""
        return str(self.jaxpr), *map(digest, (*literals(self.jaxpr), *self.constants))

    def uses(self, primitive: str) -> bool:
        return any(primitive in equation.primitive.name for equation in equations(self.jaxpr))

    @cached_property
    def _key(self) -> tuple:
        derivative = self._derivative() if self.uses("custom_jvp") else None
        return (
            _structure(self.jaxpr),
            derivative,
            jax.tree.structure(self.results),
            *map(digest, self.constants),
        )

    def _derivative(self) -> Hashable:
        """A custom rule may read a global, which shows only in the program of the derivative."""

        def derivative(*inputs: Any) -> Any:
            tangents = (
                x if jax.dtypes.issubdtype(x.dtype, np.inexact) else np.zeros(x.shape, jax.dtypes.float0)
                for x in inputs
            )
            return jax.jvp(partial(jax.core.eval_jaxpr, self.jaxpr, []), inputs, tuple(tangents))

        types = self.jaxpr.in_avals
        try:
            return _structure(
                jax.make_jaxpr(derivative)(*(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in types))
            )
        except Exception:  # It has none, so it is equal to no other.
            return object()


def digest(array: Any) -> bytes:
    is_key = jax.dtypes.issubdtype(getattr(array, "dtype", float), jax.dtypes.prng_key)
    return hashlib.sha256(np.ravel(jax.random.key_data(array) if is_key else array).view(np.uint8)).digest()


def _structure(value: Any) -> Any:
    """A jaxpr, or a parameter of one of its equations, as nested tuples."""
    if isinstance(value, tuple | list):
        return tuple(map(_structure, value))
    if not isinstance(value, Jaxpr):
        return value
    jaxpr, numbers = value, dict[int, int]()

    def atoms(*given: Any) -> tuple:
        return tuple(
            (x.aval, digest(x.val) if isinstance(x, Literal) else numbers.setdefault(id(x), len(numbers)))
            for x in given
        )

    inputs = atoms(*jaxpr.all_invars)
    operations = tuple(
        (
            equation.primitive,
            atoms(*equation.invars, *equation.outvars),
            # `Program._derivative` stands in for this rule, which is a new object in every trace.
            {name: _structure(x) for name, x in equation.params.items() if name != "jvp_jaxpr_fun"},
        )
        for equation in jaxpr.eqns
    )
    return inputs, operations, atoms(*jaxpr.outvars), tuple(map(digest, jaxpr.consts))
