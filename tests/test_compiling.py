"""Nothing is imported or compiled that need not be."""

import os
import pickle
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace

import equinox as eqx
import jax
import numpy as np
import pytest
from problems import cart, leaving, lottery, relays_at

import envpg
from envpg.relay import Site, Users

COUNTED = """
import sys, jax.monitoring, envpg.cli
events = []
def listen(event, *_, **__):
    events.append(event.rpartition("/")[2])
jax.monitoring.register_event_listener(listen)
jax.monitoring.register_event_duration_secs_listener(listen)
assert envpg.cli.main(sys.argv[1:]) == 0
print(events.count("backend_compile_duration") - events.count("cache_hits"))
"""
FILE = """
import gymnasium as gym, envpg
pendulum = envpg.GymSimulator(lambda: gym.make("Pendulum-v1"), envpg.gym.set_classic)
problem = envpg.Problem({"l": envpg.Real(0.5, 1.5)}, pendulum, envpg.FiniteHorizon(10))
"""


@contextmanager
def compiled_names():
    names = []

    def listen(event, seconds, fun_name=None, **_):
        names.extend([fun_name] * event.endswith("backend_compile_duration"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield names
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.mark.parametrize(
    "line",
    [
        "--help",
        "relay none.csv --base=1,2 --relays=1 --out=run",
        "relay users.csv --base=1,2 --relays=0 --out=run",
        "relay users.csv --base=1,2 --relays=1 --out=users.csv",
        "solve none.py:problem --out=run",
        "check none.py:problem",
        "resume none",
        "report none",
        "paper --out=users.csv",
    ],
)
def test_help_and_errors_import_no_jax(line, tmp_path):
    (tmp_path / "users.csv").write_text("x,y\n0,0\n")
    program = f"import sys, envpg.cli; print(envpg.cli.main({line.split()}), 'jax' in sys.modules)"
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, cwd=tmp_path)
    assert printed.stdout.split()[-2:] == ["0" if line == "--help" else "2", "False"]


@pytest.mark.parametrize(
    "line", ["solve mine.py:problem --steps 30000", "relay users.csv --base 6,0 --relays 2 --access-range 3"]
)
def test_a_repeated_command_compiles_nothing(line, tmp_path):
    (tmp_path / "mine.py").write_text(FILE)
    (tmp_path / "users.csv").write_text("x,y\n0,0\n")
    for _ in range(2):
        command = sys.executable, "-c", COUNTED, *line.split(), "--out", "run", "--force"
        printed = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert printed.split()[-1] == "0"


@pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME is Linux's")
def test_a_script_keeps_its_programs_privately_and_leaves_jax_as_it_was(tmp_path):
    program = """
import jax, numpy as np
from envpg.core.compiling import compiled
before = jax.config.values
compiled(jax.numpy.sin)(np.ones(3))
assert jax.config.values == before
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
jax.numpy.cos(np.ones(3))
"""
    environment = {name: value for name, value in os.environ.items() if "JAX_COMPILATION" not in name}
    subprocess.run(
        [sys.executable, "-c", program], env=environment | {"XDG_CACHE_HOME": tmp_path}, check=True
    )
    folder = tmp_path / "envpg"
    assert [len(list(folder.glob(f"*{name}*-cache"))) for name in ("sin", "cos")] == [1, 0]
    assert folder.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(("method", "tolerance"), [("exact", 1e-6), ("learn", 0.03)])
def test_a_problem_with_other_arrays_compiles_nothing_and_has_its_own_answer(method, tolerance):
    def priced(price):  # It costs 1 / z + price z.
        build_cost = eqx.Partial(lambda price, design: price * design["z"], np.array(price))
        return replace(leaving(0, envpg.UntilTerminal()), build_cost=build_cost)

    first = envpg.solve(priced(4.0), method, steps=1_000_000)
    with compiled_names() as names:
        second, third = (envpg.solve(priced(price), method, steps=1_000_000) for price in (4.0, 25.0))
    assert (names, second.design) == ([], first.design)
    assert third.design["z"] == pytest.approx(0.2, abs=tolerance)


def test_a_search_on_many_threads_compiles_one_program(monkeypatch):
    monkeypatch.setattr("envpg.driver.parallel.cpu_count", lambda: 4)
    with compiled_names() as names:
        envpg.solve(leaving(4, envpg.FiniteHorizon(11)))
    assert [name for name in names if "lambda" not in name] == ["jit(descend)"]


def test_a_float_that_a_custom_derivative_reads_is_never_stale():
    def rule(factor, inputs, changes):
        return factor * inputs[0], factor * changes[0]

    times, rate = jax.custom_jvp(lambda factor, x: factor * x, nondiff_argnums=(0,)), [0.0]
    times.defjvp(rule)
    problem = replace(lottery(), build_cost=lambda design: rate[0] + times(rate[0], design["z"]))
    for rate[0] in (2.0, 3.0):
        assert envpg.value_and_grad(problem, {"z": 0.5})[1]["z"] == pytest.approx(rate[0])


def test_a_policy_that_has_been_called_can_be_pickled():
    policy = envpg.solve(cart(), steps=200_000).policy
    np.testing.assert_array_equal(policy([0.7]), pickle.loads(pickle.dumps(policy))([0.7]))


def test_an_array_that_a_float32_program_holds_keeps_its_digits():
    problem, design = relays_at(Site(Users.at([[0, 0], [1 / 3, 1 / 7]]), (1, 0), 1), [[0.5, 0]])
    cost, users = envpg.value_and_grad(problem, design)[0], problem.dynamics.users
    best = envpg.solve(problem).cost
    holder = jax.jit(lambda x: x + users)
    holder(1.0)
    assert (envpg.value_and_grad(problem, design)[0], envpg.solve(problem).cost) == (cost, best)
