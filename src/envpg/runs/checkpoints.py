"""The state of a search between rounds, as plain arrays. Two are kept, in case the newer is damaged."""

import errno
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from envpg.errors import InputError
from envpg.runs.folder import replacing
from envpg.runs.history import Record, under
from envpg.runs.result import DAMAGE
from envpg.search.halving import Candidate, SearchState

# Checkpoints are at least this many seconds apart, and take at most this share of the time.
INTERVAL, SHARE = 1.0, 0.02

Arrays = dict[str, np.ndarray]


class Progress(NamedTuple):
    search: SearchState
    records: tuple[Record, ...] = ()
    seconds: float = 0.0
    final_costs: np.ndarray = np.zeros(0)  # once the search is over and its answer has been measured


class Checkpoints:
    def __init__(
        self,
        folder: Path,
        fingerprint: str,
        state: Any,
        design: dict[str, Any],
        episodes: Callable[[], Arrays],
    ) -> None:
        """`state` and `design` are examples, which give the saved arrays their structure.

        `episodes` gives the transcript of an external simulator so far.
        """
        self.folder, self.fingerprint, self.episodes = folder, fingerprint, episodes
        self.candidate: Any = jax.tree.structure(Candidate(state, np.zeros(0), 0.0, 0.0))
        self.names = list(design)
        self.due = time.monotonic() + INTERVAL
        self.warned = False

    def latest(self) -> tuple[Progress, Arrays] | None:
        """With its transcript."""
        for path in self._paths()[::-1]:
            try:
                with np.load(path) as file:
                    arrays = dict(file)
                if str(arrays["fingerprint"]) == self.fingerprint:
                    return self._progress(arrays), under("episodes", arrays)
            except DAMAGE as error:
                if getattr(error, "errno", None) not in (None, errno.EINVAL):  # The file itself may be whole.
                    raise
                warnings.warn(f"{path} is damaged, so the run goes on from the point before it", stacklevel=2)
                path.replace(path.with_suffix(".damaged"))
                continue
            raise self.refusal("another problem, other settings or another version of envpg or JAX")
        return None

    def refusal(self, cause: str) -> InputError:
        fix = "Go back to what it was begun with, or start again in another folder or by force"
        return InputError(f"The checkpoint in {self.folder} was made for {cause}. {fix}")

    def save_if_due(self, progress: Progress) -> None:
        if time.monotonic() >= self.due:
            self.save(progress)

    def save(self, progress: Progress) -> None:
        """A failure must not end a long run, which may yet finish."""
        began = time.monotonic()
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with replacing(self.folder / f"state-{progress.search.rounds_run:06}.npz") as file:
                np.savez(file, **self._arrays(progress))
            for old in self._paths()[:-2]:
                old.unlink()
            self.warned = False
        except OSError as error:
            if not self.warned:
                what = f"No checkpoint could be written in {self.folder} ({error.strerror})"
                warnings.warn(f"{what}. The run goes on, and the last good one is kept", stacklevel=2)
            self.warned = True
        self.due = time.monotonic() + max(INTERVAL, (time.monotonic() - began) / SHARE)

    def _paths(self) -> list[Path]:
        return sorted(self.folder.glob("state-*.npz"))

    def _arrays(self, progress: Progress) -> dict[str, Any]:
        search, records, seconds, final_costs = progress
        candidates = [*search.leaders, *filter(None, [search.fallback])]
        columns = zip(*map(jax.tree.leaves, candidates), strict=True)
        return {
            "fingerprint": self.fingerprint,
            "counts": [search.rounds_run, search.steps, len(search.leaders)],
            "seconds": seconds,
            "final_costs": final_costs,
            **{f"episodes/{name}": array for name, array in self.episodes().items()},
            "tried": sorted(search.tried),
            "records": [record[:4] for record in records],
            **{
                f"design/{i}": [record.design[name] for record in records]
                for i, name in enumerate(self.names)
            },
            **{f"candidates/{i}": np.stack(column) for i, column in enumerate(columns)},
        }

    def _progress(self, arrays: dict[str, np.ndarray]) -> Progress:
        rounds_run, steps, leaders = arrays["counts"].tolist()
        columns = [arrays[f"candidates/{i}"] for i in range(self.candidate.num_leaves)]
        candidates = [
            Candidate(*jax.tree.unflatten(self.candidate, [column[row, ...] for column in columns]))
            for row in range(len(columns[0]))
        ]
        candidates = [Candidate(candidate.state, *map(_native, candidate[1:])) for candidate in candidates]
        tried = frozenset(map(tuple, arrays["tried"].tolist()))
        search = SearchState(
            rounds_run, tuple(candidates[:leaders]), steps, next(iter(candidates[leaders:]), None), tried
        )
        records = tuple(
            Record(
                share,
                int(taken),
                cost,
                norm,
                {name: _native(arrays[f"design/{i}"][row]) for i, name in enumerate(self.names)},
            )
            for row, (share, taken, cost, norm) in enumerate(arrays["records"].tolist())
        )
        return Progress(search, records, float(arrays["seconds"]), arrays["final_costs"])


def _native(array: Any) -> Any:
    return array if array.ndim else array.item()
