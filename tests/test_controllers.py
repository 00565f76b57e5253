"""A plant sized under the user's own rule."""

import itertools
import json
import threading
from collections import deque
from dataclasses import replace
from types import SimpleNamespace

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from problems import cart, clock, repair

import envpg
from envpg.cli import main

# On the cart, the best rule is -x / 2, at a gain of 1 and a cost of 80/31.
PROPORTIONAL = envpg.Controller(lambda x, design: -design["k"] * x, {"k": envpg.Real(0, 0.6)})


class CartEnv(gym.Env):
    observation_space, action_space, gain = Box(-np.inf, np.inf, (1,)), Box(-3, 3, (1,)), 1.0

    def reset(self, *, seed=None, options=None):
        self.x = 1.0
        return np.float32([self.x]), {}

    def step(self, action):
        cost = 1.1 * self.x**2 + 1.8 * float(action[0]) ** 2
        self.x += self.gain * float(action[0])
        return np.float32([self.x]), -cost, False, False, {}


def set_gain(env, design):
    assert list(design) == ["gain"]
    env.gain = design["gain"]


def host_cart():
    return replace(cart(), dynamics=envpg.GymSimulator(CartEnv, set_gain))


BOTH = pytest.mark.parametrize("make", [cart, host_cart])


@BOTH
def test_the_plant_and_the_rule_are_sized_together(make, tmp_path):
    solution = envpg.solve(make(), controller=PROPORTIONAL, steps=100_000, out=tmp_path)
    assert solution.design == pytest.approx({"gain": 1, "k": 0.5}, abs=0.04)
    assert solution.cost == pytest.approx(80 / 31, rel=0.002)
    assert solution.simulator_steps <= 100_000
    assert solution.policy(np.ones(1)) == pytest.approx([-solution.design["k"]])
    assert solution.policy(np.full(1, 100.0)) == [-3]  # The actuator saturates.
    assert envpg.evaluate(make(), solution.design, solution, steps=20_000).cost == pytest.approx(
        solution.cost, rel=1e-3
    )

    with pytest.raises(envpg.InputError, match="controller=controller"):
        envpg.load(tmp_path).policy(np.ones(1))
    assert envpg.load(tmp_path, controller=PROPORTIONAL).policy([1.0]) == solution.policy([1.0])
    assert envpg.resume(tmp_path, make(), controller=PROPORTIONAL).cost == solution.cost
    other = envpg.Controller(lambda x, design: -design["k"] * x / 2, PROPORTIONAL.parameters)
    with pytest.raises(envpg.InputError, match="another problem"):
        envpg.resume(tmp_path, make(), controller=other)


def pi(x, design, integral):
    integral = integral + x
    return -0.5 * x - 0.25 * integral, integral


class StatefulPi:
    def __init__(self):
        self.inner = SimpleNamespace(integral=0.0, lock=threading.Lock())  # A lock cannot be copied.

    def __call__(self, x, design):
        action, self.inner.integral = pi(x, design, self.inner.integral)
        return action


def closure_pi():
    integral = 0.0

    def rule(x, design):
        nonlocal integral
        action, integral = pi(x, design, integral)
        return action

    return rule


@pytest.mark.parametrize(
    ("make", "controller"),
    [
        (cart, envpg.Controller(pi, memory=0)),
        (host_cart, envpg.Controller(pi, memory=0)),
        (host_cart, envpg.Controller(StatefulPi())),
        (host_cart, envpg.Controller(closure_pi())),
    ],
)
def test_memory_begins_afresh_in_each_episode(make, controller):
    # Actions -3/4 and -7/16 take x from 1 to 1/4.
    problem = replace(
        make(), objective=envpg.FiniteHorizon(2), build_cost=None, design={"gain": envpg.Real(1, 1)}
    )
    solution = envpg.solve(problem, controller=controller, steps=20_000)
    assert solution.cost == pytest.approx(1.1 * (1 + 1 / 16) + 1.8 * (9 / 16 + 49 / 256))
    if controller.memory is None:  # Calls of the policy leave the user's own object as it was.
        assert [solution.policy(np.ones(1), time=time) for time in (0, 1, 0)] == [-0.75, -1, -0.75]
    for act in (solution.policy.episode(), solution.policy.episode()):
        assert np.ravel([act(np.ones(1)), act(np.full(1, 0.25))]) == pytest.approx([-3 / 4, -7 / 16])


@BOTH
def test_a_rule_may_take_the_time(make):
    problem = replace(make(), objective=envpg.FiniteHorizon(3), build_cost=None)
    controller = envpg.Controller(lambda x, design, time: -x * (time == 1))
    assert envpg.evaluate(problem, {"gain": 1}, controller, steps=20_000).cost == pytest.approx(2.2 + 1.8)


