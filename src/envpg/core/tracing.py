"""Messages for what goes wrong while JAX traces a user's code."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import jax

from envpg.errors import InputError, SolveError, suggestion, users_line

_NOT_JAX = jax.errors.JAXTypeError, jax.errors.JAXIndexError


@contextmanager
def tracing(names: Iterable[str] = ()) -> Iterator[None]:
    """`names` are those of the design."""
    try:
        yield
    except (InputError, SolveError):
        raise
    except Exception as error:
        place = users_line(error)
        if isinstance(error, _NOT_JAX) or isinstance(error.__cause__, _NOT_JAX):
            raise InputError(
                f"JAX cannot compile the code{place} ({type(error).__name__}): write it with jax.numpy in "
                "place of numpy and math, jnp.where in place of `if`, and x.at[i].set(y) in place of x[i] = y"
            ) from error
        if not place:
            raise
        nearest = suggestion(error.args[0], names) if isinstance(error, KeyError) and names else ""
        raise InputError(f"The code{place} raised {type(error).__name__}: {error}{nearest}") from error
