"""The progress of a solve."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
lazy import pandas

from envpg.core.layout import entries


class Record(NamedTuple):
    """The best candidate at one moment of a solve."""

    progress: float  # from 0 to 1
    simulator_steps: int
    cost: float  # as the method could tell it then
    gradient_norm: float  # with each parameter's range as its unit
    design: dict[str, Any]


@dataclass(frozen=True)
class History:
    """The records of a solve, stacked: each array has a row per record."""

    simulator_steps: np.ndarray
    cost: np.ndarray
    gradient_norm: np.ndarray
    design: dict[str, np.ndarray]

    @staticmethod
    def of(records: list[Record]) -> History:
        _, steps, costs, norms, designs = zip(*records, strict=True)
        paths = {name: np.array([design[name] for design in designs]) for name in designs[0]}
        return History(np.array(steps), np.array(costs), np.array(norms), paths)

    @staticmethod
    def joined(histories: list[History]) -> History:
        """Of solves with the same parameters, one after another."""
        columns = {
            name: np.concatenate([each._columns()[name] for each in histories])
            for name in histories[0]._columns()
        }
        paths = {
            name: np.concatenate([each.design[name] for each in histories]) for name in histories[0].design
        }
        return History(**columns, design=paths)

    @staticmethod
    def read(path: Path) -> History:
        with np.load(path) as arrays:
            paths = under("design", arrays)
            return History(arrays["simulator_steps"], arrays["cost"], arrays["gradient_norm"], paths)

    def write(self, path: Path) -> None:
        np.savez(path, **self._columns(), **{f"design/{name}": path for name, path in self.design.items()})  # type: ignore[arg-type]

    def to_frame(self) -> pandas.DataFrame:
        """A row for each record, and a column for each number of the design, such as "k[2]"."""
        columns = self._columns()
        for name, path in self.design.items():
            for label, index in entries(name, path.shape[1:]):
                columns[f"design/{label}" if label in columns else label] = np.moveaxis(path, 0, -1)[index]
        return pandas.DataFrame(columns)

    def _columns(self) -> dict[str, np.ndarray]:
        return {
            "simulator_steps": self.simulator_steps,
            "cost": self.cost,
            "gradient_norm": self.gradient_norm,
        }


def under(group: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The arrays of a file whose names are GROUP/NAME, by NAME."""
    return {name.partition("/")[2]: arrays[name] for name in arrays if name.startswith(f"{group}/")}
