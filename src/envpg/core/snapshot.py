"""Users' functions, frozen as JAX programs."""

import hashlib
import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import equinox as eqx
import jax
import numpy as np

from envpg.core import dataflow
from envpg.core.programs import Program, digest
from envpg.core.python_state import called_for_draws
from envpg.core.space import Chosen
from envpg.core.tracing import tracing
from envpg.errors import InputError

ALIGNMENT = 64  # bytes


class Snapshot(eqx.Module):
    """A function as it behaves now, for arguments shaped like `examples`.

    JAX caches compiled code by a function's identity, so it would miss a changed global or attribute.
    A snapshot is closure-converted instead: the arrays that the function reads become its data, and it is
    compared by its program.
    """

    constants: list[Any]  # the arrays of closures and globals
    fields: list[Any]  # those that the function holds as a pytree
    program: Program = eqx.field(static=True)

    def __init__(self, function: Callable[..., Any], *examples: Any) -> None:
        arrays, rest = eqx.partition(function, eqx.is_array)
        closed, results = _traced(arrays, rest, examples)
        # While JAX's own copy of a NumPy array lives, JAX hands that out again, in the wrong precision or
        # stale. So it is not kept.
        self.constants = [_aligned(x) if isinstance(x, np.ndarray) else x for x in closed.consts]
        self.fields = jax.tree.leaves(arrays)
        self.program = Program(closed.with_consts([]), examples, results)

    @property
    def arguments(self) -> tuple:
        return self.program.arguments

    @property
    def results(self) -> Any:
        """The shapes and types of what the function returns."""
        return self.program.results

    @property
    def code(self) -> Program:
        """Everything but the arrays that the function holds as a pytree."""
        return Program(self.program.jaxpr, self.arguments, self.results, tuple(self.constants))

    def reads(self, marks: tuple) -> bool:
        """Whether any result is computed from the arguments marked True. `marks` is shaped like them."""
        return any(self.reached(marks))

    def reached(self, marks: tuple) -> list[bool]:
        """The same for each array of the results."""
        jaxpr, marked = self.program.jaxpr, jax.tree.leaves(marks)
        return dataflow.reached(jaxpr, [False] * (len(jaxpr.invars) - len(marked)) + marked)

    def largest_integer(self, sizes: Mapping[str, np.ndarray]) -> float:
        """The most that integers can come to, when the design's are at most of these sizes."""
        data = [
            np.abs(np.asarray(x, float)) if jax.dtypes.issubdtype(x.dtype, np.signedinteger) else None
            for x in (*self.constants, *self.fields)
        ]
        given = [
            sizes.get(getattr(path[1], "key", ""))
            if len(path) > 1 and self._is_design(path[0].idx, sizes)
            else None
            for path, _ in jax.tree.leaves_with_path(self.arguments)
        ]
        return dataflow.largest_integer(self.program.jaxpr, data + given)[0]

    def _is_design(self, position: int, names: Iterable[str]) -> bool:
        return isinstance(argument := self.arguments[position], dict) and argument.keys() >= set(names)

    def __call__(self, *args: Any) -> Any:
        """A design may hold more names than the example did, such as a controller's."""
        pairs = zip(args, self.arguments, strict=True)
        wanted = [
            {name: x[name] for name in like} if isinstance(like, dict) and isinstance(x, dict) else x
            for x, like in pairs
        ]
        given = [leaf.position if isinstance(leaf, _Text) else leaf for leaf in jax.tree.leaves(wanted)]
        outputs = jax.core.eval_jaxpr(self.program.jaxpr, [], *self.constants, *self.fields, *given)
        return jax.tree.unflatten(jax.tree.structure(self.results), outputs)


def _traced(arrays: Any, rest: Any, examples: tuple) -> tuple[Any, Any]:
    sources = [leaf for leaf in jax.tree.leaves(rest) if not isinstance(leaf, int | float | str)]

    def trace() -> tuple[Any, Any]:
        with tracing([name for example in examples if isinstance(example, dict) for name in example]):
            return jax.make_jaxpr(
                lambda arrays, *args: with_text(eqx.combine(arrays, rest), *args), return_shape=True
            )(arrays, *examples)

    traced, is_random = called_for_draws(trace, sources)
    if not is_random:
        return traced
    name = next((getattr(source, "__name__", type(source).__name__) for source in sources[::-1]), "The code")
    raise InputError(
        f"{name} draws random numbers with NumPy or Python, so JAX would freeze one draw for ever: draw "
        "them from `key` with jax.random or, if they are meant as constants, once outside the function"
    )


def pure(name: str, function: Callable[..., Any], *examples: Any) -> Snapshot:
    """Python runs only while JAX traces, so its own random numbers or counters would be frozen."""
    snapshot, again = (Snapshot(function, *examples) for _ in range(2))
    if fingerprint(snapshot) != fingerprint(again):
        raise InputError(
            f"{name} differs from one call to the next: draw random numbers from `key` with "
            "jax.random, and keep all that changes in the state"
        )
    return snapshot


class _Text(str):
    """An option that remembers its position, in case it is passed on to another snapshot."""

    position: Any


def with_text(function: Callable[..., Any], *args: Any) -> Any:
    """Call a function with plain text for each `Chosen`: every option is traced, and one branch runs."""
    leaves, structure = jax.tree.flatten(args, lambda leaf: isinstance(leaf, Chosen))
    place = next((place for place, leaf in enumerate(leaves) if isinstance(leaf, Chosen)), None)
    if place is None:
        return function(*args)
    chosen = leaves[place]

    def branch(position: int) -> Any:
        leaves[place] = text = _Text(chosen.options[position])
        text.position = np.int32(position)
        return with_text(function, *jax.tree.unflatten(structure, leaves))

    branches = [partial(branch, position) for position in range(len(chosen.options))]
    try:
        return jax.lax.switch(chosen.position, branches)
    except TypeError as error:
        if "branches" not in str(error):
            raise
        raise InputError(
            f"Each of the options {list(chosen.options)} must give results of one shape and type: "
            "write 1.0 in place of 1, and pad tables to the largest"
        ) from error


def fingerprint(*trees: Any) -> str:
    """A digest of the programs, arrays and plain values in some pytrees, the same in every process."""
    total = hashlib.sha256()
    for leaf in jax.tree.leaves([trees, [snapshot.program for snapshot in snapshots_in(trees)]]):
        for part in leaf.parts if isinstance(leaf, Program) else [leaf]:
            if eqx.is_array(part):
                total.update(digest(part))
            elif isinstance(part, str | bytes | int | float):
                total.update(re.sub(r"0x[0-9a-f]+", "", repr(part)).encode())
    return total.hexdigest()


def snapshots_in(tree: Any) -> list[Snapshot]:
    leaves = jax.tree.leaves(tree, lambda node: isinstance(node, Snapshot))
    return [leaf for leaf in leaves if isinstance(leaf, Snapshot)]


def has_callback(tree: Any) -> bool:
    """Whether a program in a pytree calls Python, which no fingerprint covers."""
    return any(snapshot.program.uses("_callback") for snapshot in snapshots_in(tree))


def _aligned(array: np.ndarray) -> np.ndarray:
    """A copy that JAX can use in place. NumPy makes a large one four times as fast as JAX would."""
    if array.nbytes < 100_000:
        return np.array(array)
    memory = np.empty(array.nbytes + ALIGNMENT, np.uint8)
    copy = memory[-memory.ctypes.data % ALIGNMENT :][: array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy
