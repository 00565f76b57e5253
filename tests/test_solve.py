"""One contract for every method, on problems with known answers."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Discrete
from problems import Depots, leaving, lottery, priced_leaving, repair, two_steps

import envpg

KNOWN = {
    "T3": (leaving(4, envpg.UntilTerminal()), 1 / 2, 4),
    "T3 discounted": (leaving(0.8, envpg.Discounted(0.5)), 1 / 2, 8 / 5),
    "T6": (lottery(), 1 / 2, 3 / 2),
    "T7": (two_steps(), 1 / 3, 4 / 3),
    "build cost": (priced_leaving(), 1 / 4, 8),
}


@pytest.mark.parametrize("name", KNOWN)
@pytest.mark.parametrize(("method", "tolerance"), [("exact", 1e-6), ("learn", 0.03)])
def test_known_optima(name, method, tolerance):
    problem, z, cost = KNOWN[name]
    # The middle of the range would begin some of these at their answer.
    kind = problem.design["z"]
    problem = replace(problem, design={"z": envpg.Real(kind.low, kind.high, start=0.9)})
    solution = envpg.solve(problem, method, steps=1_000_000, seed=1)
    assert solution.status == "solved"
    assert solution.design["z"] == pytest.approx(z, abs=tolerance)
    assert solution.cost == pytest.approx(cost, rel=4 * tolerance**2)
    assert solution.cost == pytest.approx(envpg.evaluate(problem, solution.design, solution).cost, rel=1e-14)
    assert solution.simulator_steps <= (0 if method == "exact" else 1_000_000)
    assert solution.history.design["z"][-1] == solution.design["z"]


def test_points_and_action_features_on_a_problem_without_relays():
    # From this start, descent alone leaves one depot between two towns.
    depots = envpg.Points(3, 0, 10, start=[[1.8], [8.9], [9.1]])
    problem = envpg.Problem({"depots": depots}, Depots(), envpg.UntilTerminal())
    solution = envpg.solve(problem, steps=4_000_000, seed=0)
    places = solution.design["depots"][:, 0]
    np.testing.assert_allclose(np.sort(places), Depots.towns, atol=0.03)
    assert [solution.policy(town) for town in Depots.towns] == list(np.argsort(places))
    assert solution.cost == pytest.approx(Depots.variance, rel=0.05)
    assert solution.cost_interval[0] < solution.cost < solution.cost_interval[1]


def test_exact_search_relocates_points_on_a_problem_without_relays():
    towns = np.array([1.0, 2.5, 9.0, 9.5])

    def tables(design):
        costs = (np.append(towns, 0)[:, None] - design["depots"][:, 0]) ** 2
        terminal = np.arange(5) == 4
        return envpg.Tables(np.full((5, 3, 1), 4), np.ones((5, 3, 1)), costs, ~terminal / 4, terminal)

    depots = envpg.Points(3, 0, 10, start=[[1.8], [8.9], [9.6]])
    problem = envpg.Problem({"depots": depots}, envpg.TabularModel(tables), envpg.UntilTerminal())
    assert envpg.solve(problem, envpg.Exact(starts=1, moves=0)).cost == pytest.approx(2 * 0.75**2 / 4)
    assert envpg.solve(problem, envpg.Exact(starts=1)).cost == pytest.approx(2 * 0.25**2 / 4)


class Audited(envpg.Simulator):
    """Its steps run in NumPy, so nothing can differentiate them, and it logs every design that it gets."""

    action_space = observation_space = Discrete(2)

    def __init__(self):
        self.designs = []

    def reset(self, design, key):
        return 0

    def step(self, state, action, design, key):
        def pay(z, action):
            self.designs.append(np.array(z).reshape(-1, 3))
            return np.float32(z[..., 0] - z[..., 1] + z[..., 2] + action)

        one = jax.ShapeDtypeStruct((), jnp.float32)
        # Depending on the state keeps the compiler from merging calls with equal arguments.
        cost = jax.pure_callback(pay, one, design["z"], action + state, vmap_method="broadcast_all")
        return envpg.Step(state, cost, True)


def test_every_step_is_counted_legal_and_never_differentiated():
    simulator = Audited()
    low, high = np.array([1, 2, 3]), np.array([2, 4, 3])
    problem = envpg.Problem({"z": envpg.Real(low, high)}, simulator, envpg.UntilTerminal())
    solution = envpg.solve(problem, steps=40_000)
    designs = np.concatenate(simulator.designs)
    assert len(designs) == solution.simulator_steps <= 40_000
    assert ((low <= designs) & (designs <= high)).all()
    np.testing.assert_allclose(solution.design["z"], [1, 4, 3], atol=1e-3)
    assert solution.policy(0) == 0


class Endless(envpg.Simulator):
    action_space = Discrete(2)

    def reset(self, design, key):
        return 0.0

    def step(self, state, action, design, key):
        return envpg.Step(state, 1 + jnp.sqrt(design["z"]))


def test_a_simulator_that_never_ends_is_not_reported_as_solved():
    with pytest.raises(envpg.SolveError, match="do not end"):
        envpg.solve(envpg.Problem({"z": envpg.Real(0, 1)}, Endless(), envpg.UntilTerminal()), steps=20_000)


def test_nan_from_a_simulator_names_the_design():
    with pytest.raises(envpg.SolveError, match=r"By step .*, at z=-0\..* NaN or infinity"):
        envpg.solve(envpg.Problem({"z": envpg.Real(-1, 1)}, Endless(), envpg.Discounted(0.5)), steps=20_000)


def test_sampled_evaluation_covers_the_exact_cost():
    model = leaving(1, envpg.Discounted(0.95))
    design = {"z": 0.05}
    sampled = envpg.Problem(model.design, model.dynamics.simulator(design), model.objective)
    exact = 1.0025 / (1 - 0.95 * 0.95)
    estimates = [envpg.evaluate(sampled, design, [0, 0], steps=50_000, seed=seed) for seed in range(60)]
    assert sum(low < exact < high for low, high in (estimate.cost_interval for estimate in estimates)) >= 52
    assert np.mean([estimate.cost for estimate in estimates]) == pytest.approx(exact, rel=0.005)


def test_a_short_sample_of_an_average_cost_has_an_interval():
    cost, (low, high), *_ = envpg.evaluate(repair().sampled(), {"z": 0.4}, [0, 0], steps=30_000)
    assert abs(cost - 0.36) < high - low < 0.05
