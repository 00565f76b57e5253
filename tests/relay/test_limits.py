"""Hard limits, more bases and other link costs, on sites whose plans can be derived on paper."""

from dataclasses import replace

import numpy as np
import pytest
import shapely
from problems import line, relays_at, triangle
from scoring import plan_cost

import envpg
from envpg.relay import Site, Users, plan_relays


def along(plan):
    return np.sort(plan.relays[:, 0])


@pytest.mark.parametrize(
    ("limits", "places", "cost"),
    [
        ({"access_range": 1}, [1, 3.5], 13.5),
        ({"backhaul_range": 1.5}, [3, 4.5], 13.5),
        ({"min_separation": 3}, [1.5, 4.5], 13.5),
    ],
    ids=["access", "backhaul", "separation"],
)
def test_a_limit_binds_on_a_line(limits, places, cost):
    plan = plan_relays(replace(line(6, 2), **limits))
    assert (plan.solution.status, plan.breaches()) == ("solved", {})
    np.testing.assert_allclose(along(plan), places, atol=1e-3)
    assert plan.cost == pytest.approx(cost, rel=1e-4)


def test_a_user_without_weight_must_be_in_range_too():
    site = Site(Users.at([[0, 0], [0, 5]], [1, 0]), (0, -2), 1, access_range=3)
    np.testing.assert_allclose(plan_relays(site).relays, [[0, 2]], atol=1e-3)


def test_a_cheaper_hop_that_is_too_long_is_not_taken():
    # With a cost for each hop, the user would rather reach the base at once.
    site = Site(Users.at([[0, 0]]), (3, 0), 0, hop_cost=10, fixed=[(1, 0)], direct=True)
    assert plan_relays(site).cost == pytest.approx(19)
    assert plan_relays(replace(site, access_range=2)).cost == pytest.approx(25)


def test_a_zone_pushes_a_relay_to_its_edge_or_into_its_hole():
    # The cost is 32 plus twice the squared distance from (4, 3).
    zone = shapely.box(2, 0, 9, 9)
    plan = plan_relays(replace(triangle(), no_fly=zone))
    np.testing.assert_allclose(plan.relays, [[2, 3]], atol=1e-3)
    holed = plan_relays(replace(triangle(), no_fly=zone - shapely.box(5, 2.9, 5.2, 3.1)))
    np.testing.assert_allclose(holed.relays, [[5, 3]], atol=1e-3)
    assert (plan.cost, holed.cost) == pytest.approx((40, 34), rel=1e-4)


def test_when_nothing_reaches_the_range_that_would_is_named_and_does():
    site = Site(Users.at([[-4, 0], [4, 0], [0, 1]], ids=["west", "east", "near"]), (0, 0), 1, access_range=3)
    plan = plan_relays(site)
    assert plan.solution.status == "infeasible: access_range"
    message = plan.breaches()["access_range"]
    assert ("west" in message, "east" in message, "near" in message) == (True, True, False)
    assert "--access-range 4.01 would do" in message
    assert plan_relays(replace(site, access_range=4.01)).solution.status == "solved"


def test_partial_coverage_keeps_the_most_weight():
    users = Users.at([[-6, 0], [4, 0], [7, 0]], [3, 2, 2])
    plan = plan_relays(Site(users, (0, 0), 1, access_range=2, partial=True))
    assert (plan.solution.status, plan.served.tolist()) == ("solved", [False, True, True])
    assert plan.cost == pytest.approx(25 + (1 + 4) / 2, rel=1e-3)


def test_several_bases_fixed_relays_and_other_costs_match_a_direct_computation():
    rng = np.random.default_rng(0)
    options = {"fixed": [(2, 2)], "direct": True, "exponent": 3, "backhaul_weight": 0.3}
    site = Site(
        Users.at(rng.uniform(0, 6, (30, 2)), rng.random(30)), [(0, 0), (6, 5)], 2, 0.9, 2.0, 0.1, **options
    )
    plan = plan_relays(site, envpg.Exact(starts=2, moves=0))
    assert plan.cost == pytest.approx(plan_cost(site, plan.relays, plan.relay_targets, plan.user_targets))
    assert plan.cost == pytest.approx(np.average(plan.user_costs, weights=site.users.weights))
    assert {3, 4} <= set(plan.user_targets)
    assert plan.relays[2].tolist() == [2, 2]


def test_the_weber_point_of_a_quadrilateral_is_where_its_diagonals_cross():
    site = Site(Users.at([[0, 0], [4, 0], [9, 9], [0, 4]]), (5, 5), 1, exponent=1, backhaul_weight=0)
    np.testing.assert_allclose(plan_relays(site).relays, [[2, 2]], atol=1e-4)


@pytest.mark.parametrize(
    ("terrain", "decibels"),
    [("suburban", 95.03), ("urban", 109.61), ("dense-urban", 113.80), ("high-rise", 126.31)],
)
def test_air_to_ground_loss(terrain, decibels):
    site = Site(Users.at([[0, 0]]), (1000, 0), 1, air_to_ground=terrain)
    problem, design = relays_at(site, [[500, 0]])
    cost = envpg.optimal_policy(problem, design | {"altitudes": [120]}).cost
    assert 10 * np.log10(cost / 2) == pytest.approx(decibels, abs=0.01)


def test_altitude_is_chosen_under_the_ceiling():
    site = Site(Users.at([[-50, 0], [50, 0]]), (0, 0), 1, backhaul_weight=0, air_to_ground="urban")
    heights = np.linspace(10, 120, 5_000)
    sight = 1 / (1 + 9.61 * np.exp(-0.16 * (np.degrees(np.arctan(heights / 50)) - 9.61)))
    best = heights[(10 * np.log10(heights**2 + 50**2) + sight + 20 * (1 - sight)).argmin()]
    assert plan_relays(site).altitudes == pytest.approx([best], abs=0.1)
    low = plan_relays(replace(site, ceiling=30))
    assert (low.altitudes.tolist(), low.solution.on_bounds) == ([30], {"altitudes[0]": "high"})


def test_many_users_are_searched_on_a_summary_and_all_kept_in_range():
    rng = np.random.default_rng(1)
    positions = np.vstack([rng.normal(0, 0.5, (3_000, 2)), [[7, 0]]])
    plan = plan_relays(Site(Users.at(positions), (0, 0), 2, access_range=2.5))
    assert plan.solution.status == "solved"
    assert np.linalg.norm(positions - plan.relays[plan.user_targets], axis=1).max() <= 2.5
    assert along(plan)[1] == pytest.approx(4.5, abs=0.01)


def test_partial_coverage_with_a_far_base():
    site = Site(Users.at([[0, 0], [0.5, 0], [0, 0.5]]), (100, 0), 2, access_range=1, partial=True)
    assert plan_relays(site).served.all()


def test_only_those_out_of_reach_are_named():
    users = Users.at([[1.5, 0], [3, 5]], ids=["near", "far"])
    plan = plan_relays(Site(users, (10, 0), 0, fixed=[(1, 0), (3, 0)], access_range=1))
    assert plan.breaches()["access_range"].startswith("far is out of reach")


def test_partial_coverage_finds_the_lens_between_two_users():
    users = Users.at([[0, 0], [0, 15.8], [40, 0]], [5, 1, 1])
    assert plan_relays(Site(users, (0, 0), 1, access_range=8, partial=True)).served.tolist() == [
        True,
        True,
        False,
    ]
