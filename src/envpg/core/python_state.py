"""What a user's Python keeps from one call to the next. Workers import this, so it imports no JAX."""

import io
import pickle
import random
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from numbers import Number
from types import CellType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import numpy as np

GENERATORS = np.random.Generator, np.random.RandomState, random.Random
LARGEST = 10_000  # An array or a list of more numbers is data, not state.
CALLS = 4  # that must all draw, since another thread may have done so by chance


def attributes(thing: Any) -> dict[str, Any]:
    own = getattr(thing, "__dict__", {})
    return {} if isinstance(thing, type | ModuleType) else dict(own)


def variables(function: Any) -> dict[Any, Any]:
    """The attributes, closure variables and globals that a function or an object is likely to use."""
    if isinstance(function, partial):
        return variables(function.func) | dict(enumerate(function.args)) | function.keywords
    owner = getattr(function, "__self__", function)
    members = [member for kind in type(owner).__mro__[:-1] for member in vars(kind).values()]
    modules = {
        id(each.__globals__): each.__globals__
        for each in [function, *members]
        if isinstance(each, FunctionType)
    }
    found: dict[Any, Any] = {
        (key, name): value for key, module in modules.items() for name, value in module.copy().items()
    }
    found |= attributes(owner) | {"defaults": getattr(function, "__defaults__", None)}
    found |= getattr(function, "__kwdefaults__", None) or {}
    for number, cell in enumerate(getattr(function, "__closure__", None) or ()):
        with suppress(ValueError):  # It is still empty.
            found[f"closure {number}"] = cell.cell_contents
    return found


def plain_values(values: Mapping[Any, Any], depth: int = 1) -> dict[Any, Any]:
    """Those that are made of numbers, frozen so that they can be compared. Objects are opened so deep."""
    frozen = {name: _frozen(value, depth) for name, value in values.items()}
    return {name: value for name, value in frozen.items() if value}


def _frozen(value: Any, depth: int) -> Any:
    if isinstance(value, Number | np.bool_):
        return repr(value)
    if isinstance(value, np.ndarray):
        return value.tobytes() if value.size <= LARGEST and value.dtype != object else None
    if isinstance(value, list | tuple | deque | dict) and depth >= 0 and len(value) <= LARGEST:
        return plain_values(value if isinstance(value, dict) else dict(enumerate(value)), depth - 1)
    return (
        plain_values(attributes(value), depth - 1)
        if depth > 0 and not isinstance(value, GENERATORS)
        else None
    )


def copier(thing: Any, share_generators: bool = True) -> Callable[[], Any]:
    """A maker of independent copies of a function or an object, with its closure and the globals it names.

    Copies share its generators by default, or else each would draw the same numbers. They also share what
    cannot be pickled, such as a solver's handle.
    """
    if isinstance(thing, FunctionType):  # One that can be imported would be pickled by its name.
        keyword_defaults = thing.__kwdefaults__
        thing = FunctionType(thing.__code__, thing.__globals__, None, thing.__defaults__, thing.__closure__)
        thing.__kwdefaults__ = keyword_defaults
    shared: list[Any] = []

    class Pickler(cloudpickle.Pickler):
        def persistent_id(self, value: Any) -> int | None:
            # JAX's arrays never change, and a copy of a jitted function would be compiled again.
            is_jax = type(value).__module__.startswith("jaxlib")
            if not (is_jax or (share_generators and isinstance(value, GENERATORS)) or _is_handle(value)):
                return None
            shared.append(value)
            return len(shared) - 1

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, number: int) -> Any:
            return shared[number]

    Pickler(file := io.BytesIO()).dump(thing)
    return lambda: Unpickler(io.BytesIO(file.getvalue())).load()


def _is_handle(value: Any) -> bool:
    """Whether it cannot be pickled, whatever it holds. That includes code, which keeps its file's name."""
    if isinstance(value, FunctionType | CellType | ModuleType | type):  # cloudpickle takes these.
        return False
    try:
        value.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
    except TypeError, ValueError, pickle.PicklingError:
        return True
    return False


def called_for_draws(call: Callable[[], Any], functions: list[Any]) -> tuple[Any, bool]:
    """What a call returns, and whether it draws from a global generator or one that these functions see."""
    own = [value for each in functions for value in variables(each).values() if isinstance(value, GENERATORS)]

    def states() -> list[Any]:
        return [global_generator_states(), *map(_state, own)]

    # A function that seeds a generator itself leaves it the same the second time.
    for _ in range(CALLS):
        before, began = states(), time.perf_counter()
        result, after = call(), states()
        if after == before:
            return result, False
        time.sleep(min(time.perf_counter() - began, 1.0))
        if states() != after:  # Another thread draws, so a change proves nothing.
            return result, False
    return result, True


def global_generator_states() -> tuple:
    return random.getstate(), _state(np.random)


@contextmanager
def global_generators_kept() -> Iterator[None]:
    python, numpy = random.getstate(), np.random.get_state()  # noqa: NPY002
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)  # noqa: NPY002


def _state(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return plain_values(generator.bit_generator.state)
    if isinstance(generator, random.Random):
        return None if isinstance(generator, random.SystemRandom) else generator.getstate()
    return plain_values(generator.get_state(legacy=False))
