"""Runs that are killed, interrupted or short of disk."""

import errno
import json
import os
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from problems import cart, line, repair

import envpg
from envpg.cli import main
from envpg.relay import planner, resume_plans, write_plans
from envpg.runs import checkpoints

LIMITED = replace(repair(), constraints={"uptime": envpg.Constraint("down", at_most=0.125)})
CASES = {"learn": (cart(), {"steps": 200_000}), "exact": (LIMITED, {})}


class Killed(BaseException):
    pass


def at_record(number, action):
    seen = []

    def callback(record):
        seen.append(record)
        if len(seen) == number:
            action()

    return callback


def die():
    raise Killed


def arrays(run):
    result = json.loads((run / "result.json").read_text())
    saved = {
        f"{file}/{name}": array
        for file in ("policy", "history")
        for name, array in np.load(run / f"{file}.npz").items()
    }
    return saved | {name: json.dumps(result[name]) for name in result.keys() - {"seconds"}}


@pytest.fixture(autouse=True)
def _checkpoint_every_heat(monkeypatch):
    monkeypatch.setattr(checkpoints, "INTERVAL", 0)
    monkeypatch.setattr(checkpoints, "SHARE", np.inf)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """What each run writes when nothing disturbs it."""
    folders = {name: tmp_path_factory.mktemp(name) for name in CASES}
    for name, (problem, options) in CASES.items():
        envpg.solve(problem, out=folders[name], **options)
    return {name: arrays(folder) for name, folder in folders.items()}


def killed(run, name="learn", record=30):
    problem, options = CASES[name]
    with pytest.raises(Killed):
        envpg.solve(problem, out=run, callback=at_record(record, die), **options)
    return problem


@pytest.mark.parametrize(("name", "record"), [("learn", 30), ("exact", 1)])
def test_a_resumed_run_equals_a_whole_one_bit_for_bit(name, record, whole, tmp_path):
    problem = killed(tmp_path, name, record)
    with pytest.raises(envpg.InputError, match="unfinished"):
        envpg.solve(problem, out=tmp_path)
    envpg.resume(tmp_path, problem)
    np.testing.assert_equal(arrays(tmp_path), whole[name])
    assert not (tmp_path / "checkpoints").exists()
    assert envpg.resume(tmp_path, problem).status == "solved"


def test_sigkill_in_the_middle_of_a_checkpoint(whole, tmp_path):
    (tmp_path / "mine.py").write_text(
        f"""
import os, signal, sys
sys.path.insert(0, {str(Path(__file__).parents[1])!r})
from envpg.runs import checkpoints
from problems import cart

checkpoints.INTERVAL, checkpoints.SHARE, flush, writes = 0, float("inf"), os.fsync, []

def dying(descriptor):
    writes.append(flush(descriptor))
    if len(writes) == 5:
        os.ftruncate(descriptor, 1000)
        os.kill(os.getpid(), signal.SIGKILL)

os.fsync, problem = dying, cart()
"""
    )
    command = [sys.executable, "-m", "envpg", "solve", "mine.py:problem", "--steps", "200000", "--out", "run"]
    assert subprocess.run(command, cwd=tmp_path).returncode == -signal.SIGKILL
    assert list((tmp_path / "run" / "checkpoints").glob(".*partial"))
    envpg.resume(tmp_path / "run", cart())
    np.testing.assert_equal(arrays(tmp_path / "run"), whole["learn"])


def test_ctrl_c_returns_the_best_so_far_and_can_be_resumed(whole, tmp_path):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job begins deaf to it.
    problem, options = CASES["learn"]
    stopped = envpg.solve(
        problem, out=tmp_path, callback=at_record(100, lambda: signal.raise_signal(signal.SIGINT)), **options
    )
    assert (stopped.status, len(stopped.history.cost), envpg.load(tmp_path).status) == (
        "interrupted",
        100,
        "interrupted",
    )
    assert stopped.cost == pytest.approx(envpg.evaluate(problem, stopped.design, stopped).cost, rel=0.01)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    envpg.resume(tmp_path, problem)
    np.testing.assert_equal(arrays(tmp_path), whole["learn"])


def test_a_truncated_checkpoint_gives_way_to_the_one_before(whole, tmp_path):
    problem, seen = killed(tmp_path), []
    os.truncate(tmp_path / "checkpoints" / "state-000030.npz", 5_000)
    with pytest.warns(UserWarning, match="state-000030.npz is damaged"):
        envpg.resume(tmp_path, problem, callback=seen.append)
    assert len(seen) == len(whole["learn"]["history/cost"]) - 29
    np.testing.assert_equal(arrays(tmp_path), whole["learn"])


def test_a_full_disk_leaves_the_last_checkpoint_usable(whole, tmp_path, monkeypatch):
    problem = killed(tmp_path)

    def full(file, **_):
        if hasattr(file, "write"):
            file.write(b"PK")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(np, "savez", full)
        with (
            pytest.warns(UserWarning, match="No space left"),
            pytest.raises(OSError, match="No space left") as caught,
        ):
            envpg.resume(tmp_path, problem)
    assert "resume" in caught.value.__notes__[-1]
    envpg.resume(tmp_path, problem)
    np.testing.assert_equal(arrays(tmp_path), whole["learn"])


def test_another_problem_is_refused_and_nothing_is_lost(tmp_path, capsys):
    problem = killed(tmp_path)
    with pytest.raises(envpg.InputError, match="another problem"):
        envpg.resume(tmp_path, replace(problem, build_cost=lambda design: design["gain"]))
    with pytest.raises(envpg.InputError, match="method must be"):
        envpg.solve(problem, "best", out=tmp_path, force=True)
    assert main(["resume", str(tmp_path)]) == 2
    assert "FILE.py:NAME" in capsys.readouterr().err
    assert (tmp_path / "checkpoints" / "state-000030.npz").exists()


def test_an_environment_goes_on_from_its_design_and_networks_with_new_episodes(tmp_path):
    simulator = envpg.GymSimulator(lambda: gym.make("Pendulum-v1"), envpg.gym.set_classic)
    problem = envpg.Problem(
        {"l": envpg.Real(0.5, 1.5)}, simulator, envpg.FiniteHorizon(20), lambda design: -1e4 * design["l"]
    )
    before = []

    def watch(record):
        before.append(record)
        if len(before) == 60:
            die()

    with pytest.raises(Killed):
        envpg.solve(problem, steps=20_000, out=tmp_path, callback=watch)
    solution = envpg.resume(tmp_path, problem)
    path = solution.history.design["l"]
    assert (solution.status, path[:60].tolist()) == ("solved", [record.design["l"] for record in before])
    assert abs(path[60] - path[59]) < 0.05 < path[59] - 1


def test_a_curve_of_plans_resumes_without_its_input(tmp_path, monkeypatch):
    plan, planned = planner.plan_relays, []

    def mortal(site, **options):
        planned.append(site.relays)
        return die() if planned == [2, 3] else plan(site, **options)

    monkeypatch.setattr("envpg.relay.runs.plan_relays", mortal)
    with pytest.raises(Killed):
        write_plans(line(6, 2), tmp_path, counts=[2, 3])
    assert [row["cost"] for row in resume_plans(tmp_path)["curve"]] == pytest.approx([12, 9])
    assert planned == [2, 3, 3]
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "curve.csv",
        "curve.png",
        "relays-2",
        "relays-3",
        "report.html",
        "result.json",
    ]
