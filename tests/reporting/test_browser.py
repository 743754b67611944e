"""The page in headless Chromium, opened as a file."""

import re
import shutil

import pytest

import bnppl as bn
from bnppl.results.layout import build_result
from bnppl.utils.intervals import format_interval
from tests.results.factories import make_random_draws

playwright = pytest.importorskip("playwright.sync_api", reason="needs the extra named browser")

OFFLINE_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
SPECIAL_NAMES = [
    "</script><script>window.ran=1</script>",
    '"><img src=x onerror=window.ran=1>',
    "{{ 7*7 }} &amp; $x$ </template>",
    "größe_" + "w" * 120,
]
# Returns the screen position of a point on an edge's path that no other element covers.
FIND_POINT_ON_EDGE = """path => {
    for (const fraction of [0.5, 0.3, 0.7]) {
        const point = path.getPointAtLength(path.getTotalLength() * fraction);
        const {x, y} = point.matrixTransform(path.getScreenCTM());
        if (path.parentNode.contains(document.elementFromPoint(x, y))) return [x, y];
    }
}"""


@pytest.fixture(scope="module")
def browser():
    if not (executable := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=executable, args=OFFLINE_FLAGS)


@pytest.fixture
def open_report(browser, tmp_path):
    """Open a result's report. The test fails on any error, message or request."""
    page, events = browser.new_page(), []
    url = (tmp_path / "page.html").as_uri()
    page.on("console", lambda message: events.append(message.text))
    page.on("pageerror", lambda error: events.append(error))
    page.on("request", lambda request: events.append(request.url))

    def open_report(idata, width=1280, **options):
        bn.report(idata, tmp_path / "page.html", **options)
        page.set_viewport_size({"width": width, "height": 1000})
        page.goto(url)
        return page

    yield open_report
    page.close()
    assert events == [url]


def get_visible_links(page):
    titles = page.locator("g.link:visible > title").all_text_contents()
    return {frozenset(re.split(" [→\N{EN DASH}] ", title)) for title in titles}


def get_column(page, column_number):
    return page.locator(f"#edges tbody tr:visible td:nth-child({column_number})").all_inner_texts()


def test_report_slider_matches_consensus(open_report, dag_posterior):
    page, link_sets = open_report(dag_posterior), []
    for threshold in ("0.5", page.get_attribute("#threshold", "min"), "0.99"):
        if link_sets:
            page.fill("#threshold", threshold)
        link_sets.append(get_visible_links(page))
        assert link_sets[-1] == set(
            map(frozenset, bn.consensus(dag_posterior, float(threshold)).edges)
        )
        assert page.inner_text("#count") == f"{len(link_sets[-1])} links"
    assert link_sets[1] > link_sets[0]


def test_report_shows_effect_on_edge_click(open_report, dag_posterior):
    page = open_report(dag_posterior)
    edge = page.locator("g.link", has_text="cough").filter(has_text="pneumonia")
    page.mouse.click(*edge.locator(".line").evaluate(FIND_POINT_ON_EDGE))
    effect = bn.effects(dag_posterior).loc[("cough", "pneumonia"), ["estimate", "lower", "upper"]]
    assert f"Odds ratio {format_interval(*effect)}" in page.inner_text("#detail")
    assert "cough" in page.inner_text("tr.selected")
    page.locator("tr.link", has_text="Pietrain").first.press("Enter")
    assert "Pietrain vs Duroc" in page.inner_text("#detail")


def test_report_positions_interval_bar_by_sign(open_report, dag_posterior):
    page = open_report(dag_posterior)
    for parent, child, sign in ("age", "pneumonia", 1), ("pneumonia", "gain", -1):
        page.locator("tr.link", has_text=parent).filter(has_text=child).first.click()
        axis, bar = (page.locator(selector).first.bounding_box() for selector in (".bar", ".bar i"))
        centre = axis["x"] + axis["width"] / 2
        assert all(sign * (x - centre) > 0 for x in (bar["x"], bar["x"] + bar["width"]))


def test_report_filters_links_on_node_click(open_report, dag_posterior):
    page = open_report(dag_posterior)
    link_count = len(get_column(page, 1))
    page.locator(".node", has_text="cough").click()
    rows = page.locator("tr.link:visible").all_inner_texts()
    assert 0 < len(rows) < link_count
    assert all("cough" in row for row in rows)
    page.select_option("#focus", "")
    assert len(get_column(page, 1)) == link_count


def test_report_sorts_table_by_column(open_report, dag_posterior):
    page = open_report(dag_posterior)
    names, probabilities = get_column(page, 1), get_column(page, 4)
    page.click("#edges th:has-text('This direction')")
    assert get_column(page, 4) == sorted(probabilities, key=float, reverse=True)
    page.click("#edges th:has-text('This direction')")
    assert get_column(page, 4) == sorted(probabilities, key=float)
    page.click("#edges th:has-text('From')")
    assert get_column(page, 1) == sorted(names)
    page.click("#edges th:has-text('Effect')")
    sort_keys = [text.split(" (")[0].rsplit(" ", 1) for text in get_column(page, 6)]
    assert sort_keys == sorted(sort_keys, key=lambda pair: (pair[0], float(pair[1])))


def test_report_escapes_names_and_fits_narrow_viewport(open_report, pigs):
    data = pigs[["age", "pneumonia", "cough", "gain"]].set_axis(SPECIAL_NAMES, axis=1)
    data = data.replace("yes", "<img src=y>")
    model = bn.Model(data, tiers=[SPECIAL_NAMES[:1]], ban=[SPECIAL_NAMES[:1:-1]])
    page = open_report(bn.sample(model, 50, random_seed=1), 360, title=SPECIAL_NAMES[0])
    page.click("#methods summary")
    for row in page.locator("tr.link").all():
        row.press("Enter")
        assert page.locator("img").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert page.locator("#data tbody th").all_text_contents() == SPECIAL_NAMES
    assert page.locator(".node > title").all_text_contents() == SPECIAL_NAMES
    assert page.title() == SPECIAL_NAMES[0]
    assert page.locator("script").count() == 1
    assert page.evaluate("window.ran") is None


def test_report_zooms_large_network(open_report):
    page = open_report(build_result(make_random_draws(100, candidate_count=4), None))
    initial_width = page.locator("#graph").bounding_box()["width"]
    page.click("#zoom-in")
    assert page.locator("#graph").bounding_box()["width"] == pytest.approx(
        1.5 * initial_width, abs=1
    )
    page.select_option("#focus", label="x99")
    assert all("x99" in row for row in page.locator("tr.link:visible").all_inner_texts())
    playwright.expect(page.locator(".node.selected")).to_be_in_viewport()
