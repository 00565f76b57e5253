"""How envpg's large programs are compiled, and where they are kept."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from typing import Any

import jax
import numpy as np
import platformdirs
from jax.experimental.compilation_cache import compilation_cache

from envpg.core.tracing import tracing
from envpg.errors import OutOfMemoryError

# A program holds up to some thousand memory maps, and Linux ends a process at 65,530.
KEPT_PROGRAMS = 24
KEPT_FILES, KEPT_BYTES = 2_000, 500_000_000  # on disk
# On a CPU, XLA hands sums to a library that needs every term written out, which a large table cannot afford.
_FUSED_SUMS: dict[str, Any] = {"xla_cpu_experimental_ynn_fusion_type": ""}
_ARRAYS = np.ndarray, np.generic, jax.Array
_FIXED = object()
_LOOKING_UP, _CHANGING_SETTINGS = threading.Lock(), threading.Lock()


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """`eqx.filter_jit` for array results, without the bookkeeping that outweighs a small model's work."""

    def call(*arguments: Any) -> Any:
        leaves, structure = jax.tree.flatten(arguments)
        forms, arrays = list[tuple](), []
        for leaf in leaves:
            if isinstance(leaf, _ARRAYS):
                forms.append((leaf.shape, leaf.dtype))
                arrays.append(fresh(leaf))
            else:
                forms.append((_FIXED, leaf, type(leaf)))
        scope = jax.enable_x64.value, jax.default_device.value
        with _LOOKING_UP:
            program = _program(function, structure, tuple(forms), scope)
        return program(*arrays)

    return call


def fresh(array: Any) -> Any:
    """While JAX's converted copy of a NumPy array lives, JAX reuses it in any precision. A view is new."""
    return array.view() if isinstance(array, np.ndarray) else array


@contextmanager
def kept_on_disk() -> Iterator[None]:
    """What is compiled within the block is kept for later processes. JAX's settings are then restored."""
    settings: dict[str, Any] = {"jax_persistent_cache_min_compile_time_secs": 0}
    if jax.config.values["jax_compilation_cache_dir"] is None and (folder := _private_folder()):
        settings["jax_compilation_cache_dir"] = folder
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


class _Program:
    """Compiled at its first call. Other threads wait for that, or else each would compile it too."""

    def __init__(self, function: Callable[..., Any], structure: Any, forms: tuple, scope: tuple) -> None:
        self.function, self.structure, self.forms = function, structure, forms
        self.lock = threading.Lock()
        self.executable: Any = None

    def __call__(self, *arrays: Any) -> Any:
        with self.lock:
            self.executable = self.executable or self._compiled(arrays)
        try:
            return jax.block_until_ready(self.executable(*arrays))
        except jax.errors.JaxRuntimeError as error:
            if "RESOURCE_EXHAUSTED" not in str(error):
                raise
            raise OutOfMemoryError(str(error).removeprefix("RESOURCE_EXHAUSTED: ")) from None

    def _compiled(self, examples: tuple) -> Any:
        def rebuilt(*arrays: Any) -> Any:
            rest = iter(arrays)
            leaves = [form[1] if form[0] is _FIXED else next(rest) for form in self.forms]
            return self.function(*jax.tree.unflatten(self.structure, leaves))

        rebuilt.__name__ = self.function.__name__
        with tracing():
            lowered = jax.jit(rebuilt).lower(*map(_abstract, examples))
        with _CHANGING_SETTINGS, kept_on_disk():
            return lowered.compile(_options())


_program = lru_cache(KEPT_PROGRAMS)(_Program)


def _abstract(array: Any) -> jax.ShapeDtypeStruct:
    dtype = jax.dtypes.canonicalize_dtype(array.dtype, allow_extended_dtype=True)
    return jax.ShapeDtypeStruct(array.shape, dtype)


@cache
def _options() -> dict[str, Any]:
    try:
        jax.jit(lambda: None).lower().compile(_FUSED_SUMS)
    except jax.errors.JaxRuntimeError:  # The option is experimental, and a later XLA may not know it.
        return {}
    return _FUSED_SUMS


@cache
def _private_folder() -> str | None:
    """JAX runs what it finds in its cache, so nobody else may write there."""
    try:
        folder = platformdirs.user_cache_path("envpg")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.chmod(0o700)
    except OSError:  # Without a cache, a run is only slower.
        return None
    # JAX can bound its cache too, but then it lists every entry at each write.
    with suppress(OSError):
        newest_first = sorted(folder.glob("*-cache"), key=lambda path: -path.stat().st_mtime)
        sizes = np.cumsum([path.stat().st_size for path in newest_first])
        for path in newest_first[min(KEPT_FILES, int((sizes <= KEPT_BYTES).sum())) :]:
            path.unlink()
    return str(folder)
