import html
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from problems import repair

import envpg
from envpg.cli import main
from envpg.relay import Site, Users, write_plans

HOSTILE = '<img src="http://127.0.0.1:9/x" onerror="alert(1)"><b id="planted">$\\x$'
BROWSER = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")


@pytest.fixture(scope="module")
def solution():
    limited = replace(repair(), constraints={HOSTILE: envpg.Constraint("down", at_most=0.125)})
    design = {**limited.design, HOSTILE: envpg.Choice([HOSTILE]), "cost": envpg.Real(0, 1, 2)}
    return envpg.solve(
        replace(limited, design=design, build_cost=lambda design: design["cost"].sum()),
        envpg.Exact(starts=1, moves=1),
    )


@pytest.fixture(scope="module")
def pages(solution, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    solution.save(folder / "solved")
    users = Users.at([[-4, 0], [4, 0], [0, 1]], ids=[HOSTILE, "east", "near"])
    write_plans(Site(users, (0, 0), 1, access_range=3), folder / "plans", counts=[1])
    return [folder / name / "report.html" for name in ("solved", "plans/relays-1", "plans")]


@pytest.mark.skipif(BROWSER is None, reason="no Chromium is installed")
def test_in_a_browser_names_stay_text_and_nothing_is_fetched(pages):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=BROWSER)
        # Without the page's own policy, which would hide a request that its markup makes.
        tab, requests = browser.new_page(viewport={"width": 375, "height": 700}, bypass_csp=True), []
        tab.on("request", lambda request: requests.append(request.url))
        for page in pages:
            tab.goto(page.as_uri())
            assert tab.locator("#planted, script").count() == 0
            assert (HOSTILE in tab.inner_text("body")) == (page != pages[-1])
            assert tab.evaluate(
                "document.images.length && [...document.images].every(image => image.naturalWidth)"
            )
            assert tab.evaluate("document.documentElement.scrollWidth") <= 375
        browser.close()
    assert [url for url in requests if not url.startswith("data:")] == [page.as_uri() for page in pages]


def test_the_answer_comes_first_and_the_page_can_be_rebuilt(pages):
    for page in pages:
        before = page.read_text(encoding="utf-8")
        page.unlink()
        assert main(["report", str(page.parent)]) == 0
        assert (
            page.read_text(encoding="utf-8").partition("data:image/svg")[0]
            == before.partition("data:image/svg")[0]
        )
    text = pages[0].read_text(encoding="utf-8")
    places = [
        text.index(part)
        for part in ("<h1>Cost 0.405", "On a bound: cost[0]", "<h2>Constraints", "Gradient norm")
    ]
    assert places == sorted(places)


def test_a_run_of_format_1_gets_a_report(tmp_path):
    shutil.copytree(Path(__file__).parent / "format-1", tmp_path / "run")
    assert main(["report", str(tmp_path / "run")]) == 0
    assert "95% confidence" in (tmp_path / "run" / "report.html").read_text(encoding="utf-8")


def test_figures_a_notebook_and_a_data_frame(solution):
    assert [axes.get_title() for axes in solution.plot().axes] == [
        "Cost",
        "z",
        HOSTILE,
        "cost",
        "Gradient norm",
    ]
    assert "<h1>Cost 0.405" in html.unescape(solution._repr_html_())
    frame = solution.history.to_frame()
    assert list(frame) == ["simulator_steps", "cost", "gradient_norm", "z", HOSTILE, "cost[0]", "cost[1]"]
    np.testing.assert_array_equal(frame["z"], solution.history.design["z"])
