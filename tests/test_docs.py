"""The manual's examples run as written."""

import re
import shlex
from pathlib import Path

import pytest

from envpg.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def programs(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def commands(page):
    """Indented lines that begin with envpg, other than forms with a RUN to fill in."""
    lines = re.findall(r"^    envpg (.*)", page.read_text(encoding="utf-8").replace("\\\n", ""), re.MULTILINE)
    return [shlex.split(line) for line in lines if "RUN" not in line]


@pytest.mark.parametrize("page", list(filter(programs, PAGES)), ids=lambda page: page.name)
def test_a_pages_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "pump.py").write_text(programs(page)[0], encoding="utf-8")
    exec(compile("\n".join(programs(page)), page.name, "exec"), {})
    assert [main(command) for command in commands(page)] == [0] * len(commands(page))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        text = (page.parent / (file or page.name)).read_text(encoding="utf-8")
        headings = [title.lower().replace(" ", "-") for title in re.findall(r"^#+ (.*)", text, re.MULTILINE)]
        assert anchor in ["", *headings]


def test_the_theory_page_names_tests_that_exist():
    tests = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("tests/**/test_*.py"))
    named = re.findall(r"`(test_\w+)`", (ROOT / "docs" / "theory.md").read_text(encoding="utf-8"))
    assert named
    assert [name for name in named if f"def {name}(" not in tests] == []
