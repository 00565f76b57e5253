"""How the exact solver's functions are compiled."""

from collections.abc import Callable
from functools import cache
from typing import Any

import jax
import numpy as np

# On a CPU, XLA hands sums to a library that needs every term written out. Without that, a gradient on a
# large table takes a quarter less time and memory.
_OWN_SUMS = {"xla_cpu_experimental_ynn_fusion_type": ""}


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """`eqx.filter_jit` for array results, without the bookkeeping that outweighs a small model's work."""

    def rebuilt(structure: Any, fixed: tuple, *arrays: Any) -> Any:
        rest = iter(arrays)
        return function(
            *jax.tree.unflatten(structure, [next(rest) if leaf is None else leaf for leaf in fixed])
        )

    rebuilt.__name__ = function.__name__
    jitted = cache(lambda: jax.jit(rebuilt, static_argnums=(0, 1), compiler_options=_options()))

    def call(*arguments: Any) -> Any:
        leaves, structure = jax.tree.flatten(arguments)
        fixed = tuple(
            None if isinstance(leaf, np.ndarray | np.generic | jax.Array) else leaf for leaf in leaves
        )
        return jitted()(
            structure, fixed, *(leaf for leaf, kept in zip(leaves, fixed, strict=True) if kept is None)
        )

    return call


@cache
def _options() -> dict[str, Any]:
    try:
        jax.jit(lambda: None, compiler_options=_OWN_SUMS).lower().compile()
    except jax.errors.JaxRuntimeError:  # The option is experimental, and a later XLA may not know it.
        return {}
    return _OWN_SUMS
