"""Sending work to any executor. cloudpickle packs it, so lambdas and a script's own classes arrive."""

import os
import pickle
import signal
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future, as_completed
from contextlib import contextmanager
from typing import Any

import cloudpickle

from envpg.errors import InputError, WorkerError


def packed(thing: Any) -> bytes:
    try:
        return cloudpickle.dumps(thing)
    except (TypeError, pickle.PicklingError) as error:
        raise InputError(
            f"The problem cannot be sent to a worker ({error}): open such things inside its functions"
        ) from error


def each_result(executor: Executor | None, calls: Iterable[Callable[[], Any]]) -> Iterator[tuple[int, Any]]:
    """Each call's number and result, as they finish. Without an executor they run here."""
    if executor is None:
        yield from enumerate(call() for call in calls)
        return
    with watched([]) as futures:
        futures += [executor.submit(_unpacked_call, packed(call)) for call in calls]
        yield from ((futures.index(future), future.result()) for future in as_completed(futures))


@contextmanager
def watched(futures: list[Future]) -> Iterator[list[Future]]:
    """However the block ends, no work is left waiting."""
    try:
        yield futures
    except ImportError as error:
        raise WorkerError(f"A worker lacks a module ({error}): install it there, and resume") from error
    except Exception as error:
        killed_in_dask = type(error).__name__ == "KilledWorker"
        if killed_in_dask or isinstance(error, BrokenExecutor | CancelledError):
            raise WorkerError("A worker was lost: look for a crash or lack of memory, and resume") from error
        raise
    finally:
        for future in futures:
            future.cancel()


def checked_executor(executor: Any) -> None:
    if not (executor is None or isinstance(executor, Executor)):
        raise InputError(
            "executor must be a concurrent.futures.Executor: for Dask, pass client.get_executor()"
        )
    context = getattr(executor, "_mp_context", None)
    if context is not None and context.get_start_method() == "fork":
        raise InputError(
            'JAX hangs in forked processes: give the pool mp_context=multiprocessing.get_context("spawn")'
        )


def ignore_interrupts() -> None:
    """For a worker. Terminals and schedulers signal every process, and only the main one should act."""
    parent = os.getppid()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: os.getppid() == parent or os._exit(1))


def _unpacked_call(parcel: bytes) -> Any:
    return pickle.loads(parcel)()
