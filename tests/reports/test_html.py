import shutil

import pytest

from tests.reports.samples import CONV, DECODE, HOSTILE, PREFILL, fill
from tuner.reports.html.page import to_html
from tuner.reports.stored import Holdings

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def html(tmp_path_factory):
    held = Holdings(fill(tmp_path_factory.mktemp("store") / "t.db"))
    return to_html([held.evidence(result) for result in held.results()])


def test_names_are_escaped(html):
    assert "&lt;script&gt;alert(1)" in html
    assert html.count("<script>") == 1


def test_an_estimated_section_is_marked_and_has_no_speedup(html):
    section = html.partition('<section class="estimated">')[2].partition("</section>")[0]
    assert "~44.0" in section
    assert "speed-up" not in section
    assert "torch" not in section


def test_an_empty_report_is_a_page():
    assert "Nothing is tuned yet." in to_html([])


@pytest.mark.integration
def test_in_a_browser_it_draws_sorts_makes_no_request_and_logs_no_error(html, tmp_path):
    from playwright.sync_api import expect, sync_playwright

    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("chromium is not on PATH")
    file = tmp_path / "report.html"
    file.write_text(html, encoding="utf-8")
    requests, noise = [], []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=QUIET).new_page()
        page.on("request", lambda request: requests.append(request.url))
        for event in "console", "pageerror", "dialog":
            page.on(event, lambda what: noise.append(what))
        page.goto(file.as_uri())
        section = page.locator("section.measured", has_text="h100")

        expect(section.locator("figure svg")).to_have_count(2)
        for drawn in *section.locator("svg").all(), *section.locator(".bar").all():
            assert drawn.bounding_box()["width"] > 20

        problems = section.locator(".sortable tbody a")
        for header, order in [
            ("µs", [CONV, DECODE, PREFILL]),
            ("µs", [PREFILL, DECODE, CONV]),
            ("speed-up", [PREFILL, CONV, DECODE]),
            ("problem and config", [CONV, DECODE, PREFILL]),
        ]:
            section.locator("th button").filter(has_text=header).first.click()
            expect(problems).to_have_text(order)

        problems.get_by_text(DECODE).click()
        heat_map = section.locator("details:target .heat")
        expect(heat_map).to_be_visible()
        expect(heat_map.locator("tr").nth(1).locator("> *")).to_have_text(["wgmma", "12.5", "10.0"])

        section.locator("svg").first.locator("a").last.click()  # The roofline's last point.
        expect(section.locator("details[open]:target summary")).to_have_text(PREFILL)

        for name in HOSTILE[:3]:
            expect(page.get_by_role("link", name=name, exact=True)).to_be_visible()
    assert requests == [file.as_uri()]
    assert noise == []
