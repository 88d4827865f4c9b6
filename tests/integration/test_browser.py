"""The comparison report in headless Chromium."""

import pytest
from browser import launch_chromium, open_page

import foretick

pytestmark = pytest.mark.integration

MARKUP_NAME = "<img src=x onerror=alert(1)> & </script>"


@pytest.fixture
def page():
    with launch_chromium() as browser:
        yield open_page(browser)


def test_report_renders_offline_without_errors_or_requests(workspace, page):
    foretick.train({"tracking.run_name": MARKUP_NAME}, model="drift", horizon=2)
    foretick.train(model="naive", horizon=2)
    foretick.train(model="ewma", target="volatility")
    foretick.train("backtest.mode=fixed", model="drift")
    report = foretick.compare().report.as_uri()
    error_events, requests = [], []
    page.context.set_offline(True)
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda payload: error_events.append(str(payload)))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(report)
    page.wait_for_selector("body[data-drawn]")
    assert (error_events, requests) == ([], [report])
    assert page.locator("h1").inner_text().startswith("Of 4 runs, none is significantly better")
    assert page.locator(".chart").count() == page.locator(".chart:has(.main-svg)").count() == 8 + 5 + 3
    assert MARKUP_NAME in page.locator("td").all_inner_texts()
    assert MARKUP_NAME in page.locator(".legendtext").all_text_contents()
    assert MARKUP_NAME in page.locator(".ytick").all_text_contents()
