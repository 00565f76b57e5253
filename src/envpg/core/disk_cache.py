"""JAX's persistent compilation cache, in a private folder of bounded size."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import jax
import numpy as np
import platformdirs
from jax.experimental.compilation_cache import compilation_cache

KEPT_FILES, KEPT_BYTES = 2_000, 500_000_000
_UNREADABLE = r"Error reading persistent compilation cache entry for '(\w+)'"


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
        with _damaged_entries_dropped():
            yield
    finally:
        for name, value in former.items():
            jax.config.update(name, value)
        if "jax_compilation_cache_dir" in former:
            compilation_cache.reset_cache()


@contextmanager
def _damaged_entries_dropped() -> Iterator[None]:
    """JAX warns of an entry that it cannot read, and compiles again, but never overwrites a file."""
    show = warnings.showwarning

    def drop_or_show(message: Any, *details: Any) -> None:
        if not (found := re.match(_UNREADABLE, str(message))):
            return show(message, *details)
        with suppress(OSError):
            for path in Path(jax.config.values["jax_compilation_cache_dir"]).glob(f"{found[1]}-*-cache"):
                path.unlink()
        return None

    with warnings.catch_warnings():
        warnings.filterwarnings("always", _UNREADABLE)
        warnings.showwarning = drop_or_show  # type: ignore[assignment]
        yield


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
