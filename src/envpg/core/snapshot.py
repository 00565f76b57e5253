"""Users' functions, frozen as JAX programs."""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jax.extend.core import Jaxpr, Literal, Var

from envpg.core import dataflow
from envpg.core.python_state import called_for_draws
from envpg.core.space import Chosen, library_of
from envpg.core.tracing import tracing
from envpg.errors import InputError

ALIGNMENT = 64  # bytes
# These stay in the program, where XLA can simplify them away.
PLAIN_NUMBERS = 0, 1, -1
MOST_NUMBERS = 200  # More are the sign of unrolled code, which they would only slow.


class Snapshot(eqx.Module):
    """A function as it behaves now, for arguments shaped like `examples`.

    JAX caches compiled code by a function's identity, so it would miss a changed global or attribute
    and answer for the old problem. A snapshot is compared by the program itself, and carries the
    arrays and most floats that the function reads as data, so new values seldom need a new program.
    """

    numbers: Any
    data: list[Any]
    program: "_Program" = eqx.field(static=True)

    def __init__(self, function: Callable[..., Any], *examples: Any) -> None:
        arrays, rest = eqx.partition(function, eqx.is_array)
        closed, results = _traced(arrays, rest, examples)
        # While JAX's own copy of a NumPy array lives, JAX hands that out again, in the wrong precision or
        # stale. So it is not kept.
        constants = (_aligned(array) if isinstance(array, np.ndarray) else array for array in closed.consts)
        jaxpr, self.numbers = _without_numbers(closed.jaxpr)
        self.data = [*constants, *jax.tree.leaves(arrays)]
        self.program = _Program(
            jaxpr, examples, results, jax.tree.leaves(rest), self.numbers, len(closed.consts)
        )

    @property
    def arguments(self) -> tuple:
        return self.program.arguments

    @property
    def results(self) -> Any:
        """The shapes and types of what the function returns."""
        return self.program.results

    @property
    def code(self) -> str:
        """A digest of everything but the arrays that the function holds as a pytree."""
        own = self.program.text, self.program.constants, self.numbers, self.data[: self.program.closed_over]
        return fingerprint(own)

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
            for x in self.data
        ]
        given = [
            sizes.get(getattr(path[1], "key", ""))
            if len(path) > 1 and self._is_design(path[0].idx, sizes)
            else None
            for path, _ in jax.tree.leaves_with_path(self.arguments)
        ]
        return dataflow.largest_integer(self.program.jaxpr, [None] * len(self.numbers) + data + given)[0]

    def _is_design(self, position: int, names: Iterable[str]) -> bool:
        return isinstance(argument := self.arguments[position], dict) and argument.keys() >= set(names)

    def __call__(self, *args: Any) -> Any:
        jaxpr: Any = self.program.jaxpr
        unstacked = library_of(self.numbers).unstack(self.numbers) if self.numbers.size else ()
        numbers = [x.astype(var.aval.dtype) for x, var in zip(unstacked, jaxpr.invars, strict=False)]
        given = [leaf.position if isinstance(leaf, _Text) else leaf for leaf in jax.tree.leaves(args)]
        outputs = jax.core.eval_jaxpr(jaxpr, [], *numbers, *self.data, *given)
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


class _Program:
    def __init__(
        self, jaxpr: Jaxpr, arguments: tuple, results: Any, sources: list[Any], numbers: Any, closed_over: int
    ) -> None:
        self.closed_over = closed_over  # how many of a snapshot's arrays come from closures and globals
        self.jaxpr, self.arguments, self.results = jaxpr, arguments, results
        self.text, self.constants = str(jaxpr), tuple(_inner_constants(jaxpr))
        self.key: tuple = self.text, self.constants, jax.tree.structure(results)
        # The text omits the code behind callbacks and custom derivatives, so all that it may read counts too.
        if re.search("callback|custom_", self.text):
            self.owners = [getattr(source, "__self__", source) for source in sources]
            names = (
                repr(owner) if isinstance(owner, int | float | str) else id(owner) for owner in self.owners
            )
            self.key += (numbers.tobytes(), *names)

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Program) and self.key == other.key


def fingerprint(*trees: Any) -> str:
    """A digest of the programs, arrays and plain values in some pytrees, the same in every process."""
    digest = hashlib.sha256()
    for leaf in jax.tree.leaves(trees, lambda node: isinstance(node, Snapshot)):
        for part in _parts(leaf) if isinstance(leaf, Snapshot) else [leaf]:
            if eqx.is_array(part):
                digest.update(_digest(part))
            elif isinstance(part, str | bytes | int | float):
                digest.update(re.sub(r"0x[0-9a-f]+", "", repr(part)).encode())
    return digest.hexdigest()


def snapshots_in(tree: Any) -> list[Snapshot]:
    leaves = jax.tree.leaves(tree, lambda node: isinstance(node, Snapshot))
    return [leaf for leaf in leaves if isinstance(leaf, Snapshot)]


def has_callback(tree: Any) -> bool:
    """Whether a program in a pytree calls Python, which no fingerprint covers."""
    return any("_callback[" in snapshot.program.text for snapshot in snapshots_in(tree))


def _parts(snapshot: Snapshot) -> tuple:
    return snapshot.program.text, *snapshot.program.constants, snapshot.numbers, *snapshot.data


def _without_numbers(jaxpr: Jaxpr) -> tuple[Jaxpr, np.ndarray]:
    """The program with its floats and then its constant arrays as first inputs, and those floats."""
    numbers: dict[Var, float] = {}

    def lifted(atom: Any) -> Any:
        kind = atom.aval
        if not isinstance(atom, Literal) or kind.shape or kind.dtype.kind != "f":
            return atom
        if atom.val in PLAIN_NUMBERS or len(numbers) == MOST_NUMBERS:
            return atom
        numbers[variable := Var(kind)] = float(atom.val)
        return variable

    equations = [
        # A power is many times faster if its exponent is known.
        each if each.primitive.name == "pow" else each.replace(invars=list(map(lifted, each.invars)))
        for each in jaxpr.eqns
    ]
    inputs = [*numbers, *jaxpr.constvars, *jaxpr.invars]
    return jaxpr.replace(constvars=[], invars=inputs, eqns=equations), np.array(list(numbers.values()))


def _aligned(array: np.ndarray) -> np.ndarray:
    """A copy that JAX can use in place. NumPy makes a large one four times as fast as JAX would."""
    if array.nbytes < 100_000:
        return np.array(array)
    memory = np.empty(array.nbytes + ALIGNMENT, np.uint8)
    copy = memory[-memory.ctypes.data % ALIGNMENT :][: array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def _inner_constants(jaxpr: Any) -> Iterator[bytes]:
    """Digests of the arrays that inner jits close over, which are neither in the text nor data."""
    for equation in jaxpr.eqns:
        for inner in jax.tree.leaves(list(equation.params.values())):
            yield from map(_digest, getattr(inner, "consts", ()))
            if hasattr(inner, "eqns"):
                yield from _inner_constants(inner)


def _digest(array: Any) -> bytes:
    is_key = jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)
    return hashlib.sha256(np.ascontiguousarray(jax.random.key_data(array) if is_key else array).data).digest()
