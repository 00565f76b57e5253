"""Many copies of an environment, in this process or spread over workers."""

from collections.abc import Callable, Iterable
from concurrent.futures import BrokenExecutor
from typing import Any

import numpy as np
lazy from loky import ProcessPoolExecutor

from envpg.core.external import NOT_FINITE, BadStep, Requests, SimulatorFault, Task
from envpg.errors import users_line
from envpg.gym.copy import Blueprint, Copy
from envpg.parcels import ignore_interrupts


class LocalPool:
    def __init__(self, blueprint: Blueprint, copies: int, task: Task) -> None:
        objective, self.layout = task.objective, task.layout
        self.copies = [
            Copy(blueprint, objective.horizon, objective.discount, task.auxiliary) for _ in range(copies)
        ]
        # A copy applies a design only when it is handed a new object.
        self.designs: list[tuple[Any, dict[str, Any]]] = [(None, {})] * copies

    def reset(self, requests: Requests) -> np.ndarray:
        return self._each(Copy.reset, requests, requests.values.tolist())

    def step(self, requests: Requests) -> np.ndarray:
        return self._each(Copy.step, requests, self.copies[0].actions(requests.values))

    def close(self) -> None:
        for copy in self.copies:
            copy.env.close()

    def _each(self, call: Callable, requests: Requests, values: Iterable[Any]) -> np.ndarray:
        rows, design = [], None
        try:
            for number, numbers, value in zip(
                requests.copies.tolist(), requests.numbers.tolist(), values, strict=True
            ):
                if self.designs[number][0] != numbers:
                    self.designs[number] = numbers, self.layout.design(numbers)
                design = self.designs[number][1]
                rows.append(call(self.copies[number], design, value))
        except Exception as error:
            raise fault_from(error, design or {}) from error
        table = np.array(rows, float)
        if not np.isfinite(table).all():
            culprit = np.isfinite(table).all(axis=1).argmin()
            raise SimulatorFault(NOT_FINITE, self.designs[requests.copies[culprit]][1])
        return table


class WorkerPool:
    """Each worker process keeps its own copies. loky starts them without fork, and carries lambdas."""

    def __init__(self, blueprint: Blueprint, copies: int, task: Task, workers: int) -> None:
        self.layout = task.layout
        self.workers = [
            ProcessPoolExecutor(1, initializer=ignore_interrupts) for _ in range(min(workers, copies))
        ]
        share = -(-copies // len(self.workers))
        try:
            for opening in [worker.submit(_open, blueprint, share, task) for worker in self.workers]:
                opening.result()
        except BaseException:
            self.close()
            raise

    def reset(self, requests: Requests) -> np.ndarray:
        return self._spread(LocalPool.reset, requests)

    def step(self, requests: Requests) -> np.ndarray:
        return self._spread(LocalPool.step, requests)

    def close(self) -> None:
        for worker in self.workers:
            worker.shutdown(kill_workers=True)

    def _spread(self, call: Callable, requests: Requests) -> np.ndarray:
        local_numbers, owners = np.divmod(requests.copies, len(self.workers))
        shares = {owner: np.flatnonzero(owners == owner) for owner in np.unique(owners)}
        futures, answers = {}, []
        try:
            for owner, rows in shares.items():
                share = Requests(local_numbers[rows], requests.numbers[rows], requests.values[rows])
                futures[owner] = self.workers[owner].submit(_serve, call, share)
            for owner, future in futures.items():  # noqa: B007 (the handler names the owner)
                answers.append(future.result())
        except BrokenExecutor as error:
            what = (
                "lost its worker process, there or at a design next to it: look for a crash or lack of memory"
            )
            raise SimulatorFault(what, self.layout.design(requests.numbers[shares[owner][0]])) from error
        return np.concatenate(answers)[np.argsort(np.concatenate(list(shares.values())))]


def fault_from(error: Exception, design: dict[str, Any]) -> SimulatorFault:
    return SimulatorFault(
        str(error) if isinstance(error, BadStep) else f"raised {error!r}{users_line(error)}", design
    )


_WORKER_POOL: list[LocalPool] = []


def _open(*arguments: Any) -> None:
    _WORKER_POOL.append(LocalPool(*arguments))


def _serve(call: Callable, requests: Requests) -> np.ndarray:
    return call(_WORKER_POOL[0], requests)
