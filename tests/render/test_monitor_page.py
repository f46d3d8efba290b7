import pytest

import howfar
from tests.render.browser import CHROMIUM, open_tab
from tests.render.reports import MARKUP
from tests.tables.monitoring.batches import create_batch, create_broken_batch

ALARM_OUTSIDE_BAND_SCRIPT = """[...document.querySelectorAll(".hf-alarm[d]")].map(alarm => {
    const point = alarm.getPointAtLength(0), series = alarm.parentNode.querySelector(".hf-series");
    const band = alarm.parentNode.querySelector(".hf-band");
    const previous = new DOMPoint(point.x - 1000 / 18, series.getPointAtLength(0).y);
    return [band.isPointInFill(point), band.isPointInFill(previous)];
})"""


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
def test_monitor_page_draws_timelines_with_bands_and_alarms(tmp_path):
    batches = [*map(create_batch, range(17)), create_broken_batch(17)]
    report = howfar.monitor_batches(batch.rename({"price": "".join(MARKUP)}) for batch in batches)
    report.to_html(path := tmp_path / "page.html")
    with open_tab() as tab:
        for width, scheme in (1100, "light"), (360, "dark"):
            tab.load_page(path, width=width, scheme=scheme)
            assert tab.evaluate_script("document.documentElement.scrollWidth") <= width
        assert tab.requests == [path.as_uri()]
        assert tab.evaluate_script("document.querySelectorAll('script, img').length") == 0
        assert tab.evaluate_script("document.querySelectorAll('.hf-timelines').length") == 6
        positions = tab.evaluate_script(ALARM_OUTSIDE_BAND_SCRIPT)
    assert positions
    assert all(position == [False, True] for position in positions)
