import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import envpg

EXAMPLES = Path(__file__).parents[1] / "examples"


def example(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


@pytest.mark.parametrize("name", ["spring_chain", "microgrid", "pendulum", "hopper"])
def test_a_simulator_passes_the_short_probes(name):
    assert (
        str(envpg.check(example(name)["problem"], steps=0)) == "ok: the design can be perturbed once per step"
    )


def test_service_rates_just_meet_their_bound_on_loss():
    solution = envpg.solve(example("service_rates")["problem"], envpg.Exact(starts=1, moves=0))
    assert (solution.status, solution.constraints["loss"].value) == ("solved", pytest.approx(0.001, rel=1e-4))
    assert solution.design["rates"].sum() > 1  # the rate of arrivals


def test_the_inventory_orders_up_to_its_storage():
    solution = envpg.solve(example("inventory")["problem"])
    assert solution.policy(0) == solution.design["storage"]


def test_the_islands_dispatch_balances(tmp_path, monkeypatch):
    hours = np.arange(240)
    load, sun = 900 + 300 * np.cos(hours / 5), 800 * np.sin(2 * np.pi * (hours - 6) / 24).clip(0)
    np.savetxt(
        tmp_path / "year.csv",
        np.column_stack([sun, load]),
        delimiter=";",
        header="Ten days\nPpv1k;Load",
        comments="",
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["island.py", "year.csv", "--steps", "100000"])
    example("island")["main"]()
    year = np.genfromtxt("dispatch.csv", delimiter=",", names=True)
    supplied = year["solar"] + year["generator"] + year["discharge"] + year["unserved"]
    np.testing.assert_allclose(supplied - year["charge"] - year["curtailed"], load, rtol=1e-6)
    stored = np.cumsum(0.95 * year["charge"] - year["discharge"] / 0.95)
    np.testing.assert_allclose(stored / stored.max(), year["level"] / year["level"].max(), atol=1e-6)
    assert min(year[name].min() for name in year.dtype.names) >= 0
