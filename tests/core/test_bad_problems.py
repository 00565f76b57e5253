import gc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Discrete
from problems import leaving, lottery, tabular

import envpg
from envpg.envs.problem import SampledProblem

GOOD = envpg.Tables(
    successors=np.array([[[0, 1]], [[1, 1]]]),
    probabilities=np.array([[[0.5, 0.5]], [[1.0, 0.0]]]),
    costs=np.array([[1.0], [0.0]]),
    start=np.array([1.0, 0.0]),
    terminal=np.array([False, True]),
)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"probabilities": np.full((2, 1, 2), 0.4)}, "state 0, action 0 has probabilities that do not sum"),
        ({"probabilities": np.array([[[1.5, -0.5]], [[1, 0]]])}, "state 0, action 0 has a negative"),
        ({"successors": np.array([[[0, 2]], [[1, 1]]])}, "state 0, action 0 has a successor outside 0 to 1"),
        ({"successors": np.zeros((2, 1, 2))}, "successors must be integers"),
        ({"costs": np.array([[np.nan], [0]])}, "state 0, action 0 has a cost that is not finite"),
        ({"costs": np.ones(2)}, r"costs has shape \(2,\)"),
        ({"valid": np.array([[False], [True]])}, "state 0 has no valid action"),
        ({"start": np.ones(2)}, "start must hold probabilities"),
        ({"terminal": None}, "no policy leads from state 0 to a terminal state"),
    ],
)
def test_a_bad_table_is_named(change, message):
    problem = tabular(lambda _: GOOD._replace(**change), envpg.UntilTerminal())
    with pytest.raises((envpg.InputError, envpg.SolveError), match=message):
        envpg.value_and_grad(problem, {"z": 0.5})


def test_ignored_rows_may_hold_anything():
    tables = GOOD._replace(probabilities=np.array([[[0.5, 0.5]], [[0, 0]]]), costs=np.array([[1], [np.inf]]))
    assert envpg.value_and_grad(tabular(lambda _: tables, envpg.UntilTerminal()), {"z": 0.5}) == (2, {"z": 0})


def test_a_cycle_that_pays_is_not_reported_as_solved():
    def tables(design):
        successors, costs = np.array([[[0], [1]], [[1], [1]]]), jnp.array([[-design["z"], 1.0], [0.0, 0.0]])
        return envpg.Tables(successors, np.ones((2, 2, 1)), costs, GOOD.start, GOOD.terminal)

    with pytest.raises(envpg.SolveError, match="cycle whose total cost is negative"):
        envpg.solve(tabular(tables, envpg.UntilTerminal(), low=0.1))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: envpg.Real(1, 0), "low <= high"),
        (lambda: envpg.Real(0, np.inf), "finite"),
        (lambda: envpg.Real(0, 1, start=2), "start=2 must lie between"),
        (lambda: envpg.Real([0, 0], 1, shape=3), "fit one shape"),
        (lambda: envpg.Points(0, 0, 1), "at least 1"),
        (lambda: envpg.Discounted(1), "use UntilTerminal"),
        (lambda: envpg.Problem({"z": (0, 1)}, lottery().dynamics, envpg.UntilTerminal()), "envpg.Real"),
        (lambda: envpg.Problem(lottery().design, lambda d: GOOD, envpg.UntilTerminal()), "TabularModel"),
        (lambda: envpg.Problem(lottery().design, lottery().dynamics, 0.9), "envpg.Discounted"),
        (lambda: envpg.value_and_grad(lottery(), {"Z": 0.5}), "did you mean 'z'"),
        (lambda: envpg.value_and_grad(lottery(), {"z": 2}), "outside"),
        (lambda: envpg.evaluate(lottery(), {"z": 0.5}, [0, 1]), r"In state 1 .* valid actions \[0\]"),
        (lambda: envpg.solve(lottery(), "best"), "method must be one of"),
        (lambda: envpg.solve(lottery(), "learn", steps=10), "at least 20,000"),
        (
            lambda: envpg.solve(tabular(lambda d: GOOD, envpg.UntilTerminal(), 1e6, 1e6 + 1), "learn"),
            "an offset",
        ),
        (lambda: envpg.solve(lottery(), seed=-1), "seed"),
        (lambda: envpg.solve(tabular(lambda d: np.exp(d["z"]), envpg.UntilTerminal())), "jax.numpy"),
    ],
)
def test_a_bad_call_names_its_fix(call, message):
    with pytest.raises(envpg.InputError, match=message):
        call()


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda state: (state, 1.0, True), "must return envpg.Step"),
        (lambda state: envpg.Step(jnp.zeros(2), 1.0), "state of shape"),
        (lambda state: envpg.Step(state + 0.5, 1.0), "give them one type"),
        (lambda state: envpg.Step(state, jnp.ones(2)), "cost must be one number"),
    ],
)
def test_a_bad_simulator_is_named(step, message):
    class Faulty(envpg.Simulator):
        action_space = Discrete(2)

        def reset(self, design, key):
            return 0

        def step(self, state, action, design, key):
            return step(state)

    with pytest.raises(envpg.InputError, match=message):
        envpg.solve(envpg.Problem(lottery().design, Faulty(), envpg.UntilTerminal()))