def test_copies_of_a_rule_share_its_random_numbers():
    rng = np.random.default_rng(0)
    problem = replace(host_cart(), objective=envpg.FiniteHorizon(1), build_cost=None)
    controller = envpg.Controller(lambda x, design: rng.uniform(-1, 1))
    assert envpg.evaluate(problem, {"gain": 1}, controller, steps=20_000).cost == pytest.approx(
        1.1 + 0.6, abs=0.02
    )


class InClass:
    errors = deque(maxlen=100)  # noqa: RUF012

    def __call__(self, x, design):
        self.errors.append(x)
        return -sum(self.errors)


class Counting:
    calls = 0

    def __call__(self, state, design):
        self.calls += 1
        return int(self.calls % 6 == 0)


TOTAL = [0.0]


def add_to_total(x):
    TOTAL[0] += 1
    return TOTAL[0] % 7


@pytest.mark.parametrize(
    ("make", "controller", "message"),
    [
        (cart, lambda: envpg.Controller(lambda x: x), r"must take \(observation, design\)"),
        (cart, lambda: envpg.Controller(pi), "memory=0.0"),
        (cart, lambda: envpg.Controller(lambda x, d, m: x, memory=0.0), r"pair \(action, memory\)"),
        (cart, lambda: envpg.Controller(lambda x, d: x, {"gain": envpg.Real(0, 1)}), "both have"),
        (cart, lambda: envpg.Controller(lambda x, d: jnp.ones(2)), r"shape \(1,\)"),
        (cart, lambda: envpg.Controller(lambda x, d: x * jnp.nan), "not a number"),
        (cart, lambda: envpg.Controller(closure_pi()), "memory="),
        (cart, lambda: pi, "envpg.Controller"),
        (host_cart, lambda: envpg.Controller(lambda x, d: [1, 2]), r"shape \(1,\)"),
        (host_cart, lambda: envpg.Controller(lambda x, d: d["kp"]), "KeyError.*test_controllers.py"),
        (host_cart, lambda: envpg.Controller(lambda x, d: np.nan), "got nan"),
        (host_cart, lambda: envpg.Controller(lambda x, d: None), "got None"),
        (host_cart, lambda: envpg.Controller(InClass()), "in its class"),
        (clock, lambda: envpg.Controller(lambda x, d: 0.7), "whole numbers"),
        (lambda: repair().sampled(), lambda: envpg.Controller(lambda x, d: 0.7), "a fraction"),
        (repair, lambda: envpg.Controller(Counting()), "memory="),
        (lambda: repair().sampled(), lambda: envpg.Controller(Counting()), "memory="),
        (
            lambda: replace(
                cart(), dynamics=Newsvendor(), design={"stock": envpg.Real(0, 1)}, build_cost=None
            ),
            lambda: PROPORTIONAL,
            "no controller",
        ),
        (host_cart, lambda: envpg.Controller(lambda x, d: add_to_total(x)), "not in a global"),
    ],
)
def test_a_wrong_rule_is_named(make, controller, message):
    with pytest.raises((envpg.InputError, envpg.SolveError), match=message):
        envpg.solve(make(), controller=controller(), steps=20_000)


class Heat(envpg.Simulator):
    """Power earns at once, and its heat, which the rule cannot see, costs a step later. The best is 1/2."""

    action_space = Discrete(2)

    def reset(self, design, key):
        return 0.0

    def observe(self, heat, design):
        return 0.0

    def step(self, heat, action, design, key):
        return envpg.Step(action * design["power"], heat**2 - action * design["power"])


def test_hidden_state_does_not_mislead_the_design():
    problem = envpg.Problem({"power": envpg.Real(0, 3)}, Heat(), envpg.AverageCost())
    solution = envpg.solve(problem, controller=envpg.Controller(lambda seen, design: 1))
    assert (solution.design["power"], solution.cost) == pytest.approx((0.5, -0.25), abs=0.01)


def test_a_rule_with_memory_on_a_model_is_sampled():
    controller = envpg.Controller(lambda state, design, count: (0 * state, count + 1), memory=0)
    solution = envpg.solve(repair(), controller=controller)
    assert (solution.method, solution.design["z"]) == ("learn", pytest.approx(0.4, abs=0.04))


def test_a_rule_on_a_model_is_saved_whole(tmp_path):
    tables = envpg.Tables(np.zeros((1, 3, 1), int), np.ones((1, 3, 1)), np.array([[3.0, 1.0, 2.0]]))
    problem = envpg.Problem({}, envpg.TabularModel(lambda design: tables), envpg.AverageCost())
    controller = envpg.Controller(lambda state, design: design["pick"], {"pick": envpg.Integer(0, 2)})
    envpg.solve(problem, controller=controller, out=tmp_path)
    loaded = envpg.load(tmp_path)
    assert (loaded.design, loaded.policy(0), loaded.policy.episode()(0)) == ({"pick": 1}, 1, 1)
    assert envpg.evaluate(problem, loaded.design, loaded).cost == pytest.approx(1)
    assert envpg.evaluate(problem, {"pick": 2}, controller).cost == pytest.approx(2)


