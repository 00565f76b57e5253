from pathlib import Path

import numpy as np
import pytest
from problems import central_differences, line, relays_at, triangle
from scoring import plan_cost

import envpg
from envpg.relay import Site, Users, plan_relays, read_users

PAPER_USERS = read_users(Path(__file__).parents[2] / "examples" / "users271.csv")


def random_site(seed, relays):
    rng = np.random.default_rng(seed)
    users = Users.at(np.vstack([rng.uniform(0, 4, (8, 2)), [[0, 0], [4, 4]]]), rng.uniform(0.1, 2, 10))
    site = Site(users, (1, 3), relays, reliability=0.8, sharpness=[0, 2, 100][seed % 3], hop_cost=0.3)
    return site, rng.uniform(0, 4, (relays, 2))


@pytest.mark.parametrize("relays", [1, 4])
@pytest.mark.parametrize("seed", range(3))
def test_cost_and_gradient_match_a_direct_computation(seed, relays):
    site, places = random_site(seed, relays)
    problem, design = relays_at(site, places)
    actions = envpg.optimal_policy(problem, design).policy.argmax(axis=1)

    def cost(places):
        return plan_cost(site, places, actions[:relays], actions[relays + 1 :])

    value, gradient = envpg.value_and_grad(problem, design)
    assert value == pytest.approx(cost(places), rel=1e-12)
    np.testing.assert_allclose(gradient["relays"], central_differences(cost, places), atol=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_the_simulator_samples_the_model(seed):
    problem, design = relays_at(*random_site(seed, 4))
    optimum = envpg.optimal_policy(problem, design)
    sampled = envpg.Problem(problem.design, problem.dynamics.simulator(design), problem.objective)
    cost, (low, high), *_ = envpg.evaluate(sampled, design, optimum.policy.argmax(axis=1), seed=seed)
    assert abs(cost - optimum.cost) < high - low < 0.02 * cost


def test_the_best_known_placement_has_its_published_cost():
    places = [(4.0161, 3.0570), (4.7276, 4.7042), (7.4128, 3.6378), (4.4436, 5.7009), (5.6152, 4.2359)]
    cost, _ = envpg.value_and_grad(*relays_at(Site(PAPER_USERS, (4, 7), 5, 0.9), places))
    assert cost == pytest.approx(14.5195, abs=2e-4)


@pytest.mark.parametrize(("method", "steps", "gap"), [("exact", None, 1e-3), ("learn", 5_000_000, 0.03)])
def test_the_papers_network_in_other_units_and_far_away(method, steps, gap):
    scale, shift = 1e3, 1e9
    users = Users.at(PAPER_USERS.positions * scale + shift)
    site = Site(users, np.array([4, 7]) * scale + shift, 5, reliability=0.9, sharpness=100 / scale**2)
    plan = plan_relays(site, method, steps=steps)
    assert plan.cost == pytest.approx(14.5195 * scale**2, rel=gap)
    assert plan.cost == pytest.approx(plan_cost(site, plan.relays, plan.relay_targets, plan.user_targets))


def test_t1_relays_are_spaced_evenly():
    plan = plan_relays(line(6, 3))
    np.testing.assert_allclose(
        plan.relays[plan.relays[:, 0].argsort()], [[1.5, 0], [3, 0], [4.5, 0]], atol=1e-5
    )
    assert plan.cost == pytest.approx(9)


@pytest.mark.parametrize(("method", "tolerance"), [("exact", 1e-6), ("learn", 0.05), ("paper", 0.15)])
def test_t2_one_relay(method, tolerance):
    plan = plan_relays(triangle(), method, steps=1_000_000)
    np.testing.assert_allclose(plan.relays, [[4, 3]], atol=tolerance)
    assert plan.cost == pytest.approx(32, abs=4 * tolerance**2)


@pytest.mark.parametrize(
    ("positions", "weights", "cost"),
    [
        ([[0, 0]] * 3, None, 9),
        ([[0, 0], [50, 50], [-9, 3]], [1, 0, 0], 9),
        ([[6, 0]] * 3, None, 0),
        ([[0, 0], [0, 0], [6, 0]], [1, 1, 1e-12], 9),
    ],
    ids=["duplicates", "zero weights", "all on the base", "one on the base"],
)
def test_degenerate_sites(positions, weights, cost):
    assert plan_relays(Site(Users.at(positions, weights), (6, 0), 3)).cost == pytest.approx(cost, abs=1e-8)
