import json

import pytest

import envpg
from envpg.cli import main

FILE = """
import jax.numpy as jnp
import envpg
from problems import Cart, cart, lottery

class Brittle(Cart):
    def step(self, state, action, design, key):
        step = super().step(state, action, design, key)
        return step._replace(cost=step.cost + 0 * jnp.sqrt(design["gain"] - 1.25))

class Deaf(Cart):
    def step(self, state, action, design, key):
        return envpg.Step(state, 1.0)

model = lottery()
brittle = envpg.Problem(cart().design, Brittle(), cart().objective, cart().build_cost)
deaf = envpg.Problem(cart().design, Deaf(), cart().objective)

def broken():
    return 1 / 0
"""


@pytest.fixture(autouse=True)
def _users_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(FILE)


def test_solve_a_model(capsys):
    assert main(["solve", "mine.py:lottery", "--out", "run", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["cost"] == envpg.load("run").cost == pytest.approx(1.5)


def test_a_failed_solve_keeps_its_progress(capsys):
    assert main(["solve", "mine.py:brittle", "--out", "run", "--steps", "200000"]) == 1
    assert "at gain=1.2" in capsys.readouterr().err
    assert envpg.load("run").status == "failed"


@pytest.mark.parametrize(("name", "status", "start"), [("model", 0, "ok"), ("deaf", 2, "not ok\n- fault")])
def test_check(name, status, start, capsys):
    assert main(["check", f"mine.py:{name}", "--quick"]) == status
    assert capsys.readouterr().out.startswith(start)


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("mine.py", "as in cart.py:problem"),
        ("other.py:model", "existing Python file"),
        ("mine.py:modle", "it has model, brittle, deaf"),
        ("mine.py:broken", "ZeroDivisionError at mine.py, line 20"),
    ],
)
def test_a_bad_target_is_named(target, message, capsys, tmp_path):
    assert main(["solve", target, "--out", "run"]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_force_replaces_a_whole_run_but_never_with_a_failure(tmp_path):
    (tmp_path / "users.csv").write_text("x,y\n0,0\n")
    main(["relay", "users.csv", "--base", "2,0", "--relays", "1", "--out", "run"])
    assert main(["solve", "mine.py:model", "--out", "run", "--force"]) == 0
    assert not (tmp_path / "run" / "relays.csv").exists()
    assert main(["solve", "mine.py:brittle", "--out", "run", "--steps", "200000", "--force"]) == 1
    assert (envpg.load("run").status, envpg.load("run/failed").status) == ("solved", "failed")


def test_a_stop_before_the_search_says_how_to_go_on(tmp_path, capsys):
    (tmp_path / "stopped.py").write_text("import signal\nsignal.raise_signal(signal.SIGTERM)\n")
    assert main(["solve", "stopped.py:problem", "--out", "run"]) == 130
    assert "envpg resume" in capsys.readouterr().err
    assert main(["resume", "run", "mine.py:model"]) == 0
