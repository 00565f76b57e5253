"""Many copies of an environment, in this process or spread over workers."""

from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor
from typing import Any

import numpy as np

from envpg.core.external import NOT_FINITE, Orders, SimulatorFault
from envpg.core.objectives import Objective
from envpg.errors import users_line
from envpg.gym.copy import BadStep, Blueprint, Copy


class LocalPool:
    def __init__(self, blueprint: Blueprint, copies: int, objective: Objective) -> None:
        self.copies = [Copy(blueprint, objective.horizon, objective.discount) for _ in range(copies)]

    def reset(self, orders: Orders) -> np.ndarray:
        return _finite(
            np.array(list(self._each(lambda copy, design, seed: copy.reset(design, int(seed)), orders))),
            orders,
        )

    def step(self, orders: Orders) -> np.ndarray:
        costs, terminated, observations = zip(*self._each(Copy.step, orders), strict=True)
        return _finite(np.column_stack([costs, terminated, np.array(observations)]), orders)

    def close(self) -> None:
        for copy in self.copies:
            copy.env.close()

    def _each(self, call: Callable, orders: Orders) -> Iterator[Any]:
        for row, number in enumerate(orders.copies.tolist()):
            design = _design(orders, row)
            try:
                yield call(self.copies[number], design, orders.values[row])
            except Exception as error:
                raise fault_from(error, design) from error


class WorkerPool:
    """Each worker process keeps its own copies. loky starts them without fork, and carries lambdas."""

    def __init__(self, blueprint: Blueprint, copies: int, objective: Objective, workers: int) -> None:
        from loky import ProcessPoolExecutor

        self.workers = [ProcessPoolExecutor(1) for _ in range(min(workers, copies))]
        share = -(-copies // len(self.workers))
        try:
            for opening in [worker.submit(_open, blueprint, share, objective) for worker in self.workers]:
                opening.result()
        except BaseException:
            self.close()
            raise

    def reset(self, orders: Orders) -> np.ndarray:
        return self._spread(LocalPool.reset, orders)

    def step(self, orders: Orders) -> np.ndarray:
        return self._spread(LocalPool.step, orders)

    def close(self) -> None:
        for worker in self.workers:
            worker.shutdown(kill_workers=True)

    def _spread(self, call: Callable, orders: Orders) -> np.ndarray:
        local_numbers, owners = np.divmod(orders.copies, len(self.workers))
        shares = {owner: np.flatnonzero(owners == owner) for owner in np.unique(owners)}
        futures, answers = {}, []
        try:
            for owner, rows in shares.items():
                share = Orders(local_numbers[rows], _design(orders, rows), orders.values[rows])
                futures[owner] = self.workers[owner].submit(_serve, call, share)
            for owner, future in futures.items():  # noqa: B007 (the handler names the owner)
                answers.append(future.result())
        except BrokenExecutor as error:
            what = (
                "lost its worker process, there or at a design next to it: look for a crash or lack of memory"
            )
            raise SimulatorFault(what, _design(orders, shares[owner][0])) from error
        return np.concatenate(answers)[np.argsort(np.concatenate(list(shares.values())))]


def fault_from(error: Exception, design: dict[str, Any]) -> SimulatorFault:
    return SimulatorFault(
        str(error) if isinstance(error, BadStep) else f"raised {error!r}{users_line(error)}", design
    )


def _design(orders: Orders, rows: Any) -> dict[str, Any]:
    return {name: values[rows] for name, values in orders.designs.items()}


def _finite(rows: np.ndarray, orders: Orders) -> np.ndarray:
    if not np.isfinite(rows).all():
        culprit = np.isfinite(rows).all(axis=1).argmin()
        raise SimulatorFault(NOT_FINITE, _design(orders, culprit))
    return rows


_WORKER_POOL: list[LocalPool] = []


def _open(*arguments: Any) -> None:
    _WORKER_POOL.append(LocalPool(*arguments))


def _serve(call: Callable, orders: Orders) -> np.ndarray:
    return call(_WORKER_POOL[0], orders)
