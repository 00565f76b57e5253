import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from envpg.errors import InputError
from envpg.relay import users
from envpg.relay.reading import read_users
from envpg.sheets import read_columns

CLEAN = "id,x,y,weight\nZoé,1.5,-2.25,3\nb,1234.5,0,0.5\n"
SEMICOLONS = CLEAN.replace(",", ";")
SAME_AS_CLEAN = {
    "clean": CLEAN,
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": SEMICOLONS.replace(".", ","),
    "quoted decimal commas": 'id,x,y,weight\n"Zoé","1,5","-2,25",3\nb,"1234,5",0,"0,5"',
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "case and spaces": CLEAN.replace("id,x,y,weight", "ID,X,Y,Weight").replace(",", " , "),
    "units": CLEAN.replace("x,y,weight", 'x (km),y [km],"Weight\n(kg)"'),
    "aliases": CLEAN.replace("id", "User ID").replace("weight", "weights"),
    "empty rows": CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "titles": '"Users, May\nx and y, in km\n\n' + SEMICOLONS,
    "sep line": "sep=~\n" + CLEAN.replace(",", "~"),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "one trailing separator": CLEAN.replace(",3", ",3,"),
    "other columns": ",height,weight,y,x,id,note\n0,9,3,-2.25,1.5,Zoé,average\n1,9,0.5,0,1234.5,b\n",
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "thousands points": SEMICOLONS.replace(".", ",").replace("1234", "1.234"),
    "thousands spaces": CLEAN.replace("1234", "1\u202f234"),
    "typeset minus": CLEAN.replace("-", "\u2212"),
}


@pytest.fixture
def read(tmp_path):
    def write_and_read(text, encoding="utf-8"):
        (tmp_path / "users.csv").write_bytes(text.encode(encoding))
        return read_users(tmp_path / "users.csv")

    return write_and_read


@pytest.mark.parametrize("form", SAME_AS_CLEAN)
def test_saved_forms_read_as_the_clean_file(read, form):
    result = read(SAME_AS_CLEAN[form])
    assert result.positions.tolist() == [[1.5, -2.25], [1234.5, 0]]
    assert result.weights.tolist() == [3, 0.5]
    assert result.ids == ("Zoé", "b")


