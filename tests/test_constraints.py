from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from problems import Cart, fixed, pair_matrix, random_tables, repair
from scipy import sparse
from scipy.optimize import linprog

import envpg
from envpg import Constraint
from envpg.search.region import Region

METHODS = [("exact", 1e-5), ("learn", 0.05)]


def linear_program(tables, objective, bounds):
    """The least cost over flows, by HiGHS, and the bounds' multipliers."""
    states, actions = tables.costs.shape
    leaving, arriving = sparse.kron(sparse.eye(states), np.ones((1, actions))), pair_matrix(tables).T
    start, steps = np.full(states, 1 / states), objective.horizon or 1
    if objective.horizon:
        balance = sparse.kron(sparse.eye(steps), leaving) - sparse.kron(sparse.eye(steps, k=-1), arriving)
        start = np.pad(start, (0, states * (steps - 1)))
    elif objective.discount == 1:
        balance = sparse.vstack([leaving - arriving, np.ones((1, states * actions))])
        start = np.append(0 * start, 1)
    else:
        balance = leaving - objective.discount * arriving
    rows = [np.tile(tables.auxiliary_costs[name].ravel(), steps) for name in bounds]
    found = linprog(
        np.tile(tables.costs.ravel(), steps), rows, list(bounds.values()), balance, start, method="highs"
    )
    return found.fun, -found.ineqlin.marginals


@pytest.mark.parametrize(
    ("objective", "states", "bounds"),
    [
        (envpg.Discounted(0.9), 12, {"wear": 3.6}),
        (envpg.Discounted(0.9), 12, {"wear": 4.0, "noise": 4.2}),
        (envpg.Discounted(0.9), 400, {"wear": 3.6, "noise": 9.0}),
        (envpg.AverageCost(), 12, {"wear": 0.36}),
        (envpg.FiniteHorizon(5), 12, {"wear": 1.8}),
    ],
    ids=str,
)
def test_a_constrained_policy_equals_the_linear_program(objective, states, bounds, tmp_path):
    tables = random_tables(3, states)
    problem = fixed(
        tables,
        objective,
        constraints={name: Constraint(name, at_most=bound) for name, bound in bounds.items()},
    )
    cost, multipliers = linear_program(tables, objective, bounds)
    envpg.solve(problem).save(tmp_path)
    solution = envpg.load(tmp_path)
    assert solution.status == "solved"
    assert solution.cost == pytest.approx(cost, rel=1e-6)
    assert [result.multiplier for result in solution.constraints.values()] == pytest.approx(
        multipliers, rel=2e-3, abs=1e-9
    )
    assert solution.constraints["wear"].value == pytest.approx(bounds["wear"], rel=1e-6)
    assert (solution.policy.probabilities.max(axis=-1) < 0.999).any()
    assert envpg.evaluate(problem, {}, solution).cost == pytest.approx(solution.cost)


def coin(constraint):
    """One step: a safe action costs 1, and a free one risks 1."""
    tables = envpg.Tables(
        np.ones((2, 2, 1), int),
        np.ones((2, 2, 1)),
        np.array([[1.0, 0.0]] * 2),
        [1, 0],
        [False, True],
        auxiliary_costs={"risk": np.array([[0.0, 1.0]] * 2)},
    )
    return fixed(tables, envpg.UntilTerminal(), constraints={"safety": constraint})


@pytest.mark.parametrize(("method", "tolerance"), METHODS)
def test_a_randomised_policy_needs_a_key_and_keeps_its_odds(method, tolerance):
    solution = envpg.solve(coin(Constraint("risk", at_most=0.3)), method, steps=1_000_000)
    assert solution.status == "solved"
    # A learner keeps some standard errors inside the bound, and its price swings about the true one.
    assert 0.7 <= solution.cost <= 0.7 * (1 + 2 * tolerance)
    assert solution.constraints["safety"].multiplier == pytest.approx(1, rel=12 * tolerance)
    with pytest.raises(envpg.InputError, match="randomised"):
        solution.policy(0)
    for key in (np.random.default_rng(0), jax.random.key(0)):
        assert solution.policy(np.zeros(20_000, int), key=key).mean() == pytest.approx(
            1 - solution.cost, abs=0.01
        )


def test_questions_about_one_design_honour_expected_costs():
    problem = coin(Constraint("risk", at_most=0.3))
    np.testing.assert_allclose(envpg.optimal_policy(problem, {}).policy[0], [0.7, 0.3], rtol=1e-6)
    assert envpg.value_and_grad(problem, {})[0] == pytest.approx(0.7)
    with pytest.raises(envpg.SolveError, match="no policy meets the constraint 'safety'"):
        envpg.optimal_policy(coin(Constraint("risk", at_least=1.5)), {})


@pytest.mark.parametrize(("method", "tolerance"), METHODS)
def test_a_bound_on_an_expected_cost_moves_the_design(method, tolerance):
    # Down 0.1 / (0.1 + z) of the time. At a bound b the cost is b + 0.04 / b - 0.04.
    problem = replace(repair(), constraints={"uptime": Constraint("down", at_most=0.125)})
    solution = envpg.solve(problem, method, steps=1_000_000)
    assert solution.status == "solved"
    assert solution.design["z"] == pytest.approx(0.7, rel=3 * tolerance)
    assert solution.cost == pytest.approx(0.405, rel=tolerance)
    assert solution.constraints["uptime"].multiplier == pytest.approx(1.56, rel=8 * tolerance)


