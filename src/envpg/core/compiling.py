"""Compiling envpg's large programs with `jax.jit`."""

import threading
from collections.abc import Callable
from functools import cache, lru_cache, wraps
from typing import Any

import equinox as eqx
import jax
import numpy as np

from envpg.core.disk_cache import kept_on_disk
from envpg.core.tracing import tracing
from envpg.errors import OutOfMemoryError

# A program holds up to some thousand memory maps, and Linux ends a process at 65,530. So the oldest are
# dropped, which `eqx.filter_jit` cannot do.
KEPT_PROGRAMS = 24
# On a CPU, XLA hands sums to a library that needs every term written out, which a large table cannot afford.
_FUSED_SUMS: dict[str, Any] = {"xla_cpu_experimental_ynn_fusion_type": ""}
_COMPILING = threading.RLock()  # or else each thread of a search would compile the same program


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function whose arguments may be any pytrees, of which the arrays are traced. It returns arrays."""

    @wraps(function)
    def call(*arguments: Any) -> Any:
        arrays, static = _partitioned(arguments)
        if any(isinstance(array, jax.core.Tracer) for array in arrays):
            return function(*arguments)
        executable = _executable(function, arrays, static)
        try:
            return jax.block_until_ready(executable(*arrays))
        except jax.errors.JaxRuntimeError as error:
            if "RESOURCE_EXHAUSTED" not in str(error):
                raise
            raise OutOfMemoryError(str(error).removeprefix("RESOURCE_EXHAUSTED: ")) from None

    return call


def compiled_float32(function: Callable[..., Any]) -> Callable[..., Any]:
    """For sampling, which is in float32 whatever JAX's own setting. Results come as NumPy arrays."""
    call = compiled(function)

    @wraps(function)
    def in_float32(*arguments: Any) -> Any:
        with jax.enable_x64(False):
            return jax.tree.map(_to_numpy, call(*arguments))

    return in_float32


def compiled_partial(function: Callable[..., Any], *fixed: Any) -> Callable[..., Any]:
    """The same for a call at every step: `fixed` is handed to JAX once. Other arguments keep their shapes."""
    executable, held = None, []

    def call(*arguments: Any) -> Any:
        nonlocal executable, held
        with jax.enable_x64(False):
            if executable is None:
                executable = _executable(function, *_partitioned((*fixed, *arguments)))
                held = jax.device_put(_partitioned(fixed)[0])
            return jax.tree.map(np.asarray, executable(*held, *jax.tree.leaves(arguments)))

    return call


def is_key(array: Any) -> bool:
    return jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)


def fresh(array: Any) -> Any:
    """While JAX's converted copy of a NumPy array lives, JAX reuses it in any precision. A view is new."""
    return array.view() if isinstance(array, np.ndarray) else array


def _to_numpy(leaf: Any) -> Any:
    is_concrete = isinstance(leaf, jax.Array) and not isinstance(leaf, jax.core.Tracer)
    return np.asarray(leaf) if is_concrete and not is_key(leaf) else leaf


def _partitioned(tree: Any) -> tuple[list[Any], tuple]:
    """The arrays, and all that is static: the structure, and None in place of each array."""
    leaves, structure = jax.tree.flatten(tree)
    others = tuple(None if eqx.is_array(leaf) else (type(leaf), leaf) for leaf in leaves)
    return [fresh(leaf) for leaf, other in zip(leaves, others, strict=True) if not other], (structure, others)


def _executable(function: Callable[..., Any], arrays: list[Any], static: tuple) -> Any:
    types = tuple(
        (x.shape, jax.dtypes.canonicalize_dtype(x.dtype, allow_extended_dtype=True)) for x in arrays
    )
    with _COMPILING:
        return _compile(function, types, *static, scope=(jax.enable_x64.value, jax.default_device.value))


@lru_cache(KEPT_PROGRAMS)
def _compile(function: Callable[..., Any], types: tuple, structure: Any, others: tuple, scope: tuple) -> Any:
    def combined(*arrays: Any) -> Any:
        rest = iter(arrays)
        return function(
            *jax.tree.unflatten(structure, [other[1] if other else next(rest) for other in others])
        )

    combined.__name__ = function.__name__
    with tracing():
        lowered = jax.jit(combined).lower(*(jax.ShapeDtypeStruct(*each) for each in types))
    with kept_on_disk():
        return lowered.compile(_options())


@cache
def _options() -> dict[str, Any]:
    try:
        jax.jit(lambda: None).lower().compile(_FUSED_SUMS)
    except jax.errors.JaxRuntimeError:  # The option is experimental, and a later XLA may not know it.
        return {}
    return _FUSED_SUMS