def test_a_changed_global_is_noticed():
    settings = {"price": 1.0, "costs": np.array([[1.0], [0.0]])}
    problem = tabular(
        lambda _: GOOD._replace(costs=settings["price"] * jnp.asarray(settings["costs"])),
        envpg.UntilTerminal(),
    )
    assert envpg.value_and_grad(problem, {"z": 0.5})[0] == 2
    settings["price"] = 1 + 1e-12
    assert envpg.value_and_grad(problem, {"z": 0.5})[0] > 2
    settings["costs"][0] = 5
    assert envpg.value_and_grad(problem, {"z": 0.5})[0] == pytest.approx(10)


def test_a_table_policy_refuses_an_unknown_state():
    policy = envpg.solve(leaving(4, envpg.UntilTerminal())).policy
    assert policy(0) == 0
    with pytest.raises(envpg.InputError, match="from 0 to 1"):
        policy(-1)


def test_a_changed_array_inside_an_inner_jit_is_noticed():
    prices = {"now": jnp.array([1.0, 2.0])}

    def build_cost(design):
        return jax.jit(lambda z: (z * prices["now"]).sum())(design["z"])

    problem = tabular(lambda _: GOOD, envpg.UntilTerminal(), build_cost=build_cost)
    assert envpg.value_and_grad(problem, {"z": 1})[0] == 5
    prices["now"] = jnp.array([5.0, 6.0])
    assert envpg.value_and_grad(problem, {"z": 1})[0] == 13


class Corridor(envpg.Simulator):
    action_space = Discrete(2)

    def __init__(self, cells=4, open_cells=4, noise=lambda: 0.0):
        self.observation_space, self.open_cells, self.noise = Discrete(cells), open_cells, noise

    def reset(self, design, key):
        return 0

    def step(self, state, action, design, key):
        return envpg.Step(state + 1, design["z"] + action + self.noise(), state == 3)

    def valid_actions(self, observation, design):
        return jnp.array([observation < self.open_cells, observation == 0])


@pytest.mark.parametrize(
    ("simulator", "message"),
    [
        (Corridor(noise=np.random.default_rng().random), "step differs from one call to the next"),
        (Corridor(cells=2), "outside its observation_space"),
        (Corridor(open_cells=2), "no valid action"),
        (type("Old", (Corridor,), {"reset": lambda self, key: 0})(), r"reset takes \(self, design, key\)"),
    ],
)
def test_a_simulator_that_would_mislead_is_stopped(simulator, message):
    with pytest.raises((envpg.InputError, envpg.SolveError), match=message):
        envpg.solve(envpg.Problem(lottery().design, simulator, envpg.UntilTerminal()), steps=20_000)


@pytest.mark.parametrize("policy", [[1, 1, 1, 1], lambda observation: 7])
def test_an_action_that_is_not_allowed_is_not_priced(policy):
    problem = envpg.Problem(lottery().design, Corridor(), envpg.UntilTerminal())
    assert envpg.evaluate(problem, {"z": 0.5}, [1, 0, 0, 0]).cost == 3
    with pytest.raises(envpg.InputError, match="masked, not a number, a fraction of a choice, or outside"):
        envpg.evaluate(problem, {"z": 0.5}, policy)


def test_an_array_is_read_afresh_in_each_precision():
    costs = np.array([[1 / 3], [0.0]])
    problem = tabular(lambda design: GOOD._replace(costs=costs * design["z"]), envpg.UntilTerminal())
    gc.disable()
    try:
        kept = [SampledProblem.of(problem.sampled()), envpg.optimal_policy(problem, {"z": 1})]
        assert kept[1].cost == pytest.approx(2 / 3, rel=1e-14)
        assert (costs * jnp.ones(())).dtype == jnp.float32
    finally:
        gc.enable()
