"""The errors that envpg raises on purpose."""


class InputError(ValueError):
    """A problem, file or option is wrong. The message names it and the fix."""


class SolveError(RuntimeError):
    """The input was well formed, but no finite answer came of it."""
