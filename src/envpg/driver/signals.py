"""Stopping a solve on request."""

import multiprocessing
import signal
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """Ctrl-C or SIGTERM asks for a stop after the round in progress, and a second Ctrl-C stops at once.

    A handler of the user's own is left alone. So is SIGTERM in a pool's process, which it is meant to end.
    """
    stop, former = threading.Event(), {}
    received = set[int]()

    def request(number: int, _: Any) -> None:
        if stop.is_set() and number == signal.SIGINT:
            raise KeyboardInterrupt
        stop.set()
        received.add(number)

    if threading.current_thread() is threading.main_thread():
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            former[signal.SIGINT] = signal.signal(signal.SIGINT, request)
        is_usual = signal.getsignal(signal.SIGTERM) in (signal.SIG_DFL, signal.default_int_handler)
        if is_usual and multiprocessing.parent_process() is None:
            former[signal.SIGTERM] = signal.signal(signal.SIGTERM, request)
    try:
        yield stop
    finally:
        for number, handler in former.items():
            signal.signal(number, handler)
    if signal.SIGTERM in received:  # Nobody may be watching, as they are at a keyboard.
        warnings.warn("SIGTERM stopped this solve early: its result is the best so far", stacklevel=5)
