"""Claiming a folder for a run, so that no result is lost and nothing is overwritten by accident."""

import csv
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

lazy from filelock import FileLock, Timeout

from envpg.errors import InputError, WorkerError

# Its presence marks a whole run, so it is the first file to go and the last to arrive.
RESULT = "result.json"
SOLUTION_FILES = RESULT, "policy.npz", "history.npz", "fingerprint.npz", "report.html"
# This folder exists while a run is unfinished. Its first file says what was asked for.
CHECKPOINTS, JOB = "checkpoints", "job.json"
CUT_SHORT = "interrupted", "failed"
_DRAFT, _LOCK = ".draft-", ".envpg-lock"


@contextmanager
def held(folder: Path) -> Iterator[None]:
    """No other run may write here meanwhile. The system frees the lock of a process that dies."""
    lock = FileLock(folder / _LOCK, timeout=0)
    with _writable(folder):
        created = not folder.exists()
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except Timeout:
            raise InputError(
                f"{folder} is in use by a run that is still going: wait, stop it, or choose another folder"
            ) from None
    try:
        yield
    finally:
        # filelock does not count a lock on a file that has been removed, so this cannot let two in.
        with suppress(OSError):
            (folder / _LOCK).unlink()
        lock.release()
        if created:
            with suppress(OSError):
                folder.rmdir()


@contextmanager
def claimed(
    folder: Path,
    names: Iterable[str],
    force: bool,
    write_job: Callable[[Path], None],
    inputs: Iterable[Path] = (),
) -> Iterator[None]:
    """Hold a folder for a new run that can be resumed. A failure before any progress leaves it as it was."""
    with held(folder), _begun(folder, names, force, write_job, inputs):
        yield


@contextmanager
def _begun(
    folder: Path, names: Iterable[str], force: bool, write_job: Callable[[Path], None], inputs: Iterable[Path]
) -> Iterator[None]:
    checkpoints, former = folder / CHECKPOINTS, folder / f"{_DRAFT}former"
    with _writable(folder):
        if checkpoints.exists() and not (checkpoints / JOB).exists():
            raise InputError(f"{checkpoints} is not envpg's: choose another folder")
        refuse_unfinished(folder, force)
        _refuse_clashes([folder / name for name in names], force, inputs)
        draft = _new_draft(folder)
        write_job(draft)
        shutil.rmtree(former, ignore_errors=True)
        if checkpoints.exists():
            checkpoints.rename(former)
        draft.rename(checkpoints)
    try:
        yield
    except Exception as error:
        has_progress = any(checkpoints.rglob("state-*")) or any(checkpoints.glob("done-*"))
        if not (has_progress or isinstance(error, WorkerError | OSError)):
            shutil.rmtree(checkpoints, ignore_errors=True)
            if former.exists():
                former.rename(checkpoints)
        raise
    finally:
        shutil.rmtree(former, ignore_errors=True)


def claimed_for_solve(folder: Path, force: bool, **asked: Any) -> AbstractContextManager[None]:
    job = {"command": "solve", **asked}
    return claimed(folder, SOLUTION_FILES, force, lambda draft: write_json(draft / JOB, job))


def refuse_unfinished(folder: Path, force: bool) -> None:
    if (folder / CHECKPOINTS / JOB).exists() and not force:
        raise InputError(
            f"{folder} holds an unfinished run: resume it, or replace it with --force (force=True in Python)"
        )


@contextmanager
def reopened(folder: Path) -> Iterator[dict[str, Any] | None]:
    """Hold an unfinished run, and give its job. A finished one has none, and may be read-only."""
    if read_job(folder) is None:
        yield None
        return
    with held(folder):
        yield read_job(folder)


def read_job(folder: Path) -> dict[str, Any] | None:
    """What the unfinished run in this folder was asked for, or None if there is a finished one."""
    path = folder / CHECKPOINTS / JOB
    if not path.is_file():
        if (folder / RESULT).is_file():
            return None
        raise InputError(f"{folder} holds no run to resume")
    try:
        return dict(json.loads(path.read_text(encoding="utf-8")))
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error}): start the run again with --force") from None


