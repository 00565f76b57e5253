"""Training and the design gradient, at a design that is held still."""

from typing import NamedTuple

import numpy as np

from envpg.core.intervals import t_quantile
from envpg.core.parameters import Floats
from envpg.learn.algorithm import State
from envpg.learn.method import Learner
from envpg.learn.settings import Learn
from envpg.search.annealing import Annealing, Schedule

# The estimate is the mean over this many parts of the steps, whose scatter gives its standard error.
BLOCKS = 20


class SampledGradient(NamedTuple):
    """In the unit cube."""

    mean: Floats
    standard_error: Floats
    blocks: int

    @property
    def margin(self) -> Floats:
        """Half the width of its 95% interval."""
        return t_quantile(self.blocks) * self.standard_error


def trained(learner: Learner, unit: Floats, steps: int, seed: int) -> State:
    held = Learn().annealing_for(learner.parts)._replace(warm_up=np.inf)
    return learner.train(learner.start(unit, seed), Schedule(held, steps // learner.parts.shape.steps), seed)[
        0
    ]


def frozen(learner: Learner, std: float) -> Annealing:
    """Neither the design nor the networks move."""
    hyper = Learn().annealing_for(learner.parts).last._replace(spread=std, design_rate=0, network_rate=0)
    return Annealing(hyper, hyper)


def sample_gradient(learner: Learner, state: State, std: float, steps: int, seed: int) -> SampledGradient:
    """The gradient under an agent's present policy."""
    schedule = Schedule(frozen(learner, std), max(1, steps // learner.parts.shape.steps))
    state, sums, weights = learner.move(state, np.asarray(state.design.unit)), [], []
    # Environments that begin together show only the first steps of episodes, so the first block is dropped.
    for number, block in enumerate(schedule.split(BLOCKS + 1)):
        state, info = learner.train(state, block, seed + 1 + number)
        if number and info.weight:
            sums.append(info.weighted_gradient.astype(float))
            weights.append(float(info.weight))
    if (count := len(weights)) < 2:
        unknown = np.full(learner.problem.space.size, np.nan)
        return SampledGradient(unknown, unknown, count)
    mean = np.sum(sums, axis=0) / sum(weights)
    scatter = ((sums - np.outer(weights, mean)) ** 2).sum(axis=0)
    return SampledGradient(mean, np.sqrt(scatter * count / (count - 1)) / sum(weights), count)
