"""Going on from an earlier solution or a given design."""

from dataclasses import replace

import numpy as np
import pytest
from problems import cart, leaving

import envpg

FROZEN = envpg.Knobs(temperature=0.01, spread=0.01, design_rate=0, network_rate=0)


@pytest.fixture(scope="module")
def first():
    return envpg.solve(cart(), steps=200_000)


def unchanged(start, width=64):
    """The solution of a learner that learns nothing shows where it began."""
    method = envpg.Learn(envpg.PPO(width=width), annealing=envpg.Annealing(FROZEN, FROZEN))
    return envpg.solve(cart(), method, steps=20_000, start=start)


@pytest.mark.parametrize("source", ["solution", "folder", "other width", "controller"])
def test_the_design_and_the_policy_are_carried_over(source, first, tmp_path):
    first.save(tmp_path)
    start = tmp_path if source == "folder" else first
    if source == "controller":
        start = envpg.solve(cart(), controller=envpg.Controller(lambda x, design: -x / 2), steps=100_000)
    found = unchanged(start, 16 if source == "other width" else 64)
    assert found.design == pytest.approx(getattr(start, "design", first.design))
    assert found.cost == pytest.approx(80 / 31, rel=0.02)  # Doing nothing costs over 11.
    assert found.simulator_steps <= 20_000


def test_a_similar_problem_goes_on_inside_its_own_bounds(first):
    problem = replace(cart(), design={"gain": envpg.Real(1.5, 3)})
    solution = envpg.solve(problem, steps=200_000, start=first)
    assert (solution.history.design["gain"][0], solution.on_bounds) == (1.5, {"gain": "low"})


def test_a_policy_that_does_not_fit_leaves_the_design(first):
    with pytest.warns(UserWarning, match="Only the start's design"):
        found = envpg.solve(replace(cart(), objective=envpg.FiniteHorizon(5)), steps=20_000, start=first)
    assert found.history.design["gain"][0] == pytest.approx(first.design["gain"])


def test_a_warm_run_resumes_bit_for_bit(first, tmp_path, monkeypatch):
    monkeypatch.setattr("envpg.runs.checkpoints.INTERVAL", 0)

    def stop(record):
        if record.progress > 0.5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        envpg.solve(cart(), steps=200_000, start=first, out=tmp_path, callback=stop)
    assert envpg.resume(tmp_path, cart()).design == envpg.solve(cart(), steps=200_000, start=first).design


@pytest.mark.parametrize("z", [-0.8, 0.7])
def test_a_plain_design_picks_the_basin_of_a_local_search(z):
    def tables(design):
        return envpg.Tables(np.array([[0]]), np.array([[1.0]]), (design["z"][None] ** 2 - 1) ** 2)

    problem = envpg.Problem({"z": envpg.Real(-2, 2)}, envpg.TabularModel(tables), envpg.AverageCost())
    found = envpg.solve(problem, envpg.Exact(starts=1, moves=0), start={"z": z})
    assert found.design["z"] == pytest.approx(np.sign(z), abs=1e-5)


def test_a_learner_goes_on_from_an_exact_solution():
    problem = leaving(4, envpg.UntilTerminal())
    found = envpg.solve(problem, "learn", steps=100_000, start=envpg.solve(problem))
    assert (found.history.design["z"][0], found.cost) == pytest.approx((0.5, 4), rel=0.01)


@pytest.mark.parametrize(
    ("start", "message"),
    [({"gain": 9}, "outside"), ({"gian": 1}, "mean 'gain'"), (1.0, "Solution"), ("none", "not a run")],
)
def test_a_wrong_start_is_named(start, message):
    with pytest.raises(envpg.InputError, match=message):
        envpg.solve(cart(), start=start)