@contextmanager
def resumable(folder: Path) -> Iterator[None]:
    """Around the writing of a result, whose failure loses nothing."""
    try:
        yield
    except OSError as error:
        error.add_note(f"The checkpoints in {folder} are kept: make room, and resume")
        raise


def discard(folder: Path) -> None:
    """Remove the files that this folder's run lists as its own, and the folder if no others are there."""
    for name in _own_files(folder):
        (folder / name).unlink(missing_ok=True)
    with suppress(OSError):
        folder.rmdir()


def finish(folder: Path) -> None:
    """Drop what only served to resume."""
    with suppress(FileNotFoundError):
        # Renamed first, so that a kill leaves either all of the checkpoints or none.
        (folder / CHECKPOINTS).rename(_new_draft(folder) / CHECKPOINTS)
    for draft in folder.glob(f"{_DRAFT}*"):
        shutil.rmtree(draft, ignore_errors=True)


def place_for(folder: Path, status: str) -> Path:
    """Where a result goes. That of a run which was cut short never replaces a finished one."""
    return (
        folder / status
        if status in CUT_SHORT and recorded(folder).get("status", status) not in CUT_SHORT
        else folder
    )


@contextmanager
def writing(folder: Path, names: Iterable[str], force: bool, inputs: Iterable[Path] = ()) -> Iterator[Path]:
    """A draft folder for the files `names`, which move into `folder` when the block ends well.

    The caller holds the folder. Every fault that can be foreseen is raised before any work is done.
    """
    targets = [folder / name for name in sorted(names, key=lambda name: name == RESULT)]
    with _writable(folder):
        _refuse_clashes(targets, force, inputs)
        created = not folder.exists()
        draft = _new_draft(folder)
    try:
        yield draft
    except BaseException as error:
        if any(draft.iterdir()):
            error.add_note(f"What had been written is kept in {draft}")
        else:
            draft.rmdir()
            if created and not any(folder.iterdir()):
                folder.rmdir()
        raise
    for path in draft.iterdir():
        with path.open("r+b") as file:
            os.fsync(file.fileno())
    for name in _own_files(folder) if (draft / RESULT).exists() else ():
        if not any(source.resolve() == (folder / name).resolve() for source in inputs):
            (folder / name).unlink(missing_ok=True)
    for target in targets:
        if (draft / target.name).exists():
            (draft / target.name).replace(target)
    draft.rmdir()


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is whole and on the disk."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        partial.unlink(missing_ok=True)  # In a run from elsewhere it could be a link to anything.
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, content: Any) -> None:
    with replacing(path) as file:
        file.write(json.dumps(content, indent=2).encode())


def write_csv(path: Path, header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        writer.writerows(rows)


@contextmanager
def _writable(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot write to {folder} ({error.strerror}): choose another folder") from error


def _new_draft(folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    return Path(tempfile.mkdtemp(prefix=_DRAFT, dir=folder))


def recorded(folder: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((folder / RESULT).read_text(encoding="utf-8")))
    except OSError, ValueError, TypeError:
        return {}


def is_plan(result: dict[str, Any]) -> bool:
    """Whether this is the result of a relay run."""
    return "site" in result or "curve" in result


def _own_files(folder: Path) -> list[str]:
    listed = recorded(folder).get("files")
    return [
        RESULT,
        *(
            path.name
            for path in folder.glob("*")
            if isinstance(listed, list) and path.name in listed and path.is_file()
        ),
    ]


def _refuse_clashes(targets: list[Path], force: bool, inputs: Iterable[Path]) -> None:
    for target in sorted(filter(Path.exists, targets), key=lambda target: target.name != RESULT):
        if target.is_dir() or any(target.samefile(source) for source in inputs if source.exists()):
            raise InputError(
                f"{target} is {'a folder' if target.is_dir() else 'the input'}: choose another folder"
            )
        if not force:
            raise InputError(
                f"{target} exists: choose another folder, or replace it with --force (force=True in Python)"
            )
