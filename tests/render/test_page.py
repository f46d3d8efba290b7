import re

import pytest

from howfar.render.quoting import escape_control_characters
from tests.render.browser import CHROMIUM, open_tab
from tests.render.reports import MARKUP, REPORT_NAMES, get_report

EXPAND_ALL_SCRIPT = (
    "document.querySelectorAll('details').forEach((node, index) => node.open = index < 40 || !node.className)"
)
MIN_CONTRAST_SCRIPT = """{
    const context = document.createElement("canvas").getContext("2d", {willReadFrequently: true});
    const getLuminance = colors => {
        for (context.fillStyle of colors) context.fillRect(0, 0, 1, 1);
        const pixel = [...context.getImageData(0, 0, 1, 1).data];
        const [r, g, b] = pixel.map(channel => ((channel / 255 + 0.055) / 1.055) ** 2.4);
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    const getBackgrounds = node =>
        node ? [...getBackgrounds(node.parentElement), getComputedStyle(node).backgroundColor] : [];
    const nodes = [...document.querySelectorAll(".howfar :not(svg *)")].filter(node => node.firstChild?.data);
    Math.min(...nodes.map(node => {
        const ratio = getLuminance(getBackgrounds(node)) / getLuminance([getComputedStyle(node).color]);
        return Math.max(ratio, 1 / ratio);
    }));
}"""


@pytest.fixture(scope="module")
def tab():
    if not CHROMIUM:
        pytest.skip("needs Chromium")
    with open_tab() as tab:
        yield tab


@pytest.fixture
def load_html(tab, tmp_path):
    def load_html(html, **emulation):
        (path := tmp_path / "page.html").write_text(html, "utf-8")
        tab.load_page(path, **emulation)
        return path

    return load_html


def test_flights_page_is_under_200_kilobytes():
    assert len(get_report("flights").to_html().encode()) < 200_000


@pytest.mark.parametrize("name", REPORT_NAMES)
def test_expanded_page_makes_no_request_and_fits_phone_width(tab, load_html, name):
    path = load_html(get_report(name).to_html(), width=340)
    tab.evaluate_script(EXPAND_ALL_SCRIPT)
    assert tab.requests == [path.as_uri()]
    assert tab.evaluate_script("document.documentElement.scrollWidth") == 340
    displayed_names = tab.evaluate_script(
        "[...document.querySelectorAll('.hf-name')].map(element => element.innerText.trim())"
    )
    assert displayed_names == [
        escape_control_characters(column.name).strip()
        for column in sorted(get_report(name).columns, key=lambda column: not column.different)
    ]


def test_flights_page_shows_verdict_rules_posteriors_and_column_charts(tab, load_html):
    flights = get_report("flights")
    load_html(flights.to_html())
    text = tab.evaluate_script("document.body.innerText")
    assert all(
        part in text for part in ["tables are different", "ignore=['month']", *map(str, flights.where)]
    )
    assert tab.evaluate_script("document.querySelector('.hf-panel svg .hf-outline').getBBox().height") > 50
    charts = "document.querySelectorAll('summary > :is(.hf-chart, .hf-pairs)')"
    assert tab.evaluate_script(f"[...{charts}].filter(element => element.offsetWidth > 200).length") == len(
        flights.columns
    )


def test_wide_table_page_collapses_columns(tab, load_html):
    load_html(get_report("wide").to_html())
    assert tab.evaluate_script("document.documentElement.scrollHeight") < 3000
    counts = re.findall(r"Show (\d+) more", tab.evaluate_script("document.body.innerText"))
    assert sum(map(int, counts)) == 470


@pytest.mark.parametrize("name", ["markup", "markup groups"])
def test_page_escapes_markup_in_names_and_values(tab, load_html, name):
    load_html(get_report(name).to_html())
    tab.evaluate_script(EXPAND_ALL_SCRIPT)
    assert tab.evaluate_script("document.querySelectorAll('script, img').length") == 0
    assert all(
        escape_control_characters(text) in tab.evaluate_script("document.body.innerText") for text in MARKUP
    )


@pytest.mark.parametrize("name", ["tate", "species"])
@pytest.mark.parametrize(
    ("scheme", "background"), [("light", "rgb(255, 255, 255)"), ("dark", "rgb(20, 23, 28)")]
)
def test_page_text_meets_wcag_contrast_ratio(tab, load_html, name, scheme, background):
    load_html(get_report(name).to_html(), scheme=scheme)
    assert tab.evaluate_script("getComputedStyle(document.body).backgroundColor") == background
    assert tab.evaluate_script(MIN_CONTRAST_SCRIPT) >= 4.5


def test_histograms_differ_in_fill_and_stroke(tab, load_html):
    load_html(get_report("tate").to_html())
    shapes = "[...document.querySelector('.hf-panel svg').children]"
    paints_script = f"{shapes}.map(getComputedStyle).map(s => [s.fill, s.stroke])"
    assert [[paint == "none" for paint in paints] for paints in tab.evaluate_script(paints_script)] == [
        [False, True],
        [True, False],
    ]


def test_notebook_fragment_does_not_style_host_page(tab, load_html):
    fragment = get_report("tate")._repr_html_()
    assert fragment in get_report("tate").to_html()
    styles = """[...document.querySelectorAll("body, #host_page *")].map(getComputedStyle)
        .map(style => [style.color, style.backgroundColor, style.font, style.margin, style.padding])"""
    host_page = (
        "<!doctype html><div id=host_page><h1>a</h1><p><small>b</small></p><table><tr><td>c</table></div>"
    )
    load_html(host_page)
    before = tab.evaluate_script(styles)
    load_html(f"{host_page}<div style='display: flex; width: 500px'>{fragment}</div>")
    assert tab.evaluate_script(styles) == before
    assert tab.evaluate_script("document.querySelector('.howfar').scrollWidth") == 500
