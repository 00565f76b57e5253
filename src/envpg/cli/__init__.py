"""The command line. No module here imports JAX until its input has been checked."""

import re
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

import typer

from envpg.cli.check import check
from envpg.cli.outcome import INTERRUPTED
from envpg.cli.paper import paper
from envpg.cli.relay import relay
from envpg.cli.report import report
from envpg.cli.resume import resume
from envpg.cli.solve import solve
from envpg.errors import InputError, OutOfMemoryError, SolveError

app = typer.Typer(
    help="Optimise a system's design and its control policy together.",
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _abortable(command: Callable[..., int]) -> Callable[..., int]:
    """Typer would end a command that Ctrl-C interrupts without a word."""

    @wraps(command)
    def run(**options: Any) -> int:
        try:
            return command(**options)
        except KeyboardInterrupt:
            raise typer.Abort from None

    return run


for _command in (relay, solve, check, resume, report, paper):
    app.command()(_abortable(_command))


def main(arguments: list[str] | None = None) -> int:
    """Run a command. The exit status is 0 when solved, 1 for no answer, and 2 for bad input."""
    try:
        with warnings.catch_warnings(), _terminated_as_by_ctrl_c():
            warnings.showwarning = lambda message, *_, **__: print(
                f"envpg: warning: {message}", file=sys.stderr
            )
            return app(arguments or sys.argv[1:] or ["--help"], "envpg", standalone_mode=False) or 0
    except KeyboardInterrupt, typer.Abort:
        return _fail("stopped. envpg resume carries on from the last checkpoint", INTERRUPTED)
    except typer.TyperException as error:
        message = error.format_message()
        split_place = re.search(r"(No such option:|extra argument\S*) \(?'?-?\d", message)
        return _fail(
            f"{message}. Write a place without a space, as -42.5,-73.8" if split_place else message, 2
        )
    except InputError as error:
        return _fail(_told(error), 2)
    except MemoryError as error:
        return _fail(str(OutOfMemoryError(error)), 1)
    except (SolveError, OSError) as error:
        return _fail(_told(error), 1)


@contextmanager
def _terminated_as_by_ctrl_c() -> Iterator[None]:
    """Schedulers send SIGTERM. Outside a solve too, it must close workers and say how to go on."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    if not in_main_thread or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _told(error: Exception) -> str:
    return ". ".join([str(error), *getattr(error, "__notes__", ())])


def _fail(message: str, status: int) -> int:
    print(f"envpg: {' '.join(message.split())}", file=sys.stderr)
    return status
