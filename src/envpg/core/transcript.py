"""A sample of the episodes that a run played on an external simulator.

Its code cannot be compared with another's, but these can be played again.
"""

from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from envpg.core.external import Pool, Requests, SimulatorFault

KEPT_STEPS = 4_000
# Each discrete design keeps the first steps of an episode of its own, however briefly it was tried.
DISCRETE_STEPS, MOST_DISCRETE = 50, 64
# Another machine may round otherwise, and chaos then parts the episodes. A changed simulator parts at once.
ABRUPT = 1e-5


class Event(NamedTuple):
    """A reset or a step."""

    numbers: np.ndarray  # of the design
    value: np.ndarray  # the seed or the action
    answer: np.ndarray  # of a step, the costs and the ending; and then the sum of the observation


Episode = list[Event]


class Transcript:
    def __init__(self, discrete: np.ndarray, costs: int) -> None:
        """`discrete` marks the design's discrete numbers, and a step reports so many `costs`."""
        self.discrete, self.width = discrete, costs + 1
        self.earlier: list[Episode] = []
        self.sample: list[Episode] = []
        self.by_design: dict[bytes, Episode] = {}
        self.latest: Episode = []
        self.count = self.steps = 0
        self.stride = 1

    def note(self, episode: Episode, stepping: bool, requests: Requests, answers: np.ndarray) -> Episode:
        """Add what a pool's first copy did to its running episode, which is returned."""
        if requests.copies[0] != 0:
            return episode
        if not stepping:
            self._keep(episode)
            episode = self.latest = []
        if len(episode) <= KEPT_STEPS // 2:
            summary = self._summary(stepping, answers[0])
            episode.append(Event(requests.numbers[0].copy(), requests.values[0].copy(), summary))
        return episode

    def arrays(self) -> dict[str, np.ndarray]:
        episodes = [*self.earlier, *self.by_design.values(), *self.sample, self.latest]
        if not (episodes := [episode for episode in episodes if len(episode) > 1]):
            return {}
        events = [event for episode in episodes for event in episode]
        return {
            "lengths": np.array(list(map(len, episodes))),
            "seeds": np.array([episode[0].value for episode in episodes]),
            "actions": np.array([event.value for episode in episodes for event in episode[1:]]),
            "numbers": np.array([event.numbers for event in events]),
            "answers": np.array([event.answer for event in events]),
        }

    def replays(self, arrays: dict[str, np.ndarray], new_pool: Callable[[], Pool]) -> tuple[bool, int]:
        """Whether a simulator could have given these episodes, and the steps that it took to tell."""
        episodes, steps = list(_episodes(arrays)), 0

        def played(pool: Pool, episode: Episode) -> np.ndarray:
            nonlocal steps
            rows = []
            try:
                for number, (numbers, value, _) in enumerate(episode):
                    steps += number > 0
                    requests = Requests(np.zeros(1, int), numbers[None], value[None])
                    rows.append(self._summary(number > 0, (pool.step if number else pool.reset)(requests)[0]))
            except SimulatorFault:
                rows += [np.full(self.width + 1, np.inf)] * (len(episode) - len(rows))
            return np.array(rows)

        with closing(new_pool()) as pool:
            for episode in episodes:
                if _differ(answers := played(pool, episode), np.array([event.answer for event in episode])):
                    # One that remembers earlier episodes, say to go through its data, cannot be replayed.
                    return _differ(played(pool, episode), answers), steps
        self.earlier = episodes[:: 1 + steps // KEPT_STEPS]
        return True, steps

    def _summary(self, stepping: bool, row: np.ndarray) -> np.ndarray:
        summary, first = np.zeros(self.width + 1), self.width * stepping
        summary[:first], summary[-1] = row[:first], row[first:].sum()
        return summary

    def _keep(self, episode: Episode) -> None:
        """Episodes are kept at even intervals, which double whenever there are too many."""
        if len(episode) < 2:
            return
        if self.discrete.any() and len(self.by_design) < MOST_DISCRETE:
            self.by_design.setdefault(episode[0].numbers[self.discrete].tobytes(), episode[:DISCRETE_STEPS])
        if self.count % self.stride == 0:
            self.sample.append(episode)
            self.steps += len(episode)
        self.count += 1
        while self.steps > KEPT_STEPS:
            self.sample, self.stride = self.sample[::2], 2 * self.stride
            self.steps = sum(map(len, self.sample))


def _episodes(arrays: dict[str, Any]) -> Iterator[Episode]:
    if not arrays:
        return
    actions = iter(arrays["actions"])
    for seed, (begin, end) in zip(arrays["seeds"], pairwise([0, *arrays["lengths"].cumsum()]), strict=True):
        values = [seed, *(next(actions) for _ in range(end - begin - 1))]
        yield list(
            map(Event, arrays["numbers"][begin:end], values, arrays["answers"][begin:end], strict=True)
        )


def _differ(answers: np.ndarray, expected: np.ndarray) -> bool:
    """Judged at the first step that is not identical."""
    for row in np.flatnonzero((answers != expected).any(axis=1))[:1]:
        sizes = abs(expected[: row + 1]).max(axis=0, where=np.isfinite(expected[: row + 1]), initial=0)
        return not np.isclose(answers[row], expected[row], rtol=0, atol=ABRUPT * sizes).all()
    return False
