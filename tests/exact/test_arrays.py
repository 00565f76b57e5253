"""Other libraries' arrays, and their answers."""

import tracemalloc

import jax.numpy as jnp
import numpy as np
import pytest
from problems import fixed, pair_matrix, random_tables, tabular
from quantecon.markov import DiscreteDP, random_discrete_dp
from scipy import sparse

import envpg


def values_of(tables, discount=0.9, **options):
    return envpg.optimal_policy(fixed(tables, envpg.Discounted(discount)), {}, **options)


@pytest.mark.parametrize(
    ("states", "discount", "form"),
    [
        (20, 0.9, {}),
        (20, 0.99, {"sa_pair": True}),
        (600, 0.95, {"sparse": True}),
        (600, 0.9999, {"sparse": True}),
    ],
)
def test_values_equal_quantecons(states, discount, form):
    peer = random_discrete_dp(states, 4, discount, k=5, random_state=states, **form)
    expected = peer.solve("policy_iteration")
    tables = envpg.Tables.from_quantecon(peer.R, peer.Q, peer.s_indices, peer.a_indices)
    optimum = values_of(tables, discount)
    np.testing.assert_allclose(-optimum.values, expected.v, rtol=1e-9)
    np.testing.assert_array_equal(optimum.greedy.actions, expected.sigma)


@pytest.mark.parametrize("tolerance", [1e-2, 1e-4, 1e-7])
def test_the_error_bound_holds_and_follows_the_tolerance(tolerance):
    tables = random_tables(0, 800, outcomes=2)
    peer = DiscreteDP(-tables.costs.ravel(), pair_matrix(tables), 0.99, *np.indices((800, 3)).reshape(2, -1))
    best, found = -peer.solve("policy_iteration").v, values_of(tables, 0.99, tolerance=tolerance)
    own = -peer.evaluate_policy(found.greedy.actions)
    assert (
        max(abs(found.values - best).max(), abs(own - best).max())
        <= found.error_bound
        <= 1.01 * tolerance * found.cost
    )


def test_forbidden_and_missing_pairs():
    rewards = np.array([[5, 10], [-1, -np.inf]])
    moves = np.array([[[0.5, 0.5], [0, 1]], [[0, 1], [0.5, 0.5]]])
    expected = -DiscreteDP(rewards, moves, 0.95).solve().v
    pairs = [-1, 5, 10], sparse.coo_array([[0, 1], [0.5, 0.5], [0, 1]]), [1, 0, 0], [0, 0, 1]
    for arrays in ((rewards, moves), pairs):
        np.testing.assert_allclose(values_of(envpg.Tables.from_quantecon(*arrays), 0.95).values, expected)


@pytest.mark.parametrize(
    "form", [np.array, lambda matrices: [sparse.csr_matrix(matrix) for matrix in matrices]]
)
def test_pymdptoolboxs_three_shapes_of_reward(form):
    rng = np.random.default_rng(0)
    moves, per_move = rng.dirichlet(np.ones(5), (3, 5)), rng.normal(size=(3, 5, 5))
    per_pair = (moves * per_move).sum(axis=-1).T
    for given, mean in (
        (form(per_move), per_pair),
        (list(map(sparse.csr_matrix, per_move)), per_pair),
        (per_pair, per_pair),
        (per_pair[:, 0], per_pair[:, [0, 0, 0]]),
    ):
        expected = -DiscreteDP(mean, moves.swapaxes(0, 1), 0.9).solve().v
        np.testing.assert_allclose(
            values_of(envpg.Tables.from_mdptoolbox(form(moves), given)).values, expected
        )


def with_a_long_row(states):
    """Each state leads to the next, and the last to any."""
    return sparse.vstack(
        [sparse.eye_array(states - 1, states, k=1), np.full((1, states), 1 / states)]
    ).tocsr()


def test_one_long_row_does_not_make_a_table_dense():
    matrix = with_a_long_row(50_000)
    tracemalloc.start()
    envpg.Tables.from_mdptoolbox([matrix], np.ones(50_000))
    assert tracemalloc.get_traced_memory()[1] < 30e6
    tracemalloc.stop()


@pytest.mark.parametrize("states", [30, 500])
def test_a_mixture_of_sparse_matrices_has_a_gradient(states):
    moves, rewards = [with_a_long_row(states), sparse.eye_array(states).tocsr()], np.cos(np.arange(states))
    before = [matrix.copy() for matrix in moves]
    one, other = (envpg.Tables.from_mdptoolbox([matrix], rewards) for matrix in moves)
    problem = tabular(lambda design: one.mixed(other, design["z"]), envpg.Discounted(0.9))

    def dense(z):
        return -np.linalg.solve(
            np.eye(states) - 0.9 * ((1 - z) * moves[0] + z * moves[1]).toarray(), rewards
        ).mean()

    cost, gradient = envpg.value_and_grad(problem, {"z": 0.3})
    assert cost == pytest.approx(dense(0.3), rel=1e-8)
    assert gradient["z"] == pytest.approx((dense(0.30001) - dense(0.29999)) / 2e-5, rel=1e-5)
    assert all((a != b).nnz == 0 for a, b in zip(moves, before, strict=True))
    if states < 100:
        sampled = envpg.evaluate(problem.sampled(), {"z": 0.3}, [0] * states, steps=400_000)
        assert cost == pytest.approx(sampled.cost, abs=np.ptp(sampled.cost_interval))


