"""A user's controller on a model, against enumeration, closed forms and finite differences."""

import random
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from problems import central_differences, fixed, random_model, triangle
from scipy import sparse

import envpg
from envpg.core.controller import Controller
from envpg.exact.controlled import controller_table
from envpg.exact.given import assess
from envpg.exact.known import KnownProblem
from envpg.relay import relay_problem

LOCAL = envpg.Exact(starts=1, moves=0)
OBJECTIVES = [envpg.Discounted(0.9), envpg.UntilTerminal(), envpg.AverageCost(), envpg.FiniteHorizon(5)]
WEAR = np.arange(6)
# Wear costs that much a step, and action 1 replaces the machine for 8. At a limit k: k / 2 + 8 / (k + 1).
MACHINE = envpg.Tables(
    np.stack([np.minimum(WEAR + 1, 5), 0 * WEAR], axis=1)[..., None],
    np.ones((6, 2, 1)),
    WEAR[:, None] + np.array([0.0, 8.0]),
    start=WEAR == 0,
    auxiliary_costs={"replaced": np.tile([0.0, 1.0], (6, 1))},
)
LIMIT = Controller(lambda wear, design: wear >= design["limit"], {"limit": envpg.Integer(0, 5)})


def machine(objective=None, tables=MACHINE, **options):
    return fixed(tables, objective or envpg.AverageCost(), **options)


def cost_of(problem, controller, **design):
    controlled = problem.with_controller(controller)
    return float(assess(controlled, controlled.checked(design), None).cost)


def softmax_rule(state, design, mask):
    return jax.nn.softmax(design["gain"] * jnp.sin(1.0 + state + jnp.arange(len(mask))), where=mask)


SOFTMAX = Controller(softmax_rule, {"gain": envpg.Real(-2, 2)})


def test_the_best_limit_and_its_table():
    solution = envpg.solve(machine(), controller=LIMIT)
    assert (solution.design, solution.cost) == ({"limit": 3}, pytest.approx(3.5))
    assert solution.policy.table.actions.tolist() == [0, 0, 0, 1, 1, 1]


@pytest.mark.parametrize("objective", OBJECTIVES, ids=str)
def test_a_search_equals_enumeration(objective, tmp_path):
    def rule(state, design, mask):
        return jnp.argmax(jnp.where(mask, (jnp.arange(3) + design["turn"] * state) % 3, -1))

    plant = replace(random_model(2, objective), design={"z": envpg.Real(0.3, 0.3, shape=3)})
    problem = plant.with_controller(Controller(rule, {"turn": envpg.Integer(0, 2)}))
    design = {"z": np.full(3, 0.3)}
    valid = plant.dynamics.tables(design).valid
    tables = [[int(rule(state, {"turn": turn}, valid[state])) for state in range(7)] for turn in range(3)]
    costs = [envpg.evaluate(plant, design, table).cost for table in tables]
    solution = envpg.solve(problem, out=tmp_path / "run")
    assert envpg.resume(tmp_path / "run", problem).policy(3, time=1) == solution.policy(3, time=1)
    assert (solution.design["turn"], solution.cost) == (np.argmin(costs), pytest.approx(min(costs)))
    assert envpg.evaluate(plant, design, solution.policy).cost == pytest.approx(min(costs))


@pytest.mark.parametrize("objective", OBJECTIVES, ids=str)
@pytest.mark.parametrize("states", [7, 150])
def test_the_gradient_of_probabilities_matches_finite_differences(objective, states):
    plant, point = random_model(1, objective, states), np.array([0.3, -0.4, 0.1, 0.7])
    problem = plant.with_controller(SOFTMAX)

    def plant_cost(numbers):
        return assess(plant, numbers[:3], controller_table(problem, numbers)).cost

    found = assess(problem, point, envpg.TablePolicy(np.full(states, 99)))
    assert found.cost == pytest.approx(plant_cost(point), rel=1e-9)
    np.testing.assert_allclose(found.gradient, central_differences(plant_cost, point, 1e-4), atol=1e-5)


