"""Theorem 1 and its relatives, against finite differences on seeded random models."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from problems import central_differences, lottery, random_model

import envpg
from envpg.learn.actor_critic import actor_losses

OBJECTIVES = [envpg.Discounted(0.9), envpg.UntilTerminal()]
POINT = np.array([0.3, -0.4, 0.1])


def valid_actions(problem):
    return np.asarray(problem.dynamics.valid({"z": POINT}))


def design_policy(problem, seed):
    weights, valid = np.random.default_rng(seed).normal(size=(7, 3, 3)), valid_actions(problem)
    return lambda design: jax.nn.softmax(weights @ design["z"], where=valid)


def dense_cost(problem, z, policy):
    """The cost by plain linear algebra, sharing nothing with the solver."""
    with jax.enable_x64(True):
        tables = jax.tree.map(np.asarray, problem.dynamics.tables({"z": z}))
        chances = (
            np.asarray(policy({"z": z}))[..., None] * tables.probabilities * ~tables.terminal[:, None, None]
        )
    moves = np.einsum("sao,saot->st", chances, np.eye(7)[tables.successors])
    values = np.linalg.solve(
        np.eye(7) - problem.objective.discount * moves, (chances * tables.costs).sum((1, 2))
    )
    return tables.start @ values + np.sin(z).sum()


@pytest.mark.parametrize("objective", OBJECTIVES, ids=str)
@pytest.mark.parametrize(("seed", "temperature"), [(0, 0), (1, 0), (2, 0), (3, 0.5)])
def test_optimal_gradient_matches_finite_differences(objective, seed, temperature):
    problem = random_model(seed, objective)
    point = np.random.default_rng(seed).uniform(-0.9, 0.9, 3)

    def value_and_grad(z):
        return envpg.value_and_grad(problem, {"z": z}, temperature=temperature)

    expected = central_differences(lambda z: value_and_grad(z)[0], point)
    np.testing.assert_allclose(value_and_grad(point)[1]["z"], expected, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("objective", OBJECTIVES, ids=str)
def test_no_other_policy_beats_the_optimal_one(objective):
    problem = random_model(4, objective)
    optimum, valid = envpg.optimal_policy(problem, {"z": POINT}), valid_actions(problem)
    assert optimum.cost == pytest.approx(dense_cost(problem, POINT, lambda _: optimum.policy))
    for state, action in np.argwhere(valid):
        changed = optimum.policy.copy()
        changed[state] = np.eye(3)[action]
        assert dense_cost(problem, POINT, lambda _, changed=changed: changed) >= optimum.cost - 1e-10


@pytest.mark.parametrize("objective", OBJECTIVES, ids=str)
def test_theorem_1_for_a_policy_that_sees_the_design(objective):
    problem = random_model(5, objective)
    policy = design_policy(problem, 5)
    terms = envpg.gradient_terms(problem, {"z": POINT}, policy)
    assert terms.cost == pytest.approx(dense_cost(problem, POINT, policy))
    expected = central_differences(lambda z: dense_cost(problem, z, policy), POINT)
    np.testing.assert_allclose(terms.total["z"], expected, rtol=1e-6)
    assert all(np.linalg.norm(term["z"]) > 0.01 for term in terms[1:])


@pytest.mark.parametrize("regulariser", ["kl", "entropy"])
def test_equation_14(regulariser):
    problem = random_model(6, OBJECTIVES[0])
    policy = design_policy(problem, 6)

    def terms(z):
        return envpg.gradient_terms(problem, {"z": z}, policy, temperature=0.7, regulariser=regulariser)

    expected = central_differences(lambda z: terms(z).cost, POINT)
    np.testing.assert_allclose(terms(POINT).total["z"], expected, rtol=1e-6)


def test_corollary_1_the_score_term_vanishes_at_the_gibbs_policy():
    problem, design = random_model(6, OBJECTIVES[0]), {"z": POINT}
    best, valid = envpg.optimal_policy(problem, design, temperature=0.7).policy, valid_actions(problem)
    tilt = np.random.default_rng(0).normal(size=(7, 3, 3))

    def policy(design):
        return jax.nn.softmax(np.log(best + ~valid) + tilt @ (design["z"] - POINT), where=valid)

    terms = envpg.gradient_terms(problem, design, policy, temperature=0.7)
    np.testing.assert_allclose(terms.score["z"], 0, atol=1e-9)
    np.testing.assert_allclose(
        terms.total["z"], envpg.value_and_grad(problem, design, temperature=0.7)[1]["z"]
    )


def test_equation_16_is_the_gradient_of_the_actors_loss():
    problem, design, temperature = random_model(6, OBJECTIVES[0]), {"z": POINT}, 0.7
    valid = valid_actions(problem)
    preferences = np.random.default_rng(1).normal(size=(7, 3))

    def policy_of(preferences):
        return lambda _: jax.nn.softmax(-jnp.asarray(preferences) / temperature, where=valid)

    def cost(preferences):
        return envpg.gradient_terms(problem, design, policy_of(preferences), temperature=temperature).cost

    q = np.nan_to_num(envpg.generalised_q(problem, design, design, policy_of(preferences), temperature=0.7))
    with jax.enable_x64(True):
        tables = jax.tree.map(np.asarray, problem.dynamics.tables(design))
        chances = np.asarray(policy_of(preferences)(design))[..., None] * tables.probabilities
        moves = np.einsum("sao,saot->st", chances, np.eye(7)[tables.successors])
        occupancy = np.linalg.solve(np.eye(7) - 0.9 * moves.T, tables.start)
        slopes = jax.grad(lambda f: temperature * occupancy @ actor_losses(f, q, valid, temperature))(
            preferences
        )
    np.testing.assert_allclose(slopes, central_differences(cost, preferences), atol=1e-7)


def test_the_generalised_q_keeps_its_two_designs_apart():
    # In T6's first state, Q = step² + future², since the future is worth 2 future² at half weight.
    q = envpg.generalised_q(lottery(), {"z": 0.2}, {"z": 0.7}, lambda _: np.ones((2, 1)))
    np.testing.assert_allclose(q[:, 0], [0.2**2 + 0.7**2, 2 + 0.2**2 + 0.7**2])


def test_t6_the_papers_term_alone_has_the_wrong_sign():
    terms = envpg.gradient_terms(lottery(), {"z": 0.25}, lambda _: np.ones((2, 1)))
    assert (terms.direct["z"], terms.start["z"], terms.total["z"]) == pytest.approx((1, -2, -1))
