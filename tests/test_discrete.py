"""Integer and Choice parameters."""

import itertools
from dataclasses import replace

import gymnasium as gym
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Discrete
from quantecon.markov import DiscreteDP

import envpg

ROOM, DEMAND = 7, np.array([0.2, 0.3, 0.3, 0.2])
FEES = {"van": 1.0, "lorry": 2.2}
LOADS = {"van": 2, "lorry": 7}
STOCK, ORDER, WANTED = np.ogrid[: ROOM + 1, : ROOM + 1, : len(DEMAND)]


def shop_tables(design):
    held = np.minimum(STOCK + ORDER, ROOM)
    costs = FEES[design["vehicle"]] * (ORDER > 0) + 0.05 * held + 3 * np.maximum(WANTED - held, 0)
    valid = ((design["shelves"] >= STOCK + ORDER) & (LOADS[design["vehicle"]] >= ORDER) | (ORDER == 0))[
        ..., 0
    ]
    return envpg.Tables(
        np.maximum(held - WANTED, 0),
        np.broadcast_to(DEMAND, costs.shape),
        costs,
        np.eye(ROOM + 1)[0],
        valid=valid,
    )


def shop(**options):
    design = {"shelves": envpg.Integer(0, ROOM), "vehicle": envpg.Choice(["van", "lorry"])}
    return envpg.Problem(
        design,
        envpg.TabularModel(shop_tables),
        envpg.Discounted(0.9),
        lambda d: 0.5 * d["shelves"],
        **options,
    )


def enumerated(most_shelves=ROOM):
    def cost(shelves, vehicle):
        tables = shop_tables({"shelves": shelves, "vehicle": vehicle})
        moves = (DEMAND[:, None] * np.eye(ROOM + 1)[tables.successors]).sum(axis=2)
        return (
            0.5 * shelves
            - DiscreteDP(np.where(tables.valid, -tables.costs @ DEMAND, -np.inf), moves, 0.9).solve().v[0]
        )

    return {design: cost(*design) for design in itertools.product(range(most_shelves + 1), FEES)}


@pytest.mark.parametrize("most", [ROOM, 2])
def test_exact_equals_enumeration(most, tmp_path):
    costs = enumerated(most)
    envpg.solve(shop(constraints={"room": envpg.Constraint(lambda d: d["shelves"], at_most=most)})).save(
        tmp_path
    )
    solution = envpg.load(tmp_path)
    assert tuple(solution.design.values()) == min(costs, key=costs.get)
    assert type(solution.design["shelves"]) is int
    assert solution.cost == pytest.approx(min(costs.values()))
    assert solution.gradient == {}


def test_learn_finds_the_enumerated_best():
    solution, costs = envpg.solve(shop(), "learn", steps=2_000_000), enumerated()
    assert costs[tuple(solution.design.values())] <= solution.cost + 1e-9
    assert solution.cost == pytest.approx(min(costs.values()), rel=0.02)
    assert solution.simulator_steps <= 2_000_000


def one_step(design, cost, **options):
    def tables(design):
        return envpg.Tables(
            np.ones((2, 1, 1), int), np.ones((2, 1, 1)), jnp.full((2, 1), cost(design)), [1, 0], [False, True]
        )

    return envpg.Problem(design, envpg.TabularModel(tables), envpg.UntilTerminal(), **options)


def test_servers_under_a_budget_equal_enumeration():
    loads, prices = np.array([9.0, 1.0, 4.0, 25.0]), np.array([2, 1, 1, 3])
    budget = envpg.Constraint(lambda design: prices @ design["servers"], at_most=30)
    problem = one_step(
        {"servers": envpg.Integer(1, 9, 4)},
        lambda d: (loads / d["servers"]).sum(),
        constraints={"budget": budget},
    )
    every = np.array(list(itertools.product(range(1, 10), repeat=4)))
    assert envpg.solve(problem).cost == pytest.approx((loads / every[every @ prices <= 30]).sum(axis=1).min())