@pytest.mark.parametrize(("bound", "best", "cost"), [(1.0, 0.4, 0.8), (0.3, 0.3, 0.8125)])
def test_a_probability_meets_its_closed_form(bound, best, cost):
    def rule(state, design):
        return jnp.array([1 - design["p"], design["p"]])

    # The state is the last action. Action 0 costs 1, and 1 twice in a row costs 1.25: J = 1 - p + 1.25 p².
    tables = envpg.Tables(
        np.array([[[0], [1]]] * 2),
        np.ones((2, 2, 1)),
        np.array([[1, 0], [1, 1.25]]),
        auxiliary_costs={"used": np.array([[0.0, 1.0]] * 2)},
    )
    problem = machine(tables=tables, constraints={"use": envpg.Constraint("used", at_most=bound)})
    solution = envpg.solve(problem.with_controller(Controller(rule, {"p": envpg.Real(0, 1)})), LOCAL)
    assert (solution.design["p"], solution.cost) == pytest.approx((best, cost), rel=1e-4)
    np.testing.assert_allclose(solution.policy.table.probabilities, [[1 - best, best]] * 2, rtol=1e-4)


def test_a_bound_on_an_expected_cost_moves_the_limit():
    problem = machine(constraints={"spares": envpg.Constraint("replaced", at_most=0.21)})
    solution = envpg.solve(problem.with_controller(LIMIT))
    assert (solution.design, solution.cost) == ({"limit": 4}, pytest.approx(3.6))
    assert solution.constraints["spares"].value == pytest.approx(0.2)
    cost, _ = envpg.value_and_grad(problem.with_controller(LIMIT), {"limit": 5})
    assert cost == pytest.approx(2.5 + 8 / 6)


def test_text_reaches_the_plant_and_the_rule_and_the_plant_sees_only_its_own():
    def tables(design):
        assert list(design) == ["make"]
        return MACHINE.replace(costs=MACHINE.costs + {"dear": 1.0, "cheap": 0.0}[design["make"]])

    def rule(wear, design):
        return 1 if wear >= {"early": 1, "late": 3}[design["when"]] else 0

    plant = envpg.Problem(
        {"make": envpg.Choice(["dear", "cheap"])}, envpg.TabularModel(tables), OBJECTIVES[2]
    )
    solution = envpg.solve(plant.with_controller(Controller(rule, {"when": envpg.Choice(["early", "late"])})))
    assert (solution.design, solution.cost) == ({"make": "cheap", "when": "late"}, pytest.approx(3.5))


def test_a_subclass_with_entry_states():
    plant = relay_problem(replace(triangle(), relays=2))
    problem = plant.with_controller(SOFTMAX)
    point = np.append(plant.example, 0.7)

    def plant_cost(numbers):
        return assess(plant, numbers[:-1], controller_table(problem, numbers)).cost

    found = assess(problem, point, None)
    assert found.cost == pytest.approx(plant_cost(point), rel=1e-9)
    np.testing.assert_allclose(found.gradient, central_differences(plant_cost, point, 1e-5), rtol=1e-5)
    solution = envpg.solve(problem, LOCAL)
    assert solution.cost == pytest.approx(plant_cost(problem.checked(solution.design)))
    assert solution.cost < found.cost


@pytest.mark.parametrize(
    "rule", [lambda state, _: state % 2, lambda state, _: jnp.array([0.25, 0.75])], ids=["index", "mixed"]
)
def test_sparse_tables_with_long_rows_stay_sparse(rule):
    rng = np.random.default_rng(0)
    matrices = [np.roll(np.eye(200), shift, axis=1) for shift in (1, 3)]
    matrices[0][4], matrices[1][7] = rng.dirichlet(np.ones(200), 2)
    tables = envpg.Tables.from_mdptoolbox(list(map(sparse.csr_array, matrices)), rng.random((200, 2)))
    plant = machine(envpg.Discounted(0.9), tables)
    problem = plant.with_controller(Controller(rule))
    with jax.enable_x64(True):
        _, transitions = jax.eval_shape(lambda model: model.table({}), KnownProblem.of(problem).model)
    assert transitions.successors.size < 2_000
    assert transitions.spill is not None
    expected = envpg.evaluate(plant, {}, controller_table(problem, problem.example)).cost
    assert cost_of(plant, Controller(rule)) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize(
    "rule",
    [
        lambda wear, design: 1 if wear > 2 else 0,
        lambda wear, design: [0, 0, 0, 1, 1, 1][wear],
        lambda wear, design: np.array([0, 0, 0, 1, 1, 1])[wear],
        lambda wear, design: wear in {3, 4, 5},
        lambda wear, design: [1, 0] if wear < 3 else [0, 1],
    ],
)
def test_a_rule_in_plain_python(rule):
    assert cost_of(machine(), Controller(rule)) == pytest.approx(3.5)


