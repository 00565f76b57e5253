"""The loop stepped by hand, and with parts of the user's own."""

import jax
import numpy as np
import optax
import pytest
from problems import cart, clock

import envpg
from envpg.envs.evaluation import _episode_sums


def test_stepping_by_hand_finds_the_optimum_and_a_state_is_a_value():
    with envpg.CoDesign(cart(), steps=200_000) as algorithm:
        state = algorithm.init()
        for _ in range(algorithm.iterations):
            state, record = algorithm.step(earlier := state)
        assert algorithm.step(earlier)[1] == record
    assert (record.progress, record.design["gain"]) == (1, pytest.approx(1, abs=0.07))
    assert record.simulator_steps <= 200_000
    assert algorithm.policy(state)([1.0]) == pytest.approx([-0.5], abs=0.05)


def test_an_environment_is_stepped_by_hand():
    with envpg.CoDesign(clock(), steps=30_000) as algorithm:
        state = algorithm.init()
        for _ in range(algorithm.iterations):
            state, record = algorithm.step(state)
    assert record.design["z"] == pytest.approx(0.4, abs=0.1)


def test_the_optimiser_is_any_optax_optimiser(tmp_path):
    downward = optax.stateless(lambda gradient, _: 0 * gradient - 1)
    assert envpg.solve(cart(), envpg.Learn(optimiser=downward), steps=20_000).design["gain"] == pytest.approx(
        0.2
    )
    with pytest.raises(envpg.InputError, match="checkpoints="):
        envpg.solve(cart(), envpg.Learn(optimiser=downward), out=tmp_path)


def test_a_randomised_policys_episode_draws_afresh_at_each_step():
    policy = envpg.RandomTablePolicy(np.array([[0.25, 0.75]]))
    for key in (np.random.default_rng(0), jax.random.key(0)):
        act = policy.episode(key)
        assert np.mean([act(0) for _ in range(1_000)]) == pytest.approx(0.75, abs=0.05)


def test_episodes_are_summed_across_chunks():
    rng = np.random.default_rng(0)
    values, done = rng.integers(9, size=(40, 3, 1)) * 1.0, rng.random((40, 3)) < 0.2
    expected = [
        part.sum()
        for env in range(3)
        for part in np.split(values[:, env], np.flatnonzero(done[:, env]) + 1)[:-1]
    ]
    found, running = [], np.zeros((3, 1))
    for chunk in np.split(np.arange(40), [1, 13, 30]):
        finished, running = _episode_sums(values[chunk], done[chunk], running)
        found += finished.ravel().tolist()
    assert (sorted(found), sum(found) + running.sum()) == (sorted(expected), values.sum())


def test_an_optimiser_that_would_climb_is_refused():
    with pytest.raises(envpg.InputError, match="climb"):
        envpg.Learn(optimiser=optax.scale_by_adam())


class Constant(envpg.DesignGradient):
    def __init__(self, value):
        self.value = value

    def estimate(self, agent, state, context, batch, length, key):
        return envpg.Estimate(self.value + 0 * context.unit)


def test_a_part_of_the_users_own_is_never_stale(tmp_path):
    def solved(**options):
        return envpg.solve(cart(), envpg.Learn(gradient=gradient), steps=100_000, **options).design["gain"]

    gradient = Constant(1e3)
    assert solved(checkpoints=tmp_path) == pytest.approx(0.2)
    gradient.value = -1e3
    assert solved() > 2.5
    with pytest.raises(envpg.InputError, match="other settings"):
        solved(checkpoints=tmp_path)