def test_a_wide_integer_beside_a_real_and_numeric_options():
    design = {"n": envpg.Integer(0, 5_000), "x": envpg.Real(0, 10), "k": envpg.Choice([3, 0.1, 7])}
    solution = envpg.solve(
        one_step(design, lambda d: abs(d["n"] - 1234) + (d["x"] - 10 * d["k"]) ** 2 + d["k"])
    )
    assert solution.design == {"n": 1234, "x": pytest.approx(1, abs=1e-5), "k": 0.1}
    assert solution.on_bounds == {}


class Gears(gym.Env):
    """It refuses an illegal design, or one that changes its discrete part in mid-episode."""

    observation_space, action_space = Discrete(3), Discrete(2)
    design = None

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.held = 0, (self.design["teeth"], self.design["metal"])
        return 0, {}

    def step(self, action):
        teeth, metal, oil = self.design.values()
        assert (teeth, metal) == self.held
        assert type(teeth) is int
        self.time += 1
        cost = abs(teeth - 2) + {"brass": 1, "steel": 0}[metal] + (oil - 1) ** 2 + action
        return self.time, -cost, self.time == 2, False, {"spill": oil}


def test_an_environment_gets_legal_values_and_reports_auxiliary_costs():
    design = {
        "teeth": envpg.Integer(1, 5),
        "metal": envpg.Choice(["brass", "steel"]),
        "oil": envpg.Real(0, 1),
    }
    simulator = envpg.GymSimulator(Gears, lambda env, design: setattr(env, "design", design))
    problem = envpg.Problem(
        design, simulator, envpg.FiniteHorizon(2), constraints={"spill": envpg.Constraint("spill", at_most=1)}
    )
    solution = envpg.solve(problem, steps=400_000)
    assert solution.status == "solved"
    assert solution.design == {"teeth": 2, "metal": "steel", "oil": pytest.approx(0.48, abs=0.04)}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: envpg.Integer(0, 2.5), "whole numbers"),
        (lambda: envpg.Integer(0, 3, start=1.5), "start=1.5"),
        (lambda: envpg.Choice("ab"), "a list of text"),
        (lambda: envpg.Choice([1, "a"]), "a list of text"),
        (lambda: envpg.Choice([1, 1.0]), "must not repeat"),
        (lambda: envpg.evaluate(shop(), {"shelves": 1.5, "vehicle": "van"}, [0] * 8), "outside Integer"),
        (lambda: envpg.evaluate(shop(), {"shelves": 1, "vehicle": "bus"}, [0] * 8), "is not one of"),
        (lambda: envpg.solve(shop(), "oracle"), "no discrete"),
        (
            lambda: envpg.solve(
                replace(shop(), build_cost=lambda d: {"van": 1, "lorry": jnp.ones(2)}[d["vehicle"]])
            ),
            "one shape and type",
        ),
    ],
)
def test_a_bad_discrete_design_names_its_fix(call, message):
    with pytest.raises(envpg.InputError, match=message):
        call()


def test_a_large_integer_does_not_overflow():
    problem = one_step({"n": envpg.Integer(0, 200_000)}, lambda design: 1.0 * (design["n"] - 1000) ** 2)
    assert envpg.value_and_grad(problem, {"n": 101_000})[0] == 1e10
    with pytest.raises(envpg.InputError, match="32 bits"):
        envpg.solve(problem, "learn")


def test_a_search_climbs_to_the_few_feasible_designs():
    enough = envpg.Constraint(lambda design: design["n"].sum(), at_least=110)
    problem = one_step(
        {"n": envpg.Integer(0, 10, 12)}, lambda d: 1.0 * d["n"].sum(), constraints={"enough": enough}
    )
    assert envpg.solve(problem, envpg.Exact(starts=1, moves=8)).cost == 110


def test_nan_at_one_discrete_design_is_named():
    with pytest.raises(
        envpg.InputError, match=r"At n=[345], state 0, action 0 has a cost that is not finite"
    ):
        envpg.solve(one_step({"n": envpg.Integer(0, 5)}, lambda design: jnp.sqrt(2.0 - design["n"])))
