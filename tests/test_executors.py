"""Where work runs changes nothing."""

import multiprocessing
import os
import signal
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace

import gymnasium as gym
import jax
import numpy as np
import pytest
from distributed import Client, LocalCluster
from problems import Depots, leaving

import envpg
from envpg.cli import main

SEARCH = envpg.Exact(starts=6, moves=160)


def hills():
    """It holds a lambda, and has many local optima."""
    plain = leaving(4, envpg.UntilTerminal())
    return replace(plain, build_cost=lambda design: jax.numpy.sin(60 * design["z"]))


def assert_same(one, other):
    np.testing.assert_equal(
        (one.design, one.cost, one.simulator_steps), (other.design, other.cost, other.simulator_steps)
    )
    np.testing.assert_equal(vars(one.history), vars(other.history))


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        LocalCluster(
            **options, worker_dashboard_address=None, scheduler_kwargs={"dashboard": False}
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


def test_dask_equals_local_also_when_a_worker_is_killed(client, tmp_path, capsys):
    (tmp_path / "users.csv").write_text("x,y\n0,0\n")
    command = (
        f"relay {tmp_path}/users.csv --base 6,0 --relays 2..3 --out {tmp_path}/run "
        f"--scheduler {client.scheduler.address}"
    )
    assert main(command.split()) == 0
    assert [line.split()[:2] for line in capsys.readouterr().out.splitlines()[1:3]] == [
        ["2", "12"],
        ["3", "9"],
    ]

    victims, local = list(client.cluster.workers.values()), envpg.solve(hills(), SEARCH)
    assert_same(envpg.solve(hills(), SEARCH, executor=client.get_executor()), local)
    first = victims[0].pid

    def kill(record):
        if victims[0].pid == first and victims[0].process.is_alive() and record.progress > 0.3:
            os.kill(first, signal.SIGKILL)

    assert_same(envpg.solve(hills(), SEARCH, executor=client.get_executor(), callback=kill), local)
    assert victims[0].pid != first


def test_a_population_on_an_environment_is_the_same_on_any_executor():
    simulator = envpg.GymSimulator(lambda: gym.make("Pendulum-v1"), envpg.gym.set_classic)
    problem = envpg.Problem({"l": envpg.Real(0.5, 1.5)}, simulator, envpg.FiniteHorizon(10))
    with ThreadPoolExecutor(2) as threads:
        local, spread = (
            envpg.solve(problem, envpg.Learn(starts=2), steps=30_000, executor=where)
            for where in (None, threads)
        )
    assert_same(local, spread)
    assert 25_000 < local.simulator_steps <= 30_000


def test_a_sweep_keeps_its_order_and_its_policies():
    problems = [leaving(price, envpg.UntilTerminal()) for price in (4, 16)]
    with ThreadPoolExecutor(2) as threads:
        solutions = envpg.sweep(problems, seeds=[3, 4], executor=threads)
        depots = envpg.Problem(
            {"depots": envpg.Real(0, 10, (3, 1), start=[[1], [3], [9]])}, Depots(), envpg.UntilTerminal()
        )
        (learned,) = envpg.sweep(depots, steps=100_000, executor=threads)
    assert [(solution.seed, round(solution.cost, 6)) for solution in solutions] == [
        (3, 4),
        (4, 4),
        (3, 8),
        (4, 8),
    ]
    assert learned.policy(9.0) == learned.design["depots"].argmax()


def test_local_workers_from_the_command_line(tmp_path, capsys):
    (tmp_path / "mine.py").write_text("from problems import *\nproblem = leaving(4, envpg.UntilTerminal())\n")
    assert main(f"solve {tmp_path}/mine.py:problem --workers 1 --starts 3 --out {tmp_path}/run".split()) == 0
    assert "cost 4 at z=0.5" in capsys.readouterr().out


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="this system cannot fork")
def test_a_pool_that_would_hang_is_refused():
    with pytest.raises(envpg.InputError, match="spawn"):
        envpg.solve(hills(), executor=ProcessPoolExecutor(1, multiprocessing.get_context("fork")))


def test_an_environment_with_workers_of_its_own_runs_on_dask(client):
    def pendulum(workers):
        simulator = envpg.GymSimulator(
            lambda: gym.make("Pendulum-v1"), envpg.gym.set_classic, workers=workers
        )
        return envpg.Problem({"m": envpg.Real(0.5, 1.5)}, simulator, envpg.FiniteHorizon(10))

    (there,) = envpg.sweep(pendulum(3), steps=20_000, executor=client.get_executor())
    assert_same(there, envpg.solve(pendulum(0), steps=20_000))
