import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from problems import Clock, Depots, cart, clock, lottery

import envpg


def test_a_network_policy_acts_the_same_in_a_new_process(tmp_path):
    solution = envpg.solve(cart(), steps=200_000)
    solution.save(tmp_path / "run")
    program = f"import envpg; print(envpg.load({str(tmp_path / 'run')!r}).policy([0.7]).item())"
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout
    assert float(printed) == solution.policy([0.7]).item()

    loaded = envpg.load(tmp_path / "run")
    assert repr(loaded) == repr(solution)
    np.testing.assert_equal(vars(loaded.history), vars(solution.history))
    with pytest.raises(envpg.InputError, match="force=True"):
        solution.save(tmp_path / "run")


def test_a_policy_that_needs_its_simulator_says_so(tmp_path):
    problem = envpg.Problem({"depots": envpg.Points(3, 0, 10)}, Depots(), envpg.UntilTerminal())
    solution = envpg.solve(problem, envpg.Learn(search=False), steps=20_000)
    solution.save(tmp_path / "first")
    envpg.load(tmp_path / "first").save(tmp_path / "copy")
    with pytest.raises(envpg.InputError, match=r"load\(folder, problem\)"):
        envpg.load(tmp_path / "copy").policy(1.0)
    policy = envpg.load(tmp_path / "copy", problem).policy
    assert [policy(place) for place in range(10)] == [solution.policy(place) for place in range(10)]


def test_a_damaged_or_newer_run_is_refused(tmp_path):
    envpg.solve(lottery()).save(tmp_path)
    (tmp_path / "policy.npz").write_bytes((tmp_path / "policy.npz").read_bytes()[:50])
    with pytest.raises(envpg.InputError, match="not a whole envpg run"):
        envpg.load(tmp_path)
    (tmp_path / "result.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(envpg.InputError, match="upgrade envpg"):
        envpg.load(tmp_path)


@pytest.mark.filterwarnings("error:.*not this problem's")
def test_a_run_of_format_3_still_opens():
    run = Path(__file__).with_name("format-3")
    solution = envpg.load(run, clock())
    assert (solution.idle, solution.cost_interval.trusted) == (("unused",), True)
    actions = [
        solution.policy([Clock.NOON + seconds], time=0, mask=[1, 1, free])
        for seconds, free in ((-20, 0), (20, 0), (20, 1))
    ]
    assert actions == [0, 1, 2]
    assert envpg.resume(run, clock()).cost == solution.cost == pytest.approx(0.5, abs=0.03)


def test_a_run_of_format_2_still_opens():
    solution = envpg.load(Path(__file__).with_name("format-2"))
    effort, gain = solution.constraints["effort"], solution.design["gain"]
    assert (solution.status, effort.at_most, effort.met, list(solution.gradient)) == (
        "solved",
        0.25,
        True,
        ["gain", "spare"],
    )
    # Playing the saved policy by hand gives the saved effort.
    state, total = np.ones(1), 0.0
    for step in range(100):
        action = solution.policy(state)
        state, total = state + gain * action, total + 0.9**step * action @ action
    assert total == pytest.approx(effort.value, rel=1e-3)


def test_a_run_of_format_1_still_opens():
    solution = envpg.load(Path(__file__).with_name("format-1"))
    assert solution.design["gain"] == pytest.approx(1, abs=0.1)
    assert solution.policy([1.0]) == pytest.approx([-0.5], abs=0.05)
    assert solution.history.design["gain"][-1] == solution.design["gain"]
