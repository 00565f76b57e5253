"""What a result says beside its design: the bounds that hold it, and the parameters that did nothing."""

from dataclasses import replace

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from problems import Cart, cart

import envpg


def once(cost, design, **more):
    """One step, at this cost."""

    def tables(design):
        return envpg.Tables([[[0]]], [[[1.0]]], jnp.reshape(1.0 * cost(design), (1, 1)))

    return envpg.Problem(design, envpg.TabularModel(tables), envpg.FiniteHorizon(1), **more)


@pytest.mark.parametrize("seed", range(6))
def test_only_a_bound_that_holds_the_design_back_is_named(seed):
    """Some starts cost 1e8 times the optimum, which must not stall the search along the constraint."""

    def cost(design):
        near_low, near_high = jnp.log(design["low"] / 0.2) ** 2, (design["high"] + 3) ** 2
        return near_low + near_high + design["flat"] ** 2 + design["held"] - design["pulled"] + design["shy"]

    bounds = {
        "low": (1e-3, 500),
        "high": (-1e4, 0),
        "flat": (0, 1),
        "held": (2, 3),
        "pulled": (0, 1),
        "shy": (0, 1),
    }
    design = {name: envpg.Real(*ends) for name, ends in bounds.items()}
    # The cost would rather have `shy` low, but the constraint pushes it against its upper bound.
    limits = {"pair": envpg.Constraint(lambda design: 5 * design["shy"] + design["held"], at_least=7.5)}
    solution = envpg.solve(once(cost, design, constraints=limits), seed=seed)
    assert [solution.design[name] for name in bounds] == pytest.approx([0.2, -3, 0, 2.5, 1, 1], abs=1e-4)
    assert solution.on_bounds == {"pulled": "high", "shy": "high"}


def test_a_models_idle_numbers_are_named(tmp_path):
    design = {
        "k": envpg.Real(-1, 1, shape=3),  # The first starts, and stays, where it has no slope.
        "crew": envpg.Integer(1, 3),
        "spares": envpg.Integer(0, 2),
        "paint": envpg.Choice(["red", "blue"]),
    }
    problem = once(lambda design: design["k"][0] ** 2 + design["k"][2] + 1 / design["crew"], design)
    envpg.solve(problem, out=tmp_path)
    solution = envpg.load(tmp_path)
    assert solution.idle == ("k[1]", "spares", "paint")
    assert solution.on_bounds == {"k[2]": "low", "crew": "high"}
    for text in (str(solution), (tmp_path / "report.html").read_text(encoding="utf-8")):
        assert "No effect of k[1], spares, paint on the dynamics" in text


class Wheels(Cart):
    def step(self, state, action, design, key):
        rare = jax.random.uniform(key) < 0.02
        step = super().step(state, action, {"gain": design["k"][0]}, key)
        return step._replace(cost=step.cost + rare * design["k"][2] + 0 * design["brake"])


def test_a_simulators_idle_numbers_are_named_and_a_rare_effect_is_not():
    design = {"k": envpg.Real(0.2, 3, shape=3), "brake": envpg.Real(0, 1), "colour": envpg.Real(0, 1)}
    solution = envpg.solve(envpg.Problem(design, Wheels(), envpg.Discounted(0.9)), steps=200_000)
    assert solution.idle == ("k[1]", "brake", "colour")
    assert solution.on_bounds.keys() <= {"k[0]", "k[2]"}
    assert solution.simulator_steps <= 200_000


def test_an_environments_idle_number_is_named_and_every_step_is_counted():
    steps = []

    class Counted(gym.Wrapper):
        def step(self, action):
            steps.append(1)
            return super().step(action)

    simulator = envpg.GymSimulator(lambda: Counted(gym.make("Pendulum-v1")), envpg.gym.set_classic)
    design = {"l": envpg.Real(0.5, 1.5), "max_speed": envpg.Real(80, 90)}
    solution = envpg.solve(envpg.Problem(design, simulator, envpg.FiniteHorizon(200)), steps=20_000)
    assert solution.idle == ("max_speed",)
    assert len(steps) == solution.simulator_steps <= 20_000


def shifted(problem, constant):
    return replace(problem, build_cost=lambda design: problem.build_cost(design) + constant)


def test_a_constant_in_the_build_cost_changes_no_learners_search():
    plain, dear = (envpg.solve(shifted(cart(), c), envpg.Learn(starts=3), steps=150_000) for c in (0.5, 3e9))
    assert (dear.design, dear.simulator_steps) == (plain.design, plain.simulator_steps)
    assert plain.simulator_steps > 135_000
    assert dear.cost - 3e9 == pytest.approx(plain.cost - 0.5, abs=1e-6)


def test_a_constant_in_any_cost_leaves_the_exact_search_its_basins():
    def hills(design):
        return ((design["z"] - 0.7) ** 2 - 0.1 * jnp.cos(40 * (design["z"] - 0.7))).sum()

    design = {"z": envpg.Real(0, 1, shape=3)}
    problems = (
        once(hills, design),
        once(hills, design, build_cost=lambda design: 1e5),
        once(lambda design: hills(design) + 1e5, design),
    )
    plain, *dear = (envpg.solve(problem, envpg.Exact(moves=256)) for problem in problems)
    for solution in dear:
        np.testing.assert_allclose(solution.history.cost - 1e5, plain.history.cost, atol=1e-5)
        np.testing.assert_allclose(solution.design["z"], 0.7, atol=1e-4)
