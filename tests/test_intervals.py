"""Intervals hold the truth, or say that they cannot be trusted. benchmarks/intervals.py counts more."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Discrete

import envpg


class Costs(envpg.Simulator):
    """A step costs normal noise, a lognormal and a rare loss, each by its own factor."""

    action_space = Discrete(2)

    def __init__(self, noise=0.0, tail=0.0, sigma=1.0, loss=0.0, chance=0.0):
        self.numbers = np.array([noise, tail, sigma, loss, chance])
        self.mean = tail * np.exp(sigma**2 / 2) + loss * chance

    def reset(self, design, key):
        return 0.0

    def step(self, state, action, design, key):
        noise, tail, sigma, loss, chance = jnp.asarray(self.numbers)
        normal, uniform = (draw(part) for draw, part in zip(DRAWS, jax.random.split(key), strict=True))
        cost = noise * normal + tail * jnp.exp(sigma * normal) + loss * (uniform < chance)
        return envpg.Step(state, cost, auxiliary_costs={"losses": 1.0 * (uniform < chance)})


DRAWS = jax.random.normal, jax.random.uniform


def intervals(costs, objective, seeds):
    problem = envpg.Problem({}, costs, objective)
    return [envpg.evaluate(problem, {}, lambda _: 0, steps=20_000, seed=seed).cost_interval for seed in seeds]


@pytest.mark.parametrize(
    ("costs", "trusted"),
    [
        (Costs(noise=3), range(97, 101)),
        (Costs(tail=1, sigma=0.8), range(90, 101)),
        (Costs(loss=500, chance=0.004), range(95, 101)),
        (Costs(tail=1, sigma=3.5), range(1)),
        (Costs(loss=5e4, chance=4e-5), range(1)),
    ],
    ids=["normal", "lognormal", "rare", "heavy", "very rare"],
)
def test_nine_in_ten_trusted_intervals_hold_the_truth(costs, trusted):
    found = [each for each in intervals(costs, envpg.FiniteHorizon(10), range(100)) if each.trusted]
    assert len(found) in trusted
    assert sum(low <= 10 * costs.mean <= high for low, high in found) >= 0.9 * len(found)


def test_an_interval_leans_towards_the_skew():
    problem = envpg.Problem({}, Costs(loss=500, chance=0.002), envpg.FiniteHorizon(10))
    cost, (low, high), *_ = envpg.evaluate(problem, {}, lambda _: 0, steps=20_000)
    # Garwood's exact interval for a Poisson count near 40 reaches about 1.26 times as far up as down.
    assert (high - cost) / (cost - low) == pytest.approx(1.26, abs=0.1)


def test_the_discounts_own_randomness_does_not_hide_that_nothing_varied():
    (interval,) = intervals(Costs(tail=1, sigma=0, loss=1e6, chance=1e-7), envpg.Discounted(0.9), [0])
    assert interval[0] < interval[1]
    assert "changed none of" in pickle.loads(pickle.dumps(interval)).warning


def test_a_rare_cost_that_only_training_met_is_not_forgotten(tmp_path):
    costs = Costs(noise=1, loss=3e4, chance=7e-5)
    limits = {"losses": envpg.Constraint("losses", at_most=1)}
    solutions = [
        envpg.solve(envpg.Problem({}, costs, envpg.FiniteHorizon(10)), steps=100_000, seed=n)
        for n in range(6)
    ]
    assert not any(solution.cost_interval.trusted for solution in solutions)
    next(each for each in solutions if abs(each.cost) < 1).save(tmp_path)
    for text in (str(envpg.load(tmp_path)), (tmp_path / "report.html").read_text(encoding="utf-8")):
        assert "cannot be trusted: training met rare, large values" in text
    found = envpg.evaluate(
        envpg.Problem({}, costs, envpg.FiniteHorizon(10), None, limits), {}, lambda _: 0, steps=20_000
    )
    assert not found.constraints["losses"].interval.trusted


@pytest.mark.parametrize(("rate", "trusted"), [(0.1, True), (2e-4, False)])
def test_an_average_that_has_not_settled_is_not_trusted(rate, trusted):
    class Wear(envpg.Simulator):
        action_space = Discrete(2)

        def reset(self, design, key):
            return 0.0

        def step(self, state, action, design, key):
            return envpg.Step(state + rate * (1 - state), state)

    found = envpg.evaluate(envpg.Problem({}, Wear(), envpg.AverageCost()), {}, lambda _: 0, steps=20_000)
    assert (found.cost_interval.trusted, found.cost == pytest.approx(1, abs=1e-3)) == (trusted, trusted)
