import jax.numpy as jnp
import numpy as np
import pytest
from problems import leaving, line, lottery, one_choice, priced_leaving, relays_at, triangle, two_steps

import envpg


@pytest.mark.parametrize(
    ("problem", "cost", "slope"),
    [
        (leaving(4, envpg.UntilTerminal()), 5, -12),
        (leaving(0.8, envpg.Discounted(0.5)), 1.68, -0.704),
        (lottery(), 1.625, -1),
        (two_steps(), 0.75**2 + 1.25**2 / 2, -0.25),
        (priced_leaving(), 8, 0),
    ],
    ids=["T3", "T3 discounted", "T6", "T7", "build cost"],
)
def test_value_and_gradient_at_a_quarter(problem, cost, slope):
    value, gradient = envpg.value_and_grad(problem, {"z": 0.25})
    assert (value, gradient["z"]) == pytest.approx((cost, slope), abs=1e-12)


@pytest.mark.parametrize(
    ("site", "relays", "cost", "slopes"),
    [(line(6, 2), [[1, 0], [4, 0]], 14, [[-4, 0], [2, 0]]), (triangle(), [[0, 0]], 82, [[-16, -12]])],
    ids=["T1", "T2"],
)
def test_relay_value_and_gradient(site, relays, cost, slopes):
    value, gradient = envpg.value_and_grad(*relays_at(site, relays))
    assert value == pytest.approx(cost)
    np.testing.assert_allclose(gradient["relays"], slopes, atol=1e-12)


@pytest.mark.parametrize(("regulariser", "cost"), [("entropy", 2.613092932773), ("kl", 4.610762320178)])
def test_t1b_soft_values(regulariser, cost):
    problem, design = relays_at(line(3, 2), [[1, 0], [2, 0]])
    value, _ = envpg.value_and_grad(problem, design, temperature=1, regulariser=regulariser)
    assert value == pytest.approx(cost, abs=1e-11)


def test_t1c_slips():
    problem, design = relays_at(line(3, 2, reliability=0.9), [[1, 0], [2, 0]])
    assert envpg.value_and_grad(problem, design)[0] == pytest.approx(18 / 5)


def test_t1d_coincident_relays_do_not_circle_for_free():
    problem, design = relays_at(line(2, 2), [[1, 0], [1, 0]])
    optimum = envpg.optimal_policy(problem, design)
    assert optimum.cost == pytest.approx(2)
    assert envpg.evaluate(problem, design, optimum.policy.argmax(axis=1)).cost == pytest.approx(2)


@pytest.mark.parametrize("offset", [0, 10])
def test_t8_gibbs_policy(offset):
    optimum = envpg.optimal_policy(one_choice(offset), {"z": 0.5}, temperature=1)
    np.testing.assert_allclose(optimum.policy[0], [0.73106, 0.26894], atol=1e-5)


def test_occupancy_counts_discounted_visits():
    np.testing.assert_allclose(envpg.optimal_policy(lottery(), {"z": 0.25}).occupancy, [0.5, 1.5])


def test_entropy_form_is_refused_where_circling_pays():
    problem, design = relays_at(line(2, 3), [[1, 0], [1.1, 0], [0.9, 0]])
    with pytest.raises(envpg.SolveError, match="entropy form is unbounded below"):
        envpg.value_and_grad(problem, design, temperature=1, regulariser="entropy")
    assert envpg.value_and_grad(problem, design, temperature=1)[0] > 1.8


def test_a_policy_that_circles_costs_infinity_only_if_it_gets_there():
    problem, design = relays_at(line(4, 3), [[2, 0], [1, 0], [3, 0]])
    # Relay 0 sends to the base (3), and relays 1 and 2 to each other. The last state is the user.
    assert envpg.evaluate(problem, design, [3, 2, 1, 0, 0]).cost == pytest.approx(8)
    assert envpg.evaluate(problem, design, [3, 2, 1, 0, 1]).cost == np.inf


def test_float32_tables_are_renormalised():
    thirds = np.full((3, 1, 3), 1 / 3, np.float32)

    def tables(design):
        successors = np.tile(np.arange(3), (3, 1, 1))
        return envpg.Tables(successors, thirds, jnp.ones((3, 1)) * design["z"], thirds[0, 0])

    problem = envpg.Problem({"z": envpg.Real(0, 1)}, envpg.TabularModel(tables), envpg.Discounted(0.999999))
    assert envpg.value_and_grad(problem, {"z": 1})[0] == pytest.approx(1e6, rel=1e-8)
    assert jnp.ones(1).dtype == jnp.float32


def test_a_long_corridor_is_solved_without_a_dense_matrix():
    length = 1_000

    def tables(design):
        here = np.arange(length + 1)
        successors = np.stack([here, np.minimum(here + 1, length)], axis=-1)[:, None]
        probabilities = jnp.broadcast_to(jnp.array([1 - design["z"], design["z"]]), successors.shape)
        return envpg.Tables(successors, probabilities, np.ones((length + 1, 1)), here == 0, here == length)

    problem = envpg.Problem({"z": envpg.Real(0.1, 1)}, envpg.TabularModel(tables), envpg.UntilTerminal())
    cost, gradient = envpg.value_and_grad(problem, {"z": 0.5})
    assert (cost, gradient["z"]) == pytest.approx((2 * length, -4 * length), rel=1e-8)


def test_hundreds_of_parameters_on_uneven_scales_come_to_rest():
    prices, targets = np.geomspace(1, 1e3, 500), np.linspace(-0.5, 1.5, 500)
    tables = envpg.Tables(np.zeros((1, 1, 1), int), np.ones((1, 1, 1)), np.zeros((1, 1)))
    model = envpg.TabularModel(lambda design: tables)
    problem = envpg.Problem(
        {"x": envpg.Real(0, 1, 500)}, model, envpg.Discounted(0.5), lambda d: prices @ (d["x"] - targets) ** 2
    )
    solution = envpg.solve(problem, envpg.Exact(starts=1, moves=0))
    np.testing.assert_allclose(solution.design["x"], targets.clip(0, 1), atol=1e-3)


def test_a_policy_is_called_in_the_users_own_precision():
    def policy(state):
        return int(jnp.zeros(()).dtype == np.float64)

    assert envpg.evaluate(one_choice(10), {"z": 0.5}, policy).cost == pytest.approx(10)