@pytest.mark.parametrize(
    ("text", "positions", "weights", "ids"),
    [
        ("x,y\n1,2", [[1, 2]], [1], ("user-1",)),
        ("x;y\n1,234;2", [[1.234, 2]], [1], ("user-1",)),
        ("x\ty\n1,234\t2,5", [[1.234, 2.5]], [1], ("user-1",)),
        ("x;y;z\n1.234;2;0.5\n3;4;1", [[1.234, 2], [3, 4]], [1, 1], ("user-1", "user-2")),
        ('lat,lon,weight\n"51,987",5.123,"1,250.5"', [[51.987, 5.123]], [1250.5], ("user-1",)),
        (
            "id,x,y\na,1,2\nb,5,3\nTotal garage,2,9",
            [[1, 2], [5, 3], [2, 9]],
            [1] * 3,
            ("a", "b", "Total garage"),
        ),
        ("x,y,weight,id\n1,2,0,007\n1,2,5,007", [[1, 2]] * 2, [0, 5], ("007", "007")),
        ("id,x,y\na,1,2\n\n ,1,2", [[1, 2]] * 2, [1, 1], ("a", "user-2")),
    ],
)
def test_values_and_defaults(read, text, positions, weights, ids):
    result = read(text)
    assert (result.positions.tolist(), result.weights.tolist(), result.ids) == (positions, weights, ids)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", ": no users"),
        ("x,y\n,\n", ", line 1: no rows"),
        ("1,2\n3,4", ", line 1: no columns x and y, or lat and lon, in '1,2'"),
        ("Title\nx,z\n1,2", ", line 2: no column y in 'x,z'"),
        ("x (deg),y (deg)\n1,2", ", line 1: .* hold angles"),
        ("x (km),y (m)\n1,2", ", line 1: .* differ in unit"),
        ("x,y,X\n1,2,3", ", line 1: two columns give x, 'x' and 'X'"),
        ("x,y,user_weight\n1,2,3", ", line 1: column 'user_weight' looks like weights"),
        ("x,y,wieght\n1,2,3", ", line 1: column 'wieght' looks like weights"),
        ('Title\nx,y,id\n\n1,2,"a\nb"\n1,north,c', ", line 6: y 'north' is not a finite number"),
        ("x,y\nNaN,2", ", line 2: x 'NaN' is not a finite number"),
        ("x,y\n1_0,2", ", line 2: x '1_0' is not a finite number"),
        ("x,y\n1.234.567,2", ", line 2: x '1.234.567' is not a finite number"),
        ("x,y,weight\n1,2,inf", ", line 2: weight 'inf' is not a finite number"),
        ("x,y\n,2", ", line 2: x is empty"),
        ("x,y,weight\n1,2", ", line 2: weight is empty"),
        ("x,y,weight\n1,2,1\n1,2,-0.5", ", line 3: weight -0.5 is negative"),
        ("x,y,weight\n1,2,0", ", line 2: all weights are 0"),
        ("x;y\n1.234;2,5", ", line 2: x '1.234' is ambiguous"),
        ('x,y\n"1,234",2', ", line 2: x '1,234' is ambiguous"),
        ("x\ty\n1,234\t2", ", line 2: x '1,234' is ambiguous"),
        ("x;y;weight;area\n0;0;950;1,5\n9;0;1.200;2", ", line 3: weight '1.200' is ambiguous"),
        ("x;y;weight;area\n0;0;2,500;1.5\n9;0;1,200;2", ", line 2: weight '2,500' is ambiguous"),
        ("x\ty\tweight\n0\t0\t950\n9\t0\t1.000", ", line 3: weight '1.000' is ambiguous"),
        ("id,x,y,weight\na,1,2,5\nb,3,1,7\nNorth Total,2,2,12\nc,4,4,1", ", line 4: looks like a totals row"),
        ("id,x,y,weight\nTotal 2026,2,2,12\na,1,7,5\nb,3,1,7", ", line 2: looks like a totals row"),
        ("x,y\n1,234,2", ", line 2: '1,234,2' has more cells"),
        ("x,y,\n1,234,2", ", line 2: '1,234,2' has more cells"),
        ("x,y,note\n1,234,2,\n3,4,", ", line 2: '1,234,2,' has more cells"),
        ('x,y,id\n1,2,"a\n3,4,b', ", line 2: broken cell"),
        ("id,x,y\na,1,2\nTotal:,1,2", ", line 3: 'Total:' marks a totals row"),
        ("x,y,weight\n1,2,1\n3,4,1\n4,6,2", ", line 4: looks like a totals row"),
    ],
)
def test_faults_are_named_on_one_line(read, text, message):
    with pytest.raises(InputError, match=rf"users\.csv{message}") as caught:
        read(text)
    assert "\n" not in str(caught.value)


def test_corners_of_a_square_are_no_totals_row(read):
    assert len(read("x,y\n0,0\n1,0\n0,1\n1,1").ids) == 4


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_other_encodings_are_refused(read, encoding):
    with pytest.raises(InputError, match="as CSV UTF-8"):
        read(CLEAN, encoding)


@pytest.mark.parametrize(("name", "reason"), [("absent.csv", "No such file"), ("", "it is a folder")])
def test_unreadable_paths(tmp_path, name, reason):
    with pytest.raises(InputError, match=reason):
        read_users(tmp_path / name)