def shops(**constraints):
    """One step costs (a - 2)² + 2 (b - 2)²."""

    def tables(design):
        cost = (design["size"] - 2) ** 2 @ jnp.array([1.0, 2.0])
        return envpg.Tables(
            np.ones((2, 1, 1), int), np.ones((2, 1, 1)), jnp.full((2, 1), cost), [1, 0], [False, True]
        )

    return envpg.Problem(
        {"size": envpg.Real(0, 3, 2)},
        envpg.TabularModel(tables),
        envpg.UntilTerminal(),
        constraints=constraints,
    )


@pytest.mark.parametrize(("method", "tolerance"), METHODS)
def test_a_budget_and_a_bound_that_is_slack(method, tolerance):
    budget = Constraint(lambda design: design["size"].sum(), at_most=2.5)
    floor = Constraint(lambda design: design["size"], at_least=0.2)
    solution = envpg.solve(shops(floor=floor, budget=budget), method, steps=300_000)
    assert solution.status == "solved"
    np.testing.assert_allclose(solution.design["size"], [1, 1.5], rtol=tolerance)
    np.testing.assert_allclose(solution.gradient["size"], [-2, -2], rtol=2 * tolerance)
    assert solution.constraints["budget"].value <= 2.5
    assert solution.constraints["budget"].multiplier == pytest.approx(2, rel=4 * tolerance)
    np.testing.assert_allclose(solution.constraints["floor"].multiplier, 0, atol=1e-6)
    assert "budget: 2." in str(solution)


def test_a_minimum_distance_which_is_not_convex():
    apart = Constraint(lambda design: (design["size"][0] - design["size"][1]) ** 2, at_least=1.2**2)
    assert envpg.solve(shops(apart=apart)).cost == pytest.approx(0.8**2 + 2 * 0.4**2)


@pytest.mark.parametrize("method", ["exact", "learn"])
def test_what_cannot_be_met_is_named(method):
    roomy, tight = (Constraint(lambda design: design["size"].sum(), at_least=least) for least in (1, 7))
    assert envpg.solve(shops(roomy=roomy, tight=tight), method, steps=300_000).status == "infeasible: tight"
    solution = envpg.solve(
        replace(repair(), constraints={"uptime": Constraint("down", at_most=0.05)}), method, steps=300_000
    )
    assert solution.status == "infeasible: uptime"
    assert solution.constraints["uptime"].value == pytest.approx(0.1 / 1.1, rel=0.01)
    assert "NOT MET" in str(solution)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Constraint("risk"), "one of at_most and at_least"),
        (lambda: Constraint("risk", at_most=np.ones(2)), "one finite number"),
        (lambda: Constraint(3, at_most=1), "a function of the design"),
        (lambda: shops(budget=lambda design: 0), "constraints must be a dict"),
        (
            lambda: envpg.solve(shops(b=Constraint(lambda d: d["size"][0] < 1, at_most=0))),
            "return the quantity",
        ),
        (lambda: envpg.solve(coin(Constraint("rsik", at_most=1))), "did you mean 'risk'"),
        (lambda: envpg.solve(coin(Constraint("rsik", at_most=1)), "learn"), "did you mean 'risk'"),
    ],
)
def test_a_bad_constraint_names_its_fix(call, message):
    with pytest.raises(envpg.InputError, match=message):
        call()


def test_a_bound_of_zero_that_the_first_design_meets_exactly():
    solution = envpg.solve(
        shops(budget=Constraint(lambda design: 0.1 * design["size"].sum() - 0.3, at_most=0))
    )
    assert solution.constraints["budget"].multiplier == pytest.approx(40 / 3, rel=1e-3)


def test_two_bounds_make_an_equality():
    def total(design):
        return design["size"].sum()

    problem = shops(most=Constraint(total, at_most=2.5), least=Constraint(total, at_least=2.5))
    assert 3 * Region(problem).nearest(np.array([0.9, 0.2])).sum() == pytest.approx(2.5)
    solution = envpg.solve(problem)
    assert (solution.status, solution.cost) == ("solved", pytest.approx(1.5))


class Careful(Cart):
    def step(self, state, action, design, key):
        return super().step(state, action, design, key)._replace(auxiliary_costs={"effort": action @ action})


def test_a_bound_that_an_untrained_policy_cannot_meet_does_not_wind_its_price_up():
    # With u = -k x the effort is k² s and the cost (1.1 + 1.8 k²) s, for s = 1 / (1 - 0.9 (1 - k)²).
    gains = np.linspace(0, 0.5, 5_001)
    sums = 1 / (1 - 0.9 * (1 - gains) ** 2)
    best = ((1.1 + 1.8 * gains**2) * sums)[gains**2 * sums <= 0.2].min()
    limit = {"effort": Constraint("effort", at_most=0.2)}
    solution = envpg.solve(
        envpg.Problem({"gain": envpg.Real(1, 1)}, Careful(), envpg.Discounted(0.9), None, limit),
        steps=400_000,
    )
    assert (solution.status, solution.cost) == ("solved", pytest.approx(best, rel=0.06))
