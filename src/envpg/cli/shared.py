"""Options and set-up that the commands share."""

import os
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import platformdirs
import typer

from envpg.limits import MIN_STEPS


class Method(StrEnum):
    exact = "exact"
    learn = "learn"
    paper = "paper"


Out = Annotated[Path, typer.Option(help="The folder to write.", show_default=False)]
Force = Annotated[bool, typer.Option("--force", help="Replace an earlier run in that folder.")]
Json = Annotated[bool, typer.Option("--json", help="Print result.json in place of the summary.")]
Seed = Annotated[int, typer.Option(min=0, help="Equal seeds give equal results.")]
Steps = Annotated[int | None, typer.Option(min=MIN_STEPS, help="The most simulator steps to take in all.")]


def keep_compiled_code() -> None:
    """Let a repeated command compile nothing. JAX runs what it finds in its cache, so that is private."""
    import jax

    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    if jax.config.jax_compilation_cache_dir is None:
        with suppress(OSError):  # Without a cache, a run is only slower.
            folder = platformdirs.user_cache_path("envpg")
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if os.access(folder, os.W_OK):
                jax.config.update("jax_compilation_cache_dir", str(folder))
