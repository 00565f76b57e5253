"""The progress bar."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

from envpg.runs.history import Record


@contextmanager
def progress_bar(title: str, wanted: bool) -> Iterator[Callable[[Record], None]]:
    """A function that shows a record on standard error, if that is a terminal or a notebook."""
    console = Console(stderr=True)
    columns = title, BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), "{task.description}"
    shown = wanted and (console.is_terminal or console.is_jupyter)
    with Progress(*columns, console=console, transient=True, disable=not shown, redirect_stdout=False) as bar:
        task = bar.add_task("compiling", total=1)
        yield lambda record: bar.update(
            task, completed=record.progress, description=f"cost {record.cost:.6g}"
        )
