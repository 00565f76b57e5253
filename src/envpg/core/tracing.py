"""Messages for what goes wrong while JAX traces a user's code."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import jax

from envpg.errors import InputError, SolveError, suggestion, users_line

_NOT_JAX = jax.errors.JAXTypeError, jax.errors.JAXIndexError
_SIZE = (
    "an Integer parameter, like any number that varies, cannot set a size or a count of Python's. Pad to the "
    "largest and mask the rest, as in jnp.arange(MOST) < count, or loop with jax.lax.fori_loop"
)
_LOOKUP = "to look something up by a number that varies, index an array, as in jnp.array(prices)[number]"
_USUAL = (
    "write it with jax.numpy in place of numpy and math, jnp.where in place of `if`, and x.at[i].set(y) in "
    "place of x[i] = y"
)
# By words in JAX's own message.
_ADVICE = {
    "__index__": f"{_SIZE}. And {_LOOKUP}",
    "Shapes must be": _SIZE,
    "jnp.arange": _SIZE,
    "static start/stop/step": _SIZE,
    "Slice entries must be static": _SIZE,
    "`int` function": f"{_SIZE}. An Integer needs no int(), and x.astype(int) rounds anything else",
    "unhashable type: 'DynamicJaxprTracer'": f"{_LOOKUP}, or make the parameter a Choice of text",
}


@contextmanager
def tracing(names: Iterable[str] = ()) -> Iterator[None]:
    """`names` are those of the design. Broadcasting is allowed, since envpg's own code relies on it."""
    try:
        with jax.numpy_rank_promotion("allow"):
            yield
    except InputError, SolveError:
        raise
    except Exception as error:
        place = users_line(error)
        if isinstance(error, _NOT_JAX) or isinstance(error.__cause__, _NOT_JAX):
            what = f"JAX cannot compile the code{place} ({type(error).__name__})"
            raise InputError(f"{what}: {_advice(error.__cause__ or error)}") from error
        if isinstance(error, TypeError | IndexError) and (advice := _advice(error, otherwise="")):
            raise InputError(f"JAX cannot compile the code{place}: {advice}") from error
        if not place:
            raise
        nearest = suggestion(error.args[0], names) if isinstance(error, KeyError) and names else ""
        raise InputError(f"The code{place} raised {type(error).__name__}: {error}{nearest}") from error


def _advice(error: BaseException, otherwise: str = _USUAL) -> str:
    return next((advice for words, advice in _ADVICE.items() if words in str(error)), otherwise)
