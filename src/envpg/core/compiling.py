"""How envpg's large programs are compiled, and how many of them are kept."""

from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

import jax
import numpy as np

# A program holds up to some thousand memory maps, and Linux ends a process at 65,530.
KEPT_PROGRAMS = 24
# On a CPU, XLA hands sums to a library that needs every term written out, which a large table cannot afford.
_FUSED_SUMS = {"xla_cpu_experimental_ynn_fusion_type": ""}


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """`eqx.filter_jit` for array results, without the bookkeeping that outweighs a small model's work."""

    def call(*arguments: Any) -> Any:
        leaves, structure = jax.tree.flatten(arguments)
        fixed, arrays = [], []
        for leaf in leaves:
            is_array = isinstance(leaf, np.ndarray | np.generic | jax.Array)
            fixed.append(None if is_array else leaf)
            arrays += [leaf] * is_array
        return _program(function, structure, tuple(fixed), tuple(array.shape for array in arrays))(*arrays)

    return call


@lru_cache(KEPT_PROGRAMS)
def _program(function: Callable[..., Any], structure: Any, fixed: tuple, shapes: tuple) -> Callable[..., Any]:
    """JAX keeps compiled code while its function lives, so each program gets a function of its own."""

    def rebuilt(*arrays: Any) -> Any:
        rest = iter(arrays)
        return function(
            *jax.tree.unflatten(structure, [next(rest) if leaf is None else leaf for leaf in fixed])
        )

    rebuilt.__name__ = function.__name__
    return jax.jit(rebuilt, compiler_options=_options())


@cache
def _options() -> dict[str, Any]:
    try:
        jax.jit(lambda: None, compiler_options=_FUSED_SUMS).lower().compile()
    except jax.errors.JaxRuntimeError:  # The option is experimental, and a later XLA may not know it.
        return {}
    return _FUSED_SUMS
