import csv
import json

import numpy as np
import pytest

from envpg.cli import main

USERS = "id,x,y,weight\nAnn,0,0,2\n=1+1,4,0,1\nZoë,0,4,1\n"


@pytest.fixture
def relay(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*options, users=USERS, base="7,5", out="run", file="users.csv"):
        (tmp_path / file).write_text(users, encoding="utf-8")
        return main(["relay", file, "--base", base, "--relays", "1", "--out", out, *options])

    return run


def rows(path):
    return list(csv.reader(path.read_text(encoding="utf-8").splitlines()))


def test_a_run_writes_its_folder(relay, tmp_path, capsys):
    assert relay() == 0
    run = tmp_path / "run"
    assert capsys.readouterr().out.startswith("Cost 32 per message")
    files = [
        "history.npz",
        "plan.geojson",
        "plan.png",
        "policy.npz",
        "relays.csv",
        "report.html",
        "result.json",
        "routes.csv",
    ]
    assert sorted(path.name for path in run.iterdir()) == files
    header, (name, x, y, *rest) = rows(run / "relays.csv")
    assert rest == ["False", "3", "1.0", "base-1"]
    assert (header, name, float(x), float(y)) == (
        ["id", "x", "y", "fixed", "users", "load", "to"],
        "relay-1",
        pytest.approx(4),
        pytest.approx(3),
    )
    _, _, length, hops, cost, path = rows(run / "routes.csv")[1]
    assert (float(length), hops, float(cost), path) == (
        pytest.approx(5),
        "2",
        pytest.approx(38),
        "relay-1 > base-1",
    )
    assert [row[:2] for row in rows(run / "routes.csv")] == [
        ["from", "to"],
        ["Ann", "relay-1"],
        ["'=1+1", "relay-1"],
        ["Zoë", "relay-1"],
        ["relay-1", "base-1"],
    ]
    result = json.loads((run / "result.json").read_text())
    assert (result["format"], result["status"], result["cost"]) == (3, "solved", pytest.approx(32))
    np.testing.assert_allclose(np.load(run / "history.npz")["design/relays"][-1], [[4, 3]])


def test_json_and_a_negative_base(relay, capsys):
    assert relay("--json", base="-5,-3") == 0
    captured = capsys.readouterr()
    np.testing.assert_allclose(json.loads(captured.out)["design"]["relays"], [[-2, -1]])
    assert captured.err == ""


def test_no_plan_exits_with_1_and_partial_coverage_lists_who_is_left_out(relay, tmp_path, capsys):
    users = "name,x,y\n=far,-4,0\neast,4,0\nnear,0,1\n"
    assert relay("--access-range", "3", users=users, base="0,0") == 1
    assert "--access-range 4.01 would do" in capsys.readouterr().err
    assert relay("--access-range", "3", "--partial", "--force", users=users + "more,4,0\n", base="0,0") == 0
    assert rows(tmp_path / "run" / "left_out.csv")[1:] == [["'=far", "-4.0", "0.0", "1.0"]]


def test_a_run_is_replaced_only_by_force(relay, tmp_path, capsys):
    relay()
    (tmp_path / "run" / "notes.txt").write_text("mine")
    before = (tmp_path / "run" / "relays.csv").read_text()
    assert relay(base="1,1") == 2
    assert "--force" in capsys.readouterr().err
    assert (tmp_path / "run" / "relays.csv").read_text() == before
    assert relay("--force", base="1,1") == 0
    assert (tmp_path / "run" / "relays.csv").read_text() != before
    assert (tmp_path / "run" / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("options", "changes", "message"),
    [
        ([], {"users": "x,z\n1,2\n"}, "users.csv"),
        ([], {"users": "x,y\n1,2\nNaN,3\n"}, "users.csv, line 3"),
        ([], {"users": "x,y,weight\n1,2,-1\n"}, "users.csv, line 2"),
        ([], {"users": "x,y\n"}, "users.csv"),
        (["--reliability", "0"], {}, "--reliability must lie in (0, 1]"),
        (["--reliability", "nan"], {}, "--reliability must lie in (0, 1]"),
        (["--reliability", "high"], {}, "--reliability"),
        (["--hop-cost", "-1"], {}, "--hop-cost must be"),
        (["--relays", "0"], {}, "--relays must be"),
        (["--steps", "5"], {}, "--steps"),
        (["--method", "best"], {}, "--method"),
        (["--relays", "5..3"], {}, "a rising range"),
        (["--partial"], {}, "--partial leaves out users beyond the access range"),
        (["--access-range", "0"], {}, "--access-range must be"),
        (["--weight-column", "mass"], {}, "no column 'mass'"),
        (["--workers", "2", "--scheduler", "127.0.0.1:1"], {}, "not both"),
        ([], {"base": "7"}, "--base must be two numbers"),
        ([], {"out": "users.csv/run"}, "Cannot write to users.csv/run"),
        (["--force"], {"out": ".", "file": "routes.csv"}, "routes.csv is the input"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(relay, tmp_path, capsys, options, changes, message):
    assert relay(*options, **changes) == 2
    out, err = capsys.readouterr()
    assert message in err
    assert (out, err.count("\n"), len(list(tmp_path.iterdir()))) == ("", 1, 1)


@pytest.mark.parametrize(
    ("options", "air"),
    [((), ""), (("--air-to-ground", "urban", "--unit-metres", "100"), "ceiling frequency metres")],
)
def test_the_saved_keys_do_not_follow_renames_in_the_code(relay, tmp_path, options, air):
    assert relay(*options) == 0
    result = json.loads((tmp_path / "run" / "result.json").read_text(encoding="utf-8"))
    assert (
        " ".join(result["site"])
        == (
            "users equal_weights axes bases fixed no_fly relays reliability sharpness hop_cost direct "
            "exponent "
            f"backhaul_weight access_range backhaul_range min_separation partial air_to_ground {air}"
        ).strip()
    )
    assert result["plan"]["doubts"] == []
