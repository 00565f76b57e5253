"""A run belongs to one problem, and a folder to one run at a time."""

import json
import os
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import jax.numpy as jnp
import numpy as np
import pytest
from problems import cart, leaving, line, repair

import envpg
from envpg.cli import main
from envpg.relay import resume_plans, write_plans
from envpg.runs import checkpoints

HERE = Path(__file__).parent


def priced(price):
    return leaving(price, envpg.UntilTerminal())


class Killed(BaseException):
    pass


def dying(progress):
    def callback(record):
        if record.progress >= progress:
            raise Killed

    return callback


@pytest.fixture(autouse=True)
def _checkpoint_every_heat(monkeypatch):
    monkeypatch.setattr(checkpoints, "INTERVAL", 0)
    monkeypatch.setattr(checkpoints, "SHARE", np.inf)


def test_a_live_run_holds_its_folder_against_every_other_writer(tmp_path):
    other, refused = envpg.solve(priced(16)), []
    writers = [
        lambda: envpg.solve(priced(16), out=tmp_path, force=True),
        lambda: envpg.solve(priced(16), checkpoints=tmp_path),
        lambda: envpg.resume(tmp_path, priced(4)),
        lambda: other.save(tmp_path, force=True),
        lambda: write_plans(line(6, 2), tmp_path, force=True),
    ]

    def meanwhile(record):
        for write in writers:
            with pytest.raises(envpg.InputError, match="in use by a run that is still going"):
                write()
            refused.append(write)

    envpg.solve(priced(4), out=tmp_path, callback=meanwhile)
    assert set(refused) == set(writers)
    assert envpg.load(tmp_path).cost == pytest.approx(4)
    assert not list(tmp_path.glob(".*"))


WAITING = f"""
import sys
sys.path.insert(0, {str(HERE.parent)!r})
import envpg
from envpg.driver import loop
from problems import leaving

record = loop._record

def waiting(*arguments):
    loop._record = record
    print("going", flush=True)
    sys.stdin.readline()
    return record(*arguments)

loop._record, problem = waiting, leaving(9, envpg.UntilTerminal())
"""


@pytest.mark.parametrize(("number", "status"), [(signal.SIGKILL, -9), (signal.SIGTERM, 130)])
def test_another_process_holds_the_folder_until_it_is_killed_or_terminated(number, status, tmp_path, capsys):
    (tmp_path / "mine.py").write_text(WAITING)
    (tmp_path / "users.csv").write_text("x,y\n0,0\n")
    run = tmp_path / "run"
    command = [sys.executable, "-m", "envpg", "solve", f"{tmp_path}/mine.py:problem", "--out", run]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as first:
        assert first.stdout.readline() == "going\n"
        assert main(f"relay {tmp_path}/users.csv --base 2,0 --relays 1 --out {run} --force".split()) == 2
        assert "still going" in capsys.readouterr().err
        for _ in range(2):  # A scheduler may signal both the process and its group.
            os.kill(first.pid, number)
        first.communicate("\n")
    assert first.returncode == status
    if number == signal.SIGTERM:
        assert (envpg.load(run).status, envpg.load(run).cost) == ("interrupted", pytest.approx(6))
    assert envpg.resume(run, priced(9)).cost == pytest.approx(6)


def test_a_saved_solution_is_not_overwritten_by_the_unfinished_run_that_it_replaced(tmp_path):
    with pytest.raises(Killed):
        envpg.solve(priced(4), out=tmp_path, callback=dying(0))
    other = envpg.solve(priced(16))
    with pytest.raises(envpg.InputError, match="unfinished run"):
        other.save(tmp_path)
    other.save(tmp_path, force=True)
    with pytest.raises(envpg.InputError, match="another problem"):
        envpg.resume(tmp_path, priced(4))
    assert envpg.load(tmp_path).cost == pytest.approx(8)


def bounded(name="down", bound=0.125):
    def tables(design):
        plain = repair().dynamics.tables(design)
        return plain.replace(
            auxiliary_costs=plain.auxiliary_costs | {"up": 1 - plain.auxiliary_costs["down"]}
        )

    limits = {"share": envpg.Constraint(name, at_most=bound)}
    return replace(repair(), dynamics=envpg.TabularModel(tables), constraints=limits)


OTHERS = {
    "dynamics": (priced(4), priced(5)),
    "build cost": (
        priced(4),
        replace(priced(4), build_cost=lambda design: design["z"] * (design["z"] > 0.9)),
    ),
    "bounds": (priced(4), replace(priced(4), design={"z": envpg.Real(0.05, 0.99)})),
    "start": (priced(4), replace(priced(4), design={"z": envpg.Real(0.05, 1, start=0.9)})),
    "objective": (leaving(4, envpg.Discounted(0.9)), leaving(4, envpg.Discounted(0.8))),
    "which cost is bounded": (bounded("down", 0.85), bounded("up", 0.85)),
}


@pytest.mark.parametrize("change", OTHERS)
def test_a_finished_run_or_checkpoint_is_refused_for_another_problem(change, tmp_path):
    problem, other = OTHERS[change]
    solution = envpg.solve(problem, checkpoints=tmp_path / "states")
    solution.save(tmp_path / "run")
    with pytest.raises(envpg.InputError, match="another problem"):
        envpg.resume(tmp_path / "run", other)
    with pytest.raises(envpg.InputError, match="another problem"):
        envpg.solve(other, checkpoints=tmp_path / "states")
    assert envpg.resume(tmp_path / "run", problem).cost == solution.cost


