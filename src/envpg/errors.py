"""The errors that envpg raises on purpose."""

from typing import Any


class InputError(ValueError):
    """A problem, file or option is wrong. The message names it and the fix."""


class SolveError(RuntimeError):
    """The input was well formed, but no finite answer came of it.

    From `solve`, `solution` holds the progress up to the failure, if there was any.
    """

    solution: Any = None