def test_a_changed_closure_is_noticed():
    settings = {}
    controller = Controller(lambda wear, design: wear >= settings["limit"])
    for settings["limit"] in (1, 3):
        assert cost_of(machine(), controller) == pytest.approx({1: 4.5, 3: 3.5}[settings["limit"]])


def test_a_rule_must_terminate_only_from_states_that_it_reaches():
    # Action 0 stays, and action 1 ends. State 1 is never reached.
    tables = envpg.Tables(
        np.array([[[0], [2]], [[1], [2]], [[2], [2]]]),
        np.ones((3, 2, 1)),
        np.ones((3, 2)),
        start=np.array([1.0, 0, 0]),
        terminal=np.arange(3) == 2,
    )
    plant = machine(envpg.UntilTerminal(), tables)
    controller = Controller(lambda state, design: state == design["exit"], {"exit": envpg.Integer(0, 2)})
    solution = envpg.solve(plant.with_controller(controller))
    assert (solution.design, solution.cost) == ({"exit": 0}, pytest.approx(1))
    assert cost_of(plant, controller, exit=1) == np.inf
    with pytest.raises(envpg.SolveError, match="the controller never leads from state 0"):
        envpg.solve(plant.with_controller(Controller(lambda state, design: 0)))


@pytest.mark.parametrize(
    "rule",
    [
        lambda wear, design: wear >= design["limit"],
        lambda wear, design: jax.nn.one_hot(1 * (wear >= jnp.round(design["limit"])), 2),
    ],
    ids=["index", "probabilities"],
)
def test_a_real_threshold_is_refused_by_a_search_but_can_be_evaluated(rule):
    controller = Controller(rule, {"limit": envpg.Real(0, 5)})
    with pytest.raises(envpg.InputError, match=r"'limit' only in steps.*Integer.*probabilities"):
        envpg.solve(machine().with_controller(controller))
    assert cost_of(machine(), controller, limit=2.7) == pytest.approx(3.5)
    held = Controller(rule, {"limit": envpg.Real(3, 3)})
    assert envpg.solve(machine().with_controller(held)).cost == pytest.approx(3.5)


@pytest.mark.parametrize(
    ("controller", "message"),
    [
        (Controller(lambda wear, design: wear), r"action 2 in state 2, where the valid actions are \[0, 1\]"),
        (Controller(lambda wear, design: wear - 1), "action -1 in state 0"),
        (Controller(lambda wear, design: 0), r"action 0 in state 5, where the valid actions are \[1\]"),
        (Controller(lambda wear, design: [0.5, 0.5]), "action 0 the probability 0.5 in state 5"),
        (Controller(lambda wear, design: [-0.5, 1.5]), "action 0 the probability -0.5 in state 0"),
        (Controller(lambda wear, design: [0, 0.5]), "in state 0 sum to 0.5"),
        (Controller(lambda wear, design: 1.0), "as an integer"),
        (Controller(lambda wear, design: [0, 0, 1]), "all 2 actions"),
        (Controller(lambda wear, design: 1 if wear > 2 else None), "in every state"),
        (Controller(lambda wear, design: 1 if wear > design["limit"] else 0, LIMIT.parameters), "jnp.where"),
        (Controller(lambda wear, design: int(random.random() < 0.5)), "random numbers"),
        (Controller(lambda wear, design, time: 1), 'method="learn"'),
        (Controller(lambda wear, design, memory: (1, memory), memory=0), 'method="learn"'),
    ],
)
def test_a_bad_rule_names_its_fault(controller, message):
    problem = machine(tables=MACHINE.replace(valid=np.stack([WEAR < 5, WEAR >= 0], axis=1)))
    with pytest.raises(envpg.InputError, match=message):
        envpg.solve(problem.with_controller(controller), LOCAL)


def test_a_terminal_state_ignores_the_rule_and_the_plant_keeps_its_messages():
    ending = machine(envpg.UntilTerminal(), MACHINE.replace(terminal=WEAR == 5))
    assert cost_of(ending, Controller(lambda wear, design: 9 * (wear == 5))) == pytest.approx(10)
    with pytest.raises(envpg.InputError, match="state 0, action 1 has probabilities that do not sum"):
        cost_of(
            machine(tables=MACHINE.replace(probabilities=np.tile([[1], [0.5]], (6, 1, 1)))), LIMIT, limit=3
        )