def test_the_commands_refuse_another_problem_or_kind_of_run(tmp_path, capsys):
    (tmp_path / "mine.py").write_text("from problems import *\nproblem = leaving(5, envpg.UntilTerminal())\n")
    envpg.solve(priced(4), out=tmp_path / "solved")
    write_plans(line(6, 2), tmp_path / "planned")
    for run, message in (("solved", "another problem"), ("planned", "is a relay run")):
        assert main(["resume", str(tmp_path / run), f"{tmp_path}/mine.py:problem"]) == 2
        assert message in capsys.readouterr().err
    with pytest.raises(envpg.InputError, match="run of a Problem"):
        resume_plans(tmp_path / "solved")
    with pytest.warns(UserWarning, match="not this problem's"):
        envpg.load(tmp_path / "solved", cart())


PRICE = [4.0]


class Leaving(envpg.Model):
    def action_values(self, design, future):
        z = design["z"]
        return jnp.array([[1 + PRICE[0] * z**2 + (1 - z) * future[0] + z * future[1]], [0]])

    def start(self, design):
        return jnp.array([1.0, 0.0])

    def valid(self, design):
        return jnp.ones((2, 1), bool)

    def terminal(self, design):
        return jnp.array([False, True])

    def simulator(self, design):
        raise NotImplementedError


def test_a_model_that_reads_a_global_answers_for_its_present_value(tmp_path):
    problem = replace(priced(4), dynamics=Leaving())
    assert envpg.solve(problem, out=tmp_path).cost == pytest.approx(4)
    PRICE[0] = 25.0
    assert envpg.solve(problem).cost == pytest.approx(10)
    with pytest.raises(envpg.InputError, match="another problem"):
        envpg.resume(tmp_path, problem)


def test_a_problem_follows_its_own_dict_and_no_other():
    design = {"z": envpg.Real(0.05, 1)}
    problem = replace(priced(4), design=design)
    design["z"] = envpg.Real(0.8, 1)
    assert envpg.solve(problem).design["z"] == pytest.approx(0.5)
    problem.design["z"] = envpg.Real(0.6, 1)
    assert envpg.solve(problem).design["z"] == pytest.approx(0.6)


def test_a_run_from_before_fingerprints_is_measured_again(tmp_path):
    shutil.copytree(HERE / "format-1", tmp_path, dirs_exist_ok=True)
    assert envpg.resume(tmp_path, cart()).cost == json.loads((tmp_path / "result.json").read_text())["cost"]
    with pytest.raises(envpg.InputError, match=r"another problem: its answer cost 2\.5"):
        envpg.resume(tmp_path, replace(cart(), build_cost=lambda design: design["gain"]))


def test_such_a_run_is_refused_once_the_bound_that_held_it_is_eased(tmp_path):
    narrow = replace(priced(4), design={"z": envpg.Real(0.05, 0.3)})
    replace(envpg.solve(narrow), fingerprint=None).save(tmp_path)
    assert envpg.resume(tmp_path, narrow).on_bounds == {"z": "high"}
    with pytest.raises(envpg.InputError, match="the bound that held z back"):
        envpg.resume(tmp_path, priced(4))


class Oven(gym.Env):
    """The last of 40 steps pays a fee, which is charged only if every choice before it was 1."""

    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)
    size, days = 0.5, 0

    def __init__(self, price=1.0, fee=0.1, weather=0.0):
        self.price, self.fee, self.weather = price, fee, weather

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.streak, self.days = 0, 0, self.days + 1
        return np.float32([0]), {}

    def step(self, action):
        self.time, self.streak = self.time + 1, self.streak + action
        cost = 1 - action + self.price * (self.size - 0.3) ** 2 + self.fee * (self.streak == 40)
        return np.float32([0]), -cost - self.weather * (self.days % 3), False, False, {}


def oven(**settings):
    simulator = envpg.GymSimulator(
        lambda: Oven(**settings), lambda env, design: setattr(env, "size", design["size"])
    )
    return envpg.Problem({"size": envpg.Real(0, 1)}, simulator, envpg.FiniteHorizon(40))


@pytest.mark.parametrize("change", [{"price": 1.1}, {"fee": 0.2}], ids=["any step", "only a good policy's"])
def test_a_changed_environment_is_refused(change, tmp_path):
    with pytest.raises(Killed):
        envpg.solve(oven(), steps=40_000, checkpoints=tmp_path / "states", callback=dying(0.9))
    with pytest.raises(envpg.InputError, match="another problem"):
        envpg.solve(oven(**change), steps=40_000, checkpoints=tmp_path / "states")
    solution = envpg.solve(oven(), steps=40_000, checkpoints=tmp_path / "states")
    solution.save(tmp_path / "run")
    with pytest.raises(envpg.InputError, match="another problem"):
        envpg.solve(oven(**change), steps=40_000, checkpoints=tmp_path / "states")
    with pytest.raises(envpg.InputError, match="another problem"):
        envpg.resume(tmp_path / "run", oven(**change))
    again = envpg.solve(oven(), steps=40_000, checkpoints=tmp_path / "states")
    assert envpg.resume(tmp_path / "run", oven()).cost == again.cost == solution.cost


def test_an_environment_that_remembers_its_episodes_can_still_be_resumed(tmp_path):
    with pytest.raises(Killed):
        envpg.solve(oven(weather=0.01), steps=40_000, out=tmp_path, callback=dying(0.5))
    assert envpg.resume(tmp_path, oven(weather=0.01)).status == "solved"
