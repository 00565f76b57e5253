"""Calling Python from compiled code on the CPU, through XLA's foreign function interface.

JAX 0.10 keeps no program on disk that holds one of its own callbacks. This one is found by name, so the
program is kept. The structures are the first fields of those in xla/ffi/api/c_api.h, a stable interface.
"""

import ctypes
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import POINTER, c_int, c_int64, c_size_t, c_void_p
from typing import Any

import jax
import numpy as np

_INTERFACE = 0, 3  # its version
_METADATA = 1  # the kind of extension by which XLA asks for that
_DTYPES = {1: "?", 4: "i4", 5: "i8", 8: "u4", 11: "f4", 12: "f8"}
_Memory: Any = ctypes.c_byte * (2**31 - 1)  # An array takes as much of it as its shape needs.


def _structure(**fields: Any) -> type[ctypes.Structure]:
    return type("Structure", (ctypes.Structure,), {"_fields_": [("size", c_size_t), *fields.items()]})


_Buffer = _structure(extension=c_void_p, dtype=c_int, data=c_void_p, rank=c_int64, shape=POINTER(c_int64))
_Buffers = _structure(extension=c_void_p, count=c_int64, kinds=c_void_p, each=POINTER(POINTER(_Buffer)))
_Metadata = _structure(version=_structure(extension=c_void_p, major=c_int, minor=c_int))
_Extension = _structure(kind=c_int, next=c_void_p, metadata=POINTER(_Metadata))
_Frame = _structure(
    extension=POINTER(_Extension),
    api=c_void_p,
    context=c_void_p,
    stage=c_int,
    inputs=_Buffers,
    outputs=_Buffers,
)


class HostCall:
    """`function(result, *inputs)` fills in `result`. It must raise nothing, and keep none of its arrays."""

    def __init__(self, name: str, function: Callable[..., None], inputs: int) -> None:
        self.name, self.function, self.inputs = name, function, inputs
        self.handler = ctypes.CFUNCTYPE(c_void_p, POINTER(_Frame))(self._handle)
        jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(self.handler), platform="cpu")

    def __call__(self, result: jax.ShapeDtypeStruct, *inputs: jax.Array, after: Any) -> jax.Array:
        """XLA orders calls only by their data, so `after` holds some that the call before led to."""
        call = jax.ffi.ffi_call(self.name, result, has_side_effect=True)
        return call(*inputs, *jax.tree.leaves(after))

    def _handle(self, pointer: Any) -> None:
        try:  # noqa: SIM105 (`guarded` relies on there being no other frame outside it)
            self._answer(pointer.contents)
        except BaseException:  # It is a signal's, which `guarded` has passed on.
            pass

    def _answer(self, frame: Any) -> None:
        if frame.extension and frame.extension.contents.kind == _METADATA:
            version = frame.extension.contents.metadata.contents.version
            version.major, version.minor = _INTERFACE
        else:
            self.function(*map(_array, (frame.outputs.each[0], *frame.inputs.each[: self.inputs])))


@contextmanager
def guarded(abort: Callable[[BaseException], None]) -> Iterator[None]:
    """Around code with host calls. What a signal such as Ctrl-C raises goes to `abort`, never into XLA."""
    numbers = signal.valid_signals() if threading.current_thread() is threading.main_thread() else ()
    handlers = {number: handler for number in numbers if callable(handler := signal.getsignal(number))}

    def handle(number: Any, frame: Any) -> None:
        try:
            handlers[number](number, frame)
        except BaseException as error:
            abort(error)
            if getattr(frame, "f_code", None) is not HostCall._handle.__code__:
                raise

    try:
        for number in handlers:
            signal.signal(number, handle)
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _array(pointer: Any) -> np.ndarray:
    buffer = pointer.contents
    return np.ndarray(
        buffer.shape[: buffer.rank], _DTYPES[buffer.dtype], _Memory.from_address(buffer.data or 1)
    )