def test_limit_counts_users_and_stops_the_reading(read, monkeypatch):
    monkeypatch.setattr(users, "MAX_USERS", 2)
    assert len(read("x,y\n1,2\n\n\n3,4\n").ids) == 2
    for text in ("x,y\n1,2\n3,4\n5,6", 'x,y\n"never read' + "\n1,2" * 200):
        with pytest.raises(InputError, match="more than 2 users"):
            read(text)


def test_any_columns_by_title(tmp_path):
    (tmp_path / "year.csv").write_text("A year\ntime;LOAD (kW);sun\n0:00;1,5;0\n\n1:00;2;7\n")
    assert [column.tolist() for column in read_columns(tmp_path / "year.csv", "sun", "Load")] == [
        [0, 7],
        [1.5, 2],
    ]
    with pytest.raises(InputError, match="no column 'sunn': did you mean 'sun'"):
        read_columns(tmp_path / "year.csv", "Load", "sunn")


def test_a_column_is_not_taken_for_one_of_another_year_or_unit(tmp_path):
    (path := tmp_path / "load.csv").write_text("Load\nhour,load (2020),load (2030),sun (kW)\n1,15,30,2\n")
    assert read_columns(path, "Load (2030)")[0].tolist() == [30]
    with pytest.raises(InputError, match=r"no column 'sun \(MW\)': did you mean 'sun \(kW\)'"):
        read_columns(path, "sun (MW)")


def test_a_word_that_describes_the_rows_makes_none_a_total(tmp_path):
    for word in ("mean", "hourly total", "Husum"):
        (path := tmp_path / "sun.csv").write_text(
            "sun,kind\n" + "".join(f"{n},{word}\n" for n in (10, 25, 35, 9))
        )
        assert read_columns(path, "sun")[0].tolist() == [10, 25, 35, 9]


def test_a_gap_in_a_single_column_does_not_shift_the_series(tmp_path):
    (path := tmp_path / "load.csv").write_text("load\n10\n20\n\n40\n")
    with pytest.raises(InputError, match="line 4: in a single column"):
        read_columns(path, "load")
    path.write_text("load\n950\n1.200\n")
    with pytest.raises(InputError, match=r"line 3: load '1\.200' is ambiguous"):
        read_columns(path, "load")
    path.write_text("load\n\n10\n\n20\n\n40\n\n\n")
    assert read_columns(path, "load")[0].tolist() == [10, 20, 40]


def test_sample_matches_numpy():
    sample = Path(__file__).parents[2] / "examples" / "users271.csv"
    expected = np.loadtxt(sample, delimiter=",", skiprows=1)
    np.testing.assert_array_equal(read_users(sample).positions, expected, strict=True)


@pytest.mark.parametrize("seed", range(4))
def test_the_fast_reader_agrees_with_the_careful_one(read, monkeypatch, seed):
    def outcome(text):
        try:
            found = read(text)
        except InputError as error:
            return str(error)
        return found.positions.tolist(), found.weights.tolist(), found.ids

    rng, odd = (
        np.random.default_rng(seed),
        ["", " ", " 7 ", "1_0", "nan", "-1", "Total", "a", "#1", "1,5", "0x1", "\t"],
    )
    texts = []
    for _ in range(100):
        titles = rng.permutation(["x", "y", *rng.choice(["weight", "id", "note", ""], 2, replace=False)])
        cells = np.where(rng.random((3, 4)) < 0.1, rng.choice(odd, (3, 4)), rng.random((3, 4)).astype(str))
        rows = map(rng.choice([",", ";", "\t"]).join, [titles, *cells])
        texts.append("".join(row + rng.choice(["\n", "\n\n"], p=[0.9, 0.1]) for row in rows))
    fast = list(map(outcome, texts))
    monkeypatch.setattr("envpg.sheets.rows._plain_sheet", lambda *_: None)
    assert fast == list(map(outcome, texts))


def test_import_is_light():
    code = (
        "import sys, envpg; envpg.relay.read_users, envpg.relay.Site; assert not "
        "{'jax', 'pandas'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
