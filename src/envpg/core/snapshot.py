"""Users' functions, frozen as JAX programs."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.extend
from jaxtyping import Array

from envpg.errors import InputError


class Snapshot(eqx.Module):
    """A function as it behaves now, for arguments shaped like `examples`.

    JAX caches compiled code by a function's identity, so it would miss a changed global or attribute
    and answer for the old problem. A snapshot is compared by the program itself, and carries the
    arrays that the function reads as data: changed code compiles again, and changed data needs not.
    """

    data: list[Array]
    program: "_Program" = eqx.field(static=True)

    def __init__(self, function: Callable[..., Any], *examples: Any) -> None:
        arrays, rest = eqx.partition(function, eqx.is_array)
        trace = jax.make_jaxpr(lambda arrays, *args: eqx.combine(arrays, rest)(*args), return_shape=True)
        try:
            closed, results = trace(arrays, *examples)
        except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
            raise InputError(
                "envpg compiles your functions, so they must be written with JAX: jax.numpy for numpy and "
                f"math, and jnp.where for `if`. JAX says: {error}"
            ) from error
        self.data = [*closed.consts, *jax.tree.leaves(arrays)]
        self.program = _Program(closed.jaxpr, examples, results, jax.tree.leaves(rest))

    @property
    def arguments(self) -> tuple:
        return self.program.arguments

    @property
    def results(self) -> Any:
        """The shapes and types of what the function returns."""
        return self.program.results

    def reads(self, marks: tuple) -> bool:
        """Whether any result is computed from the arguments marked True. `marks` is shaped like them."""
        jaxpr, marked = self.program.jaxpr, jax.tree.leaves(marks)
        touched = {
            id(variable) for variable, mark in zip(jaxpr.invars[::-1], marked[::-1], strict=False) if mark
        }
        for equation in jaxpr.eqns:
            if touched.intersection(map(id, equation.invars)):
                touched.update(map(id, equation.outvars))
        return bool(touched.intersection(map(id, jaxpr.outvars)))

    def __call__(self, *args: Any) -> Any:
        jaxpr = self.program.jaxpr
        constants, inputs = self.data[: len(jaxpr.constvars)], self.data[len(jaxpr.constvars) :]
        outputs = jax.core.eval_jaxpr(jaxpr, constants, *inputs, *jax.tree.leaves(args))
        return jax.tree.unflatten(jax.tree.structure(self.results), outputs)


class _Program:
    def __init__(
        self, jaxpr: jax.extend.core.Jaxpr, arguments: tuple, results: Any, sources: list[Any]
    ) -> None:
        self.jaxpr, self.arguments, self.results = jaxpr, arguments, results
        # The text omits what inner jits and callbacks close over, so the code's owners count too.
        objects = [source for source in sources if not isinstance(source, int | float | str)]
        self.owners = [getattr(source, "__self__", source) for source in objects]
        self.key = (str(jaxpr), jax.tree.structure(results), *map(id, self.owners))

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Program) and self.key == other.key
