import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from problems import Depots, cart, leaving

import envpg
from envpg.driver.sampled import checked_for_sampling
from envpg.learn.ppo import advantages


def test_advantages_stop_at_the_end_of_an_episode():
    errors, ended = jnp.array([[1.0], [2.0], [4.0], [8.0]]), jnp.array([[False], [True], [False], [False]])
    np.testing.assert_allclose(advantages(errors, ended, 0.5)[:, 0], [2, 2, 8, 8])


@pytest.mark.parametrize("perturb", ["step", "episode"])
def test_t5_cart(perturb):
    solution = envpg.solve(cart(), envpg.Learn(perturb=perturb), steps=200_000)
    assert solution.design["gain"] == pytest.approx(1, abs=0.07)
    assert solution.cost == pytest.approx(80 / 31, rel=0.01)
    assert solution.policy(jnp.ones(1)) == pytest.approx([-0.5], abs=0.05)


def test_t5_sampled_gradient():
    cost, gradient = answer = envpg.value_and_grad(cart(), {"gain": 0.5}, steps=400_000)
    low, high = answer.gradient_interval["gain"]
    assert gradient["gain"] == pytest.approx(-3.663942640608, rel=0.08)
    assert 0 < high - low < 0.8
    assert cost == pytest.approx(3.3, abs=0.1)
    assert answer.simulator_steps <= 400_000


def test_sampled_gradient_intervals_cover_the_truth():
    model = leaving(4, envpg.UntilTerminal())
    problem = envpg.Problem(model.design, model.dynamics.simulator({"z": 0.5}), model.objective)
    answers = [envpg.value_and_grad(problem, {"z": 0.4}, steps=60_000, seed=seed) for seed in range(20)]
    assert sum(low < 4 - 1 / 0.4**2 < high for low, high in (a.gradient_interval["z"] for a in answers)) >= 16


class Deadline(envpg.Simulator):
    """Of three steps, the last must be spent differently; only the time tells which that is."""

    def __init__(self, action_space):
        self.action_space = action_space

    def reset(self, design, key):
        return 0

    def observe(self, state, design):
        return 0.0

    def step(self, state, action, design, key):
        return envpg.Step(state + 1, (action.sum() - (state == 2)) ** 2 + (design["z"] - state) ** 2)


@pytest.mark.parametrize("action_space", [Discrete(2), Box(-2, 2, (1,))], ids=str)
def test_a_finite_horizon_policy_uses_the_time(action_space):
    problem = envpg.Problem({"z": envpg.Real(0, 5)}, Deadline(action_space), envpg.FiniteHorizon(3))
    solution = envpg.solve(problem, steps=200_000)
    assert (solution.design["z"], solution.cost) == pytest.approx((1, 2), abs=0.05)
    np.testing.assert_allclose(
        np.ravel([solution.policy(0.0, time=t) for t in range(3)]), [0, 0, 1], atol=0.1
    )
    with pytest.raises(envpg.InputError, match="time=0 to 2"):
        solution.policy(0.0)
    by_hand = envpg.evaluate(problem, {"z": 1}, lambda observation, time: time == 2)
    assert by_hand.cost == pytest.approx(2)


class Stored(envpg.Simulator):
    """The design is read only at reset, and the observation hides it."""

    action_space = Discrete(1)

    def reset(self, design, key):
        return design["z"]

    def observe(self, state, design):
        return 0.0

    def step(self, state, action, design, key):
        return envpg.Step(state, (state - 0.2) ** 2)


def test_a_design_read_at_reset_is_perturbed_per_episode():
    problem = envpg.Problem(
        {"z": envpg.Real(0, 1), "spare": envpg.Real(0, 1)},
        Stored(),
        envpg.FiniteHorizon(4),
        lambda d: d["spare"],
    )
    assert "No effect of spare" in str(envpg.check(problem))
    solution = envpg.solve(problem, steps=100_000)
    assert solution.design["z"] == pytest.approx(0.2, abs=0.01)
    assert solution.on_bounds == {"spare": "low"}


def test_per_episode_gradients_cross_the_box_on_a_long_horizon():
    problem = envpg.Problem({"z": envpg.Real(0, 1, start=0.9)}, Stored(), envpg.FiniteHorizon(1_000))
    assert envpg.solve(problem, steps=500_000).design["z"] == pytest.approx(0.2, abs=0.03)


class Sensor(envpg.Simulator):
    """Guess a hidden number from a noisy reading. Only `observe` uses the design."""

    action_space = Box(-4, 4, (1,))

    def reset(self, design, key):
        return jax.random.normal(key, (2,))

    def observe(self, state, design):
        return state[0] + design["noise"] * state[1]

    def step(self, state, action, design, key):
        return envpg.Step(state, (action[0] - state[0]) ** 2, True)


def test_a_sensors_noise_is_designed():
    # The error n² / (1 + n²) has slope 0.64 at n = 1/2, where the price has -0.64.
    design = {"noise": envpg.Real(0.1, 1.0, start=0.9)}
    problem = envpg.Problem(design, Sensor(), envpg.UntilTerminal(), lambda d: 0.16 / d["noise"])
    assert envpg.solve(problem, steps=300_000).design["noise"] == pytest.approx(0.5, abs=0.06)


def test_episodes_of_very_uneven_length_are_all_finished():
    model = leaving(0, envpg.UntilTerminal())
    problem = envpg.Problem({"z": envpg.Real(0, 1)}, model.dynamics.simulator({"z": 0.5}), model.objective)
    costs = [
        envpg.evaluate(problem, {"z": 0.01}, [0, 0], steps=100_000, seed=seed).cost for seed in range(10)
    ]
    assert np.mean(costs) == pytest.approx(100, rel=0.04)


@pytest.mark.parametrize("steps", [1_000_000, 5_000_000, 25_000_000])
def test_points_get_a_search_whatever_the_learner(steps):
    problem = envpg.Problem({"depots": envpg.Points(3, 0, 10)}, Depots(), envpg.FiniteHorizon(100))
    parts, rounds = envpg.Learn().plan(problem, checked_for_sampling(problem)[0], steps)
    assert isinstance(parts.agent, envpg.PPO)
    assert sum(each.moves for each in rounds) >= 30
