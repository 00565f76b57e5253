"""Running the candidates of one rung side by side: on threads here, or on an executor's workers."""

import pickle
import threading
import uuid
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor, as_completed
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from loky import cpu_count

from envpg.driver.jobs import Config, job_for
from envpg.parcels import packed, watched
from envpg.search.halving import Candidate, LocalMethod, Runs

# A worker's thread keeps the job that it last worked on, since building one traces the user's code.
_KEPT = threading.local()


@contextmanager
def runs_of(local: LocalMethod, config: Config, executor: Executor | None) -> Iterator[Runs]:
    """A run depends on its arguments alone, so where it takes place changes nothing."""
    here = partial(_mapped, map, local)
    with ExitStack() as stack:
        many: Runs = here
        if executor is not None:
            many = partial(_on_workers, executor, uuid.uuid4().hex, packed(config))
        elif local.concurrent:
            # Compiled code releases the interpreter, and small programs fill cores best side by side.
            threads = ThreadPoolExecutor(cpu_count())
            stack.callback(threads.shutdown, cancel_futures=True)
            many = partial(_mapped, threads.map, local)
        yield lambda states, effort, seed: (many if len(states) > 1 else here)(states, effort, seed)


def _mapped(apply: Any, local: LocalMethod, states: list[Any], effort: Any, seed: int) -> list[Candidate]:
    return list(apply(partial(local.run, effort=effort, seed=seed), states))


def _on_workers(
    executor: Executor, key: str, parcel: bytes, states: list[Any], effort: Any, seed: int
) -> list[Candidate]:
    """A problem can be large, so it is sent only where a worker turns out to lack it."""
    with watched([]) as futures:
        futures += [executor.submit(_work, key, None, packed((state, effort, seed))) for state in states]
        places = {future: place for place, future in enumerate(futures)}
        for future in as_completed(places):
            if future.result() is None:
                place = places[future]
                futures[place] = executor.submit(_work, key, parcel, packed((states[place], effort, seed)))
        return [future.result() for future in futures]


def _work(key: str, parcel: bytes | None, arguments: bytes) -> Candidate | None:
    if getattr(_KEPT, "key", None) != key:
        if parcel is None:
            return None
        getattr(_KEPT, "stack", ExitStack()).close()
        _KEPT.key, _KEPT.stack = None, ExitStack()
        _KEPT.local = _KEPT.stack.enter_context(job_for(pickle.loads(parcel), begins=False)).local
        _KEPT.key = key
    return _KEPT.local.run(*pickle.loads(arguments))
