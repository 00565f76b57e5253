"""Claiming a folder for a run, so that no result is lost and nothing is overwritten by accident."""

import csv
import json
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from envpg.errors import InputError

# Its presence marks a whole run, so it is the first file to go and the last to arrive.
RESULT = "result.json"
SOLUTION_FILES = RESULT, "policy.npz", "history.npz"


@contextmanager
def writing(folder: Path, names: Iterable[str], force: bool, inputs: Iterable[Path] = ()) -> Iterator[Path]:
    """A draft folder for the files `names`, which move into `folder` when the block ends well.

    Every fault that can be foreseen is raised on entry, before any work is done.
    """
    targets = [folder / name for name in sorted(names, key=lambda name: name == RESULT)]
    try:
        _refuse_clashes(targets, force, inputs)
        created = not folder.exists()
        folder.mkdir(parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(prefix=".draft-", dir=folder))
    except OSError as error:
        raise InputError(f"Cannot write to {folder} ({error.strerror}): choose another folder") from error
    try:
        yield draft
        _refuse_clashes(targets, force, inputs)  # Another run may have finished in the meantime.
    except BaseException as error:
        if any(draft.iterdir()):
            error.add_note(f"What had been written is kept in {draft}")
        else:
            draft.rmdir()
            if created and not any(folder.iterdir()):
                folder.rmdir()
        raise
    for name in (RESULT, *_former_files(folder)) if (draft / RESULT).exists() else ():
        if not any(source.resolve() == (folder / name).resolve() for source in inputs):
            (folder / name).unlink(missing_ok=True)
    for target in targets:
        if (draft / target.name).exists():
            (draft / target.name).replace(target)
    draft.rmdir()


def _former_files(folder: Path) -> list[str]:
    """The files that the run in this folder says are its own."""
    try:
        listed = json.loads((folder / RESULT).read_text(encoding="utf-8"))["files"]
        return [path.name for path in folder.iterdir() if path.name in listed and path.is_file()]
    except (OSError, ValueError, KeyError, TypeError):
        return []


def write_csv(path: Path, header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        writer.writerows(rows)


def _refuse_clashes(targets: list[Path], force: bool, inputs: Iterable[Path]) -> None:
    for target in filter(Path.exists, reversed(targets)):
        if target.is_dir() or any(target.samefile(source) for source in inputs):
            raise InputError(
                f"{target} is {'a folder' if target.is_dir() else 'the input'}: choose another folder"
            )
        if not force:
            raise InputError(
                f"{target} exists: choose another folder, or replace it with --force (force=True in Python)"
            )