class Newsvendor(envpg.Simulator):
    """A shortage costs 3 and a leftover 1, so the best stock is the upper quartile of demand."""

    def reset(self, design, key):
        return 0.0

    def step(self, state, design, key):
        left = design["stock"] - jax.random.uniform(key)
        return envpg.Step(state, jnp.maximum(left, -3 * left), True)


class NewsvendorEnv(gym.Env):
    observation_space, stock = Discrete(1), 0.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        assert action is None
        left = self.stock - self.np_random.random()
        return 0, -max(left, -3 * left), True, False, {}


@pytest.mark.parametrize(
    "dynamics",
    [Newsvendor(), envpg.GymSimulator(NewsvendorEnv, lambda env, design: vars(env).update(design))],
)
def test_a_problem_with_no_decisions_needs_no_action(dynamics, tmp_path):
    problem = envpg.Problem({"stock": envpg.Real(0, 1)}, dynamics, envpg.UntilTerminal())
    assert envpg.check(problem).ok
    assert envpg.solve(problem, steps=40_000, out=tmp_path).design["stock"] == pytest.approx(0.75, abs=0.03)
    for policy in (None, envpg.load(tmp_path)):
        assert envpg.evaluate(problem, {"stock": 0.75}, policy, steps=20_000).cost == pytest.approx(
            3 / 8, abs=0.01
        )


def test_a_problem_with_decisions_needs_a_policy():
    with pytest.raises(envpg.InputError, match="has decisions"):
        envpg.evaluate(cart(), {"gain": 1})


def test_a_run_under_a_rule_resumes_bit_for_bit(tmp_path, monkeypatch):
    monkeypatch.setattr("envpg.runs.checkpoints.INTERVAL", 0)

    def stop(record):
        if record.progress > 0.5:
            raise KeyboardInterrupt

    options = {"controller": PROPORTIONAL, "steps": 100_000, "start": {"k": 0.1}}
    with pytest.raises(KeyboardInterrupt):
        envpg.solve(cart(), out=tmp_path, callback=stop, **options)
    other = envpg.Controller(lambda x, design: design["k"] * x, PROPORTIONAL.parameters)
    with pytest.raises(envpg.InputError, match="another problem"):
        envpg.resume(tmp_path, cart(), controller=other)
    with pytest.raises(envpg.InputError, match="begun with a controller"):
        envpg.resume(tmp_path, cart())
    assert (
        envpg.resume(tmp_path, cart(), controller=PROPORTIONAL).design
        == envpg.solve(cart(), **options).design
    )


def test_a_controller_and_a_start_from_the_command_line(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rule = 'envpg.Controller(lambda x, design: -design["k"] * x, {"k": envpg.Real(0, 0.6)})'
    (tmp_path / "mine.py").write_text(f"import envpg\nfrom problems import cart\nrule = {rule}")
    solve = ["solve", "mine.py:cart", "--steps=100000", "--json", "--controller=rule"]
    assert main([*solve, "--out=first", "--start=gain=.3", "--start", "k=0.1"]) == 0
    design = json.loads(capsys.readouterr().out)["design"]
    assert design == pytest.approx({"gain": 1, "k": 0.5}, abs=0.04)
    assert main([*solve, "--out=second", "--start=first"]) == 0
    for run, begun in (("first", {"gain": 0.3, "k": 0.1}), ("second", design)):
        assert {name: path[0] for name, path in envpg.load(run).history.design.items()} == pytest.approx(
            begun
        )
    assert main([*solve, "--out=third", "--start=gian=1"]) == 2
    assert main([*solve, "--out=third", "--controller=cart"]) == 2
    errors = capsys.readouterr().err
    assert "did you mean 'gain'" in errors
    assert "no envpg.Controller named 'cart': it has rule" in errors


class Year(envpg.Simulator):
    """It costs 1 + (action - 2)² over 8,760 steps, and reads no design."""

    action_space = Box(0, 10, ())

    def reset(self, design, key):
        return 0.0

    def step(self, state, action, design, key):
        return envpg.Step(state, (1 + (action - 2) ** 2) / 8760)


def test_year_long_episodes_and_a_size_that_only_the_rule_reads():
    problem = envpg.Problem({"pump": envpg.Real(0, 10)}, Year(), envpg.FiniteHorizon(8760))
    controller = envpg.Controller(lambda state, design: design["pump"])
    assert envpg.solve(problem, controller=controller).design["pump"] == pytest.approx(2, abs=0.02)
    with pytest.raises(envpg.InputError, match="raise steps to 3,504,000"):
        envpg.solve(problem, controller=controller, steps=200_000)


def test_copies_of_a_rule_share_its_jitted_functions():
    traces = itertools.count()
    half = jax.jit(lambda x: -x / 2 + 0 * next(traces))
    envpg.evaluate(host_cart(), {"gain": 1}, envpg.Controller(lambda x, design: half(x)), steps=20_000)
    assert next(traces) == 1
