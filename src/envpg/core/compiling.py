"""How envpg's large programs are compiled, and where they are kept."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from typing import Any

import jax
import numpy as np
import platformdirs
from jax.experimental.compilation_cache import compilation_cache

# A program holds up to some thousand memory maps, and Linux ends a process at 65,530.
KEPT_PROGRAMS = 24
KEPT_BYTES = 500_000_000  # on disk
# On a CPU, XLA hands sums to a library that needs every term written out, which a large table cannot afford.
_FUSED_SUMS: dict[str, Any] = {"xla_cpu_experimental_ynn_fusion_type": ""}
_ARRAYS = np.ndarray, np.generic, jax.Array
# Threads that want the same program would else each compile it.
_LOCK = threading.RLock()


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """`eqx.filter_jit` for array results, without the bookkeeping that outweighs a small model's work."""

    def call(*arguments: Any) -> Any:
        leaves, structure = jax.tree.flatten(arguments)
        arrays = [leaf for leaf in leaves if isinstance(leaf, _ARRAYS)]
        fixed = tuple(None if isinstance(leaf, _ARRAYS) else leaf for leaf in leaves)
        types = tuple((array.shape, array.dtype) for array in arrays)
        scope = jax.enable_x64.value, jax.default_device.value
        with _LOCK:
            program = _program(function, structure, fixed, types, scope)
        return program(*arrays)

    return call


@contextmanager
def kept_on_disk() -> Iterator[None]:
    """What is compiled within the block is kept for later processes. JAX's settings are then restored."""
    settings: dict[str, Any] = {"jax_persistent_cache_min_compile_time_secs": 0}
    if jax.config.values["jax_compilation_cache_dir"] is None and (folder := _private_folder()):
        settings |= {"jax_compilation_cache_dir": folder, "jax_compilation_cache_max_size": KEPT_BYTES}
    former = {name: jax.config.values[name] for name in settings}
    for name, value in settings.items():
        jax.config.update(name, value)
    try:
        yield
    finally:
        for name, value in former.items():
            jax.config.update(name, value)
        if "jax_compilation_cache_dir" in former:
            compilation_cache.reset_cache()


@lru_cache(KEPT_PROGRAMS)
def _program(function: Callable[..., Any], structure: Any, fixed: tuple, types: tuple, scope: tuple) -> Any:
    def rebuilt(*arrays: Any) -> Any:
        rest = iter(arrays)
        leaves = [next(rest) if leaf is None else leaf for leaf in fixed]
        return function(*jax.tree.unflatten(structure, leaves))

    rebuilt.__name__ = function.__name__
    lowered = jax.jit(rebuilt).lower(*(jax.ShapeDtypeStruct(*kind) for kind in types))
    with kept_on_disk():
        return lowered.compile(_options())


@cache
def _options() -> dict[str, Any]:
    try:
        jax.jit(lambda: None).lower().compile(_FUSED_SUMS)
    except jax.errors.JaxRuntimeError:  # The option is experimental, and a later XLA may not know it.
        return {}
    return _FUSED_SUMS


def _private_folder() -> str | None:
    """JAX runs what it finds in its cache, so nobody else may write there."""
    with suppress(OSError):  # Without a cache, a run is only slower.
        folder = platformdirs.user_cache_path("envpg") / "programs"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            return str(folder)
    return None
