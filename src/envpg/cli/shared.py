"""Options and set-up that the commands share."""

import runpy
import sys
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import AbstractContextManager, contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
lazy from loky import ProcessPoolExecutor

from envpg.errors import InputError, users_line
from envpg.limits import MIN_STEPS
lazy from envpg import Controller, Problem
lazy from envpg.core.disk_cache import kept_on_disk
lazy from envpg.parcels import ignore_interrupts


class Method(StrEnum):
    exact = "exact"
    learn = "learn"
    paper = "paper"


Target = Annotated[
    str, typer.Argument(metavar="FILE.py:NAME", help="A Problem, or a function that returns one.")
]
Out = Annotated[Path, typer.Option(help="The folder to write.", show_default=False)]
Force = Annotated[bool, typer.Option("--force", help="Replace an earlier run in that folder.")]
Json = Annotated[bool, typer.Option("--json", help="Print result.json in place of the summary.")]
Seed = Annotated[int, typer.Option(min=0, help="Equal seeds give equal results.")]
Steps = Annotated[int | None, typer.Option(min=MIN_STEPS, help="The most simulator steps to take in all.")]
Run = Annotated[Path, typer.Argument(metavar="RUN", help="A run's folder.")]
Workers = Annotated[
    int | None, typer.Option(min=1, max=1024, help="Spread starts, moves and plans over this many processes.")
]
Scheduler = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Spread them over this Dask cluster.")]


@contextmanager
def executor_for(workers: int | None, scheduler: str | None) -> Iterator[Executor | None]:
    if workers and scheduler:
        raise InputError("Give --workers or --scheduler, not both")
    if scheduler:
        try:
            from distributed import Client
        except ImportError:
            raise InputError(
                '--scheduler needs Dask: install envpg with its extra, as in pip install ".[dask]"'
            ) from None
        try:
            client = Client(scheduler, timeout=10, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"No Dask scheduler answers at {scheduler} ({error})") from None
        with client:
            if not client.nthreads():
                print(f"envpg: waiting for a worker to join {scheduler}", file=sys.stderr)
            yield client.get_executor(pure=False)
    elif workers:
        processes = ProcessPoolExecutor(workers, initializer=ignore_interrupts)
        try:
            yield processes
        finally:
            processes.shutdown(kill_workers=True)
    else:
        yield None


def compiling() -> AbstractContextManager[None]:
    """Around a command's work, so that a repeat compiles nothing, not even a single eager operation."""
    return kept_on_disk()


@contextmanager
def problem_at(target: str, controller: str | None = None) -> Iterator[Problem]:
    """Run a user's file as Python would, though not as `__main__`, and take the problem that it names."""
    file, _, name = target.rpartition(":")
    if not (name.isidentifier() and Path(file).is_file()):
        raise InputError(
            f"{target!r} must be an existing Python file and a name in it, as in cart.py:problem"
        )
    with compiling():
        yield _named_problem(file, name, controller)


def _named_problem(file: str, name: str, controller: str | None) -> Problem:
    sys.path.insert(0, str(Path(file).resolve().parent))
    try:
        names = runpy.run_path(file)
        found = names.get(name)
        problem = found() if callable(found) else found
    except Exception as error:
        raise InputError(f"{file} raised {type(error).__name__}{users_line(error)}: {error}") from error

    def checked(kind: type, name: str, value: Any) -> Any:
        if not isinstance(value, kind):
            others = ", ".join(other for other, each in names.items() if isinstance(each, kind))
            raise InputError(f"{file} has no envpg.{kind.__name__} named {name!r}: it has {others or 'none'}")
        return value

    return checked(Problem, name, problem).with_controller(
        controller and checked(Controller, controller, names.get(controller))
    )
