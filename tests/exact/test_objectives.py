"""Average cost, finite horizons and chains that are hard for sweeps."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest
from problems import (
    central_differences,
    fixed,
    leaving,
    random_model,
    random_tables,
    repair,
    single_queue,
    tabular,
)

import envpg

LOCAL = envpg.Exact(starts=1, moves=0)


@pytest.mark.parametrize(
    ("problem", "at", "slope", "best", "cost"),
    [(repair(), 0.1, -2.1, 0.4, 0.36), (single_queue(), 2, -3, 3, 5), (single_queue(20_000), 2, -3, 3, 5)],
    ids=["T3b", "T4", "T4 with a buffer that sweeps cannot cross"],
)
def test_average_cost_closed_forms(problem, at, slope, best, cost):
    assert envpg.value_and_grad(problem, {"z": at})[1]["z"] == pytest.approx(slope, rel=1e-7)
    solution = envpg.solve(problem, LOCAL)
    assert solution.design["z"] == pytest.approx(best, rel=1e-4)
    assert solution.cost == pytest.approx(cost, rel=1e-8)
    assert solution.gradient["z"] == pytest.approx(0, abs=1e-3)


def test_differential_values_and_the_stationary_distribution():
    optimum = envpg.optimal_policy(repair(), {"z": 0.4})
    np.testing.assert_allclose(optimum.occupancy, [0.8, 0.2])
    np.testing.assert_allclose(optimum.values, [-0.4, 1.6])


@pytest.mark.parametrize(
    "objective", [envpg.AverageCost(), envpg.FiniteHorizon(6), envpg.FiniteHorizon(6, 0.8)], ids=str
)
@pytest.mark.parametrize("states", [7, 400])
def test_gradients_match_finite_differences(objective, states):
    problem, point = random_model(1, objective, states), np.array([0.3, -0.4, 0.1])
    expected = central_differences(lambda z: envpg.value_and_grad(problem, {"z": z})[0], point)
    np.testing.assert_allclose(
        envpg.value_and_grad(problem, {"z": point})[1]["z"], expected, rtol=1e-6, atol=1e-7
    )


def test_a_finite_horizon_sums_its_steps_and_stops_at_an_ending():
    cost, gradient = envpg.value_and_grad(leaving(0, envpg.FiniteHorizon(3)), {"z": 0.25})
    assert (cost, gradient["z"]) == pytest.approx((1 + 0.75 + 0.75**2, -1 - 2 * 0.75))


def test_a_finite_horizons_policy_sees_the_time(tmp_path):
    # Paying 2.5 once ends a charge of 1 a step, which is worth it only while 3 or more steps are left.
    tables = envpg.Tables(
        np.array([[[0], [1]], [[1], [1]]]), np.ones((2, 2, 1)), np.array([[1, 2.5], [0, 0]]), [1, 0]
    )
    problem = fixed(tables, envpg.FiniteHorizon(5))
    envpg.solve(problem).save(tmp_path)
    solution = envpg.load(tmp_path)
    assert [solution.policy(0, time=time) for time in range(5)] == [1, 1, 1, 0, 0]
    assert solution.cost == pytest.approx(2.5)
    assert envpg.evaluate(problem, {}, lambda state, time: int(time == 2)).cost == pytest.approx(4.5)
    with pytest.raises(envpg.InputError, match="time=0 to 4"):
        solution.policy(0)


@pytest.mark.parametrize("length", [2, 17, 340, 6_000])
@pytest.mark.parametrize("objective", [envpg.AverageCost(), envpg.Discounted(0.999999)], ids=str)
def test_a_periodic_chain(length, objective):
    states, discount = np.arange(length), objective.discount

    def ring(design):
        successors = (states[:, None, None] + 1) % length
        return envpg.Tables(
            successors, np.ones((length, 1, 1)), design["z"] * (states == 0)[:, None], states == 0
        )

    expected = 1 / length if discount == 1 else 1 / (1 - discount**length)
    answer = envpg.value_and_grad(tabular(ring, objective), {"z": 1.0})
    assert (answer[0], answer[1]["z"]) == pytest.approx((expected, expected), rel=1e-7)
    assert answer.cost_interval[0] <= expected * (1 + 1e-10)
    assert answer.cost_interval[1] >= expected * (1 - 1e-10)


def test_two_large_clusters_that_rarely_meet():
    half, rng = 1_000, np.random.default_rng(0)
    side = np.arange(2 * half) // half
    successors = rng.integers(half, size=(2 * half, 1, 4)) + half * (side[:, None] ^ [0, 0, 0, 1])[:, None]

    def tables(design):
        leave = jnp.where(side == 0, 1e-7 * design["z"], 1e-7)
        probabilities = jnp.stack([*[(1 - leave) / 3] * 3, leave], axis=-1)
        return envpg.Tables(successors, probabilities[:, None], side[:, None] * 1.0)

    cost, gradient = envpg.value_and_grad(tabular(tables, envpg.AverageCost()), {"z": 0.5})
    assert (cost, gradient["z"]) == pytest.approx((1 / 3, 4 / 9), rel=1e-5)


@pytest.mark.parametrize("length", [5, 500])
def test_policies_on_the_way_may_have_several_recurrent_classes(length):
    # Staying is cheaper than moving everywhere, but it is best to move to the far end and stay there.
    states = np.arange(length)
    successors = np.stack([states, np.minimum(states + 1, length - 1)], axis=-1)[..., None]
    costs = np.stack([np.where(states == length - 1, 1.0, 2.0), np.full(length, 3.0)], axis=-1)
    solution = envpg.solve(
        fixed(envpg.Tables(successors, np.ones(successors.shape), costs), envpg.AverageCost())
    )
    assert solution.cost == pytest.approx(1)
    assert solution.policy(states).tolist() == [1] * (length - 1) + [0]


@pytest.mark.parametrize("size", [2, 400])
@pytest.mark.parametrize("gap", [0.0, 1.0])
def test_several_recurrent_classes_are_named(size, gap):
    odd = np.arange(size) % 2
    tables = envpg.Tables(odd.reshape(-1, 1, 1), np.ones((size, 1, 1)), 1 + gap * odd[:, None])
    with pytest.raises(
        envpg.SolveError, match=r"2 recurrent classes.*state 0, action 0 and state 1, action 0"
    ):
        envpg.solve(fixed(tables, envpg.AverageCost()))


def test_an_ending_is_refused_under_average_cost():
    with pytest.raises(envpg.InputError, match="state 1 is terminal, but under AverageCost"):
        envpg.solve(leaving(1, envpg.AverageCost()))


def test_shortest_paths_on_a_grid_with_free_steps():
    side = 40
    row, column = np.divmod(np.arange(side**2), side)
    moves = [(0, 1), (0, -1), (1, 0), (-1, 0)]
    successors = np.stack(
        [(row + i).clip(0, side - 1) * side + (column + j).clip(0, side - 1) for i, j in moves], -1
    )
    # Moving along a row is free, so circling there would cost less than any delivery.
    costs = np.tile([0.0, 0.0, 1.0, 1.0], (side**2, 1))
    tables = envpg.Tables(successors[..., None], np.ones((side**2, 4, 1)), costs, terminal=row + column == 0)
    optimum = envpg.optimal_policy(fixed(tables, envpg.UntilTerminal()), {})
    np.testing.assert_allclose(optimum.values, row, atol=1e-9)
    assert envpg.evaluate(fixed(tables, envpg.UntilTerminal()), {}, optimum.greedy).cost == pytest.approx(
        row.mean()
    )


def test_a_corridor_longer_than_any_search():
    length, here = 12_000, np.arange(12_001)
    successors = np.stack([np.maximum(here - 1, 0), np.minimum(here + 1, length)], axis=-1)[..., None]
    tables = envpg.Tables(
        successors, np.ones(successors.shape), np.ones((length + 1, 2)), here == 0, here == length
    )
    assert envpg.solve(fixed(tables, envpg.UntilTerminal())).cost == pytest.approx(length)


def test_a_fault_at_a_design_on_the_way_is_named():
    def tables(design):
        stay = 1.5 - design["z"]  # past 1 below z = 0.5
        return envpg.Tables(
            jnp.array([[[0, 1]], [[0, 1]]]),
            jnp.broadcast_to(jnp.array([stay, 1 - stay]), (2, 1, 2)),
            jnp.ones((2, 1)),
        )

    problem = replace(tabular(tables, envpg.Discounted(0.5), high=1.5), build_cost=lambda design: design["z"])
    with pytest.raises(envpg.InputError, match=r"At z=0\.[0-4].*, state 0, action 0 has a negative"):
        envpg.solve(problem, LOCAL)


@pytest.mark.parametrize("states", [8, 400])
def test_a_huge_penalty_that_is_never_paid_changes_nothing(states):
    plain = random_tables(0, states)
    start = np.append(np.full(states, 1 / states), 0)
    successors, probabilities, costs = (np.concatenate([table, table[:1]]) for table in plain[:3])
    successors[-1], costs[-1] = states, 1e13
    found, expected = (
        envpg.optimal_policy(fixed(tables, envpg.Discounted(0.9)), {}).cost
        for tables in (envpg.Tables(successors, probabilities, costs, start), plain)
    )
    assert found == pytest.approx(expected, rel=1e-8)
