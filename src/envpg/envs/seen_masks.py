"""Masks that come beside a Discrete observation. Where each follows from it, a policy need not be told."""

from collections import defaultdict

import numpy as np

from envpg.envs.encoder import ObservationEncoder

MOST_ENTRIES = 10_000_000
# So many states must have been met again with the same mask, or half of all that were met.
ENOUGH_REPEATS = 100


class SeenMasks:
    def __init__(self, states: int, first_state: int, actions: int) -> None:
        self.first_state, self.shape = first_state, (states, actions)
        # For each discrete design, how often each state was met, and how often each action was valid there.
        self.counts: dict[bytes, np.ndarray] = defaultdict(lambda: np.zeros((states, 1 + actions), np.int32))

    @staticmethod
    def of(encoder: ObservationEncoder) -> SeenMasks | None:
        leaf, *others = encoder.without_separate_mask().leaves
        if not encoder.separate_mask or others or leaf.shape or not leaf.sizes:
            return None
        (states,), (first,), actions = leaf.sizes, leaf.starts, encoder.actions.outputs
        return SeenMasks(states, first, actions) if states * actions <= MOST_ENTRIES else None

    def note(self, discrete: np.ndarray, rows: np.ndarray) -> None:
        """Each row is a mask and then the state. All come from designs with these discrete numbers."""
        states = rows[:, -1].astype(int) - self.first_state
        inside = (states >= 0) & (states < self.shape[0])
        seen = np.column_stack([np.ones(len(rows)), rows[:, :-1]]).astype(np.int32)
        np.add.at(self.counts[discrete.tobytes()], states[inside], seen[inside])

    def table(self, discrete: np.ndarray) -> np.ndarray | None:
        """[state, action], with no valid action where a state was never met. None if a mask ever changed."""
        counts = self.counts[discrete.tobytes()]
        visits, valid = counts[:, :1], counts[:, 1:]
        repeats = (visits > 1).sum() >= min(ENOUGH_REPEATS, (visits > 0).sum() / 2)
        return valid > 0 if repeats and ((valid == 0) | (valid == visits)).all() else None