def test_dense_arrays_may_depend_on_the_design():
    def tables(design):
        z = design["z"]
        return envpg.Tables.from_quantecon(
            jnp.array([[0.0], [-1.0]]) - 0.4 * z, jnp.array([[[0.9, 0.1]], [[z, 1 - z]]])
        )

    assert envpg.solve(tabular(tables, envpg.AverageCost(), low=0.02)).design["z"] == pytest.approx(0.4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: envpg.Tables.from_quantecon(np.ones(2), np.eye(2)), "give s_indices"),
        (
            lambda: envpg.Tables.from_quantecon(np.ones(2), np.eye(2), [0, 0], [1, 1]),
            "State 0, action 1 is given twice",
        ),
        (lambda: envpg.Tables.from_quantecon(np.ones(2), np.eye(2), [0, 2], [0, 0]), "from 0 to 1"),
        (lambda: envpg.Tables.from_mdptoolbox([np.eye(2), np.eye(3)], np.ones(2)), "square"),
        (lambda: envpg.Tables.from_mdptoolbox([np.eye(2)], np.ones(3)), "R must be"),
        (
            lambda: values_of(envpg.Tables.from_mdptoolbox([np.eye(2), np.diag([1, 0.5])], np.ones(2))),
            "state 1, action 1 has probabilities",
        ),
        (
            lambda: values_of(envpg.Tables.from_mdptoolbox([np.eye(2)], [0, np.nan])),
            "state 1, action 0 has a cost",
        ),
    ],
)
def test_bad_arrays_are_named(call, message):
    with pytest.raises(envpg.InputError, match=message):
        call()


def test_a_store_with_a_long_period_needs_no_factorisation(monkeypatch):
    monkeypatch.delattr("envpg.exact.direct.solve")
    hour, level = np.indices((96, 60)).reshape(2, -1, 1, 1)
    left = level + np.arange(3)[:, None] * 2 - np.arange(4)
    costs = ((1 + np.sin(hour / 15)) * np.arange(3)[:, None] + 5 * np.maximum(-left, 0)).mean(axis=-1)
    tables = envpg.Tables((hour + 1) % 96 * 60 + left.clip(0, 59), np.full(left.shape, 0.25), costs)
    peer = DiscreteDP(-costs.ravel(), pair_matrix(tables), 0.998, *np.indices(costs.shape).reshape(2, -1))
    np.testing.assert_allclose(values_of(tables, 0.998).values, -peer.solve("policy_iteration").v, rtol=1e-8)


@pytest.mark.parametrize("costs", [[0.0, 1.0], [[0.0, 1.0], [0.0, 1.0]]], ids=["by state", "by outcome"])
def test_a_model_with_no_decisions_needs_no_axis_of_actions(costs):
    """T3b, as a mixture. In the long run, steps in a state and steps into it are equally many."""
    alone, helped = (
        envpg.Tables(
            np.array([[0, 1], [0, 1]]),
            np.array([[0.9, 0.1], row]),
            costs,
            auxiliary_costs={"down": np.array(costs)},
        )
        for row in ([0, 1], [1, 0])
    )
    problem = envpg.Problem(
        {"z": envpg.Real(0.02, 1)},
        envpg.TabularModel(lambda design: alone.mixed(helped, design["z"])),
        envpg.AverageCost(),
        lambda design: 0.4 * design["z"],
        {"down": envpg.Constraint("down", at_most=0.125)},
    )
    solution = envpg.solve(problem, envpg.Exact(starts=1, moves=0))
    assert (solution.design["z"], solution.cost) == pytest.approx((0.7, 0.405), rel=1e-5)
    assert envpg.optimal_policy(fixed(helped, envpg.AverageCost()), {}).cost == pytest.approx(1 / 11)


def test_a_wrong_shape_without_actions_is_named_as_it_was_given():
    tables = envpg.Tables(np.zeros((3, 2), int), np.full((3, 2), 0.5), np.zeros(2))
    with pytest.raises(envpg.InputError, match=r"costs has shape \(2,\).*need \(3,\) or \(3, 2\)"):
        envpg.optimal_policy(fixed(tables, envpg.AverageCost()), {})
