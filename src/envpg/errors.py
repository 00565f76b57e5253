"""The errors that envpg raises on purpose."""

import difflib
import sysconfig
import traceback
from collections.abc import Iterable
from pathlib import Path
from typing import Any


class InputError(ValueError):
    """A problem, file or option is wrong. The message names it and the fix."""


class SettingError(InputError):
    """A fault in one setting, which the command line names by its option."""

    def __init__(self, name: str, fault: str) -> None:
        super().__init__(f"{name} {fault}")
        self.name, self.fault = name, fault


class SolveError(RuntimeError):
    """The input was well formed, but no finite answer came of it.

    From `solve`, `solution` holds the progress up to the failure, if there was any.
    """

    solution: Any = None
    step: int = 0  # how many simulator steps had been taken


class WorkerError(SolveError):
    """An executor could not do its work, which says nothing of the problem. The run can be resumed."""


class OutOfMemoryError(WorkerError):
    """The same goes for a process that may not have the memory."""

    def __str__(self) -> str:
        return (
            f"There is not enough memory ({super().__str__().rstrip('.')}). A model needs it for each state, "
            "action and step of a horizon: for a long one use AverageCost or Discounted, or allow more memory"
        )


def suggestion(name: object, known: Iterable[str]) -> str:
    """Words that end a message about an unknown name."""
    nearest = difflib.get_close_matches(str(name), list(known), n=1, cutoff=0)
    return f": did you mean {nearest[0]!r}?" if nearest else ": there are none"


def users_line(error: BaseException) -> str:
    """Words that locate the innermost frame that is neither envpg's nor an installed library's."""
    libraries = (str(Path(__file__).parent), sysconfig.get_path("purelib"), sysconfig.get_path("stdlib"))
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith(libraries)
    ]
    return f" at {frames[-1].filename}, line {frames[-1].lineno}" if frames else ""
