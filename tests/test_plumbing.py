"""JAX's settings, threads and caches change no answer."""

import os
import sqlite3
import subprocess
import sys
import threading
from dataclasses import replace

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from problems import Cart, cart, leaving, lottery

import envpg


def pendulum():
    simulator = envpg.GymSimulator(lambda: gym.make("Pendulum-v1"), envpg.gym.set_classic)
    return envpg.Problem({"l": envpg.Real(0.5, 1.5)}, simulator, envpg.FiniteHorizon(10))


@pytest.mark.parametrize(
    ("make", "observation"),
    [(cart, [0.7]), (pendulum, [1, 0, 0.3]), (lottery, 0)],
    ids=["JAX", "host", "model"],
)
def test_float64_and_strict_broadcasting_give_the_same_answers(make, observation):
    def answers():
        solution = envpg.solve(make(), steps=20_000)
        again = envpg.evaluate(make(), solution.design, solution, steps=20_000)
        return (
            solution.design,
            solution.cost,
            again.cost,
            np.ravel(solution.policy(observation, time=0)).tolist(),
        )

    usual = answers()
    with jax.enable_x64(True), jax.numpy_rank_promotion("raise"):
        assert answers() == usual


class Arrivals(envpg.Simulator):
    def __init__(self, sample):
        self.sample = sample

    def reset(self, design, key):
        return 1.0 * self.sample(key, design["rate"])

    def step(self, state, design, key):
        return envpg.Step(state, state * self.sample(key, design["rate"]), True)


@pytest.mark.parametrize(
    "sample",
    [jax.random.poisson, jax.random.gamma, lambda key, rate: jax.random.binomial(key, 10, rate / 10)],
)
def test_every_sampler_takes_the_key_and_a_reset_draws_apart_from_its_step(sample):
    problem = envpg.Problem({"rate": envpg.Real(1, 5)}, Arrivals(sample), envpg.UntilTerminal())
    assert envpg.evaluate(problem, {"rate": 3}).cost == pytest.approx(9, rel=0.02)


class Aim(gym.Env):
    observation_space, action_space, z = Box(0, 1, (1,)), Discrete(2), 0.0

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        assert threading.current_thread() is threading.main_thread()
        return np.zeros(1, np.float32), -((self.z - self.best()) ** 2) - action, True, False, {}


class InDatabase(Aim):
    def __init__(self):
        self.database = sqlite3.connect(":memory:")

    def best(self):
        return self.database.execute("select 0.25").fetchone()[0]

    def close(self):
        self.database.close()


class InJax(Aim):
    product, ones = staticmethod(jax.jit(lambda x: (x @ x)[0, 0] / 1200)), np.ones((300, 300), np.float32)
    calls = 0

    def best(self):
        self.calls += 1
        return float(self.product(self.ones)) if self.calls % 50 == 1 else 0.25


@pytest.mark.parametrize("kind", [InDatabase, InJax])
def test_an_environment_is_stepped_on_the_callers_thread(kind):
    simulator = envpg.GymSimulator(kind, lambda env, design: vars(env).update(design))
    solution = envpg.solve(
        envpg.Problem({"z": envpg.Real(0, 1)}, simulator, envpg.FiniteHorizon(1)), steps=20_000
    )
    assert (solution.design["z"], solution.policy([0], time=0)) == (pytest.approx(0.25, abs=0.05), 0)


def test_what_a_callback_closes_over_is_never_stale():
    class Priced(envpg.Simulator):
        def reset(self, design, key):
            return 0.0

        def step(self, state, design, key):
            price = prices["now"]
            cost = jax.pure_callback(
                lambda z: np.float32(price * z), state, design["z"], vmap_method="broadcast_all"
            )
            return envpg.Step(state, cost, True)

    prices, problem = {}, envpg.Problem({"z": envpg.Real(0, 1)}, Priced(), envpg.UntilTerminal())
    for prices["now"] in (2.0, 3.0):
        assert envpg.evaluate(problem, {"z": 0.5}, steps=20_000).cost == prices["now"] / 2


@pytest.mark.parametrize("wrap", [float, np.atleast_1d], ids=["float", "array"])
@pytest.mark.parametrize("kind", ["jvp", "vjp"])
def test_what_only_a_derivative_rule_reads_is_never_stale(kind, wrap):
    slopes = {}
    same = jax.custom_jvp(lambda x: x) if kind == "jvp" else jax.custom_vjp(lambda x: x)
    if kind == "jvp":
        same.defjvp(lambda xs, changes: (xs[0], jnp.sum(slopes["now"] * changes[0])))
    else:
        same.defvjp(lambda x: (x, None), lambda _, change: (jnp.sum(slopes["now"] * change),))
    problem = replace(lottery(), build_cost=lambda design: same(design["z"]))
    for slope in (2.0, 3.0):
        slopes["now"] = wrap(slope)
        assert envpg.value_and_grad(problem, {"z": 0.5})[1]["z"] == pytest.approx(slope)


def test_a_jitted_reset_that_ignores_the_design_changes_nothing():
    class Jitted(Cart):
        reset = staticmethod(jax.jit(lambda design, key: jnp.ones(1)))

    assert envpg.check(replace(cart(), dynamics=Jitted()), steps=0) == envpg.Check()


def test_a_policy_on_a_model_may_name_the_time_as_it_likes():
    problem = leaving(4, envpg.FiniteHorizon(2))
    assert envpg.evaluate(problem, {"z": 0.5}, lambda s, t: 0).cost == pytest.approx(2 + 2 / 2)


def test_a_design_rate_of_zero_holds_the_design():
    knobs = envpg.Knobs(temperature=0.1, spread=0.05, design_rate=0, network_rate=0.01)
    solution = envpg.solve(cart(), envpg.Learn(annealing=envpg.Annealing(knobs, knobs)), steps=20_000)
    assert (solution.status, solution.design["gain"]) == ("solved", pytest.approx(1.6))


def test_a_damaged_entry_of_the_cache_is_mended_once(tmp_path):
    program = """
import jax, numpy as np
from envpg.core.compiling import compiled
jax.monitoring.register_event_listener(lambda event, **_: print(event))
assert compiled(jax.numpy.sin)(np.zeros(1)) == 0
"""

    def run():
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(tmp_path)}
        done = subprocess.run(
            [sys.executable, "-c", program], env=environment, capture_output=True, text=True, check=True
        )
        return "cache_misses" in done.stdout, "Error reading" in done.stderr

    run()
    (entry,) = tmp_path.glob("*sin*-cache")
    entry.write_bytes(entry.read_bytes()[:20])
    assert [run(), run()] == [(True, False), (False, False)]
