"""The design gradient from samples, at a design that is held still."""

from typing import NamedTuple

import numpy as np

from envpg.core.intervals import quantile
from envpg.core.parameters import Floats
from envpg.learn.budget import descent
from envpg.learn.iteration import Training
from envpg.learn.method import Learner
from envpg.search.annealing import Annealing, Schedule

# The estimate is the mean over this many stretches, whose scatter gives its standard error.
STRETCHES = 20


class SampledGradient(NamedTuple):
    """In the unit cube."""

    mean: Floats
    standard_error: Floats
    stretches: int
    steps: int

    @property
    def margin(self) -> Floats:
        """Half the width of its 95% interval."""
        return quantile(self.stretches) * self.standard_error


def trained(learner: Learner, unit: Floats, steps: int, seed: int) -> tuple[Training, int]:
    """An agent trained at this design, and the steps taken."""
    held = descent(learner.recipe)._replace(warm_up=2.0)
    iterations = steps // learner.recipe.shape.steps
    state, _ = learner.train(learner.start(unit, seed), Schedule(held, iterations), seed)
    return state, iterations * learner.recipe.shape.steps


def sample_gradient(
    learner: Learner, state: Training, spread: float, steps: int, seed: int
) -> SampledGradient:
    """The gradient under an agent's present policy. Its networks all but stand still."""
    knobs = descent(learner.recipe).last._replace(spread=spread, network_rate=1e-12)
    iterations = max(1, steps // learner.recipe.shape.steps)
    state = learner.move(state, np.asarray(state.walk.unit))
    sums = []
    weights = []
    # Lanes that begin together show only the first steps of episodes, so the first stretch is dropped.
    for number, stretch in enumerate(
        Schedule(Annealing(knobs, knobs, warm_up=2.0), iterations).split(STRETCHES + 1)
    ):
        state, report = learner.train(state, stretch, seed + 1 + number)
        if number and report.weight:
            sums.append(np.asarray(report.gradients, float))
            weights.append(float(report.weight))
    count, used = len(weights), iterations * learner.recipe.shape.steps
    if count < 2:
        unknown = np.full(learner.world.space.size, np.nan)
        return SampledGradient(unknown, unknown, count, used)
    mean = np.sum(sums, axis=0) / sum(weights)
    scatter = ((sums - np.outer(weights, mean)) ** 2).sum(axis=0)
    return SampledGradient(mean, np.sqrt(scatter * count / (count - 1)) / sum(weights), count, used)
