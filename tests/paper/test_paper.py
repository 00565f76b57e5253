import csv
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from problems import leaving

import envpg
from envpg.cli import main
from envpg.paper import experiment, figure
from envpg.relay import read_users


def test_the_generated_users_are_those_of_the_example_file():
    from_file = read_users(Path(__file__).parents[2] / "examples" / "users271.csv")
    np.testing.assert_allclose(experiment.paper_users().positions, from_file.positions, rtol=1e-14)


def test_the_command_writes_the_table_and_the_figure(tmp_path, monkeypatch, capsys):
    tiny = experiment.Budget(1, 100_000, 200_000, envpg.Oracle(iterations=400))
    panels = {name: (method, 1.0) for name, (method, _) in figure.PANELS.items()}
    monkeypatch.setattr(figure, "PANELS", panels)
    monkeypatch.setattr(experiment, "QUICK", tiny)
    monkeypatch.setattr(experiment, "cases", lambda *_: product(experiment.METHODS, [1.0], [0]))
    assert main(["paper", "--quick", "--out", str(tmp_path)]) == 0
    with (tmp_path / "table.csv").open() as file:
        table = {
            (row["method"], float(row["reliability"])): float(row["median"]) for row in csv.DictReader(file)
        }
    assert table["published Algorithm 1", 0.9] == 14.80
    best = table["exact", 1]
    assert best < table["published oracle", 1]
    assert all(best - 1e-4 <= table[method, 1] < 1.25 * best for method in experiment.METHODS)
    assert (tmp_path / "figure1.png").stat().st_size > 50_000
    assert "published oracle" in capsys.readouterr().out


def test_the_oracle_descends_to_a_known_optimum():
    assert envpg.solve(leaving(1.5625, envpg.UntilTerminal()), "oracle").design["z"] == pytest.approx(
        0.8, abs=1e-3
    )
