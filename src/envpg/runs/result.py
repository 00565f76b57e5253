"""result.json, and the page that is made from a run's files. Nothing here imports JAX."""

import json
import math
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from envpg.errors import InputError
from envpg.runs.folder import CHECKPOINTS, RESULT
from envpg.runs.history import History
lazy from envpg.report.page import curve_page, run_page

# docs/runs.md states each format. Every later release must open them all.
FORMAT = 3
# What reading a file that was cut short or edited can raise.
DAMAGE = OSError, EOFError, ValueError, LookupError, TypeError, AttributeError, zipfile.BadZipFile


@contextmanager
def reading(folder: Path) -> Iterator[dict[str, Any]]:
    """result.json's content. Damage to the run that shows within the block is raised as an `InputError`."""
    if not (folder / RESULT).is_file():
        unfinished = (folder / CHECKPOINTS).is_dir()
        raise InputError(
            f"{folder} is unfinished: resume it"
            if unfinished
            else f"{folder} is not a run folder: it has no {RESULT}"
        )
    try:
        result = json.loads((folder / RESULT).read_text(encoding="utf-8"))
        if result["format"] not in range(1, FORMAT + 1):
            raise InputError(
                f"{folder} has format {result['format']}: upgrade envpg, which reads up to {FORMAT}"
            )
        yield result
    except InputError:
        raise
    except DAMAGE as error:
        raise InputError(f"{folder} is not a whole envpg run: {error!r}") from error


def write_result(result: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Write the page and result.json beside a run's other files, and return the latter's content."""
    result = plain({"format": FORMAT, **result})
    (folder / "report.html").write_text(page_of(result, folder), encoding="utf-8")
    result["files"] = sorted(path.name for path in folder.iterdir())
    (folder / RESULT).write_text(json.dumps(result, indent=2) + "\n", encoding="utf-8")
    return result


def page_of(result: dict[str, Any], folder: Path) -> str:
    if "curve" in result:
        return curve_page(result["curve"], folder / "curve.png")
    return run_page(
        result, History.read(folder / "history.npz"), folder / "plan.png" if "site" in result else None
    )


def plain(value: Any) -> Any:
    """As JSON can hold it. That has no infinity."""
    if isinstance(value, dict):
        return {name: plain(entry) for name, entry in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
