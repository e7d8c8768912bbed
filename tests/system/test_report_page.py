"""The HTML page in headless Chromium."""

import os
import shutil
from urllib.parse import quote

import pytest
from playwright.sync_api import expect, sync_playwright

from crashmatrix.model.results import Frame
from crashmatrix.model.text import printable
from crashmatrix.reports.html import html

from support.results import HOSTILE, cell, hostile_cells, many_cells, run_of

CELLS = (
    cell("segfault", "3.11.0", stack=["culprit"], verdict="expected"),
    cell(
        "segfault",
        "3.11.1",
        stack=["culprit"],
        python_stack=(Frame(function="main", file="bug.py", line=3),),
        stdout="about to crash",
    ),
    cell("pass", "3.11.2"),
    cell("unsupported", "3.11.0", repro="other"),
    cell("fail", "3.11.2", repro="other", counts={"fail": 1, "pass": 3}, verdict="expected"),
)
SHOWN = "#grid [data-cell]:not(.out)"
PATIENCE_MS = 60_000


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        if os.environ.get("CRASHMATRIX_REQUIRE_BROWSER"):
            pytest.fail("no chromium on PATH")
        pytest.skip("no chromium on PATH")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def show(browser, tmp_path):
    """Open a page offline. It may ask for nothing else and must log no error."""
    context, problems = browser.new_context(offline=True), []
    context.set_default_timeout(PATIENCE_MS)

    def show(cells, fragment=""):
        path = tmp_path / "report.html"
        path.write_text(html(run_of(*cells)), encoding="utf-8")
        page = context.new_page()
        page.on("console", problems.append)
        page.on("pageerror", problems.append)
        page.on("request", lambda asked: asked.is_navigation_request() or problems.append(asked))
        page.goto(path.as_uri() + fragment)
        return page

    yield show
    context.close()
    assert not problems


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def test_the_keyboard_reaches_every_detail(show):
    page = show(CELLS)
    press(page, "/", "Tab", "Tab", "Tab", "ArrowRight", "Enter")
    detail = page.locator("#detail")
    for text in ("bug/default@3.11.1", "broken", "culprit", "main at bug.py:3", "about to crash"):
        expect(detail).to_contain_text(text)
    assert page.text_content("#rerun") == "crashmatrix run bug.py --python 3.11.1"
    press(page, "End", "ArrowDown")
    expect(detail).to_contain_text("1 fail, 3 pass")
    press(page, "Enter")
    expect(detail).to_be_focused()
    press(page, "Escape")
    expect(detail).to_be_hidden()
    expect(page.locator(":focus")).to_have_text("fail")
    press(page, "/", "Shift+Tab", "ArrowRight")
    expect(page.locator("#releases")).to_be_visible()


def test_filters_combine_and_clear(show):
    page = show(CELLS)
    page.select_option("[name=outcome]", "failure")
    expect(page.locator(SHOWN)).to_have_count(3)
    page.fill("[name=text]", "CULPRIT bug/")
    expect(page.locator("#shown")).to_have_text("2 of 5")
    page.click("[data-verdict=broken]")
    expect(page.locator("#grid th:visible")).to_have_text(
        ["Repro and case", "3.11.1", "bug 1 unexpected", "default"]
    )
    page.select_option("[name=column]", "3.11.2")
    expect(page.get_by_text("No cell matches.")).to_be_visible()
    page.get_by_role("button", name="Clear").click()
    expect(page.locator(f"{SHOWN}:visible")).to_have_count(5)


def test_ranges_signatures_and_links_to_a_cell(show):
    page = show(CELLS, "#" + quote("other/default@3.11.2", safe=""))
    expect(page.locator("#detail-id")).to_have_text("other/default@3.11.2")
    page.get_by_role("tab", name="Releases").click()
    expect(page.locator(".ranges")).to_have_text(
        ["segfault on 3.11.0 and 3.11.1", "fail on 3.11.2"]
    )
    page.get_by_role("tab", name="Signatures").click()
    group = page.locator("details", has_text="segfault: culprit")
    expect(group.locator("button")).to_have_text(["bug/default@3.11.0", "bug/default@3.11.1"])


def test_a_programs_text_stays_text(show):
    page = show(hostile_cells())
    for mark in page.locator(SHOWN).all():
        mark.click()
        assert page.locator("#evidence pre").last.text_content() == printable(HOSTILE)
    assert page.evaluate("[window.hacked, document.images.length, document.scripts.length]") == [
        None,
        0,
        2,
    ]


def luminance(colour):
    channels = [int(each) / 255 for each in colour.removeprefix("rgb(")[:-1].split(",")]
    linear = [c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels]
    return sum(weight * c for weight, c in zip((0.2126, 0.7152, 0.0722), linear, strict=True))


def test_both_schemes_are_legible_and_colour_is_never_the_only_sign(show):
    page = show(CELLS)
    looks = """all => all.map(each => [getComputedStyle(each).color,
        getComputedStyle(each).backgroundColor,
        getComputedStyle(each, "::before").content + getComputedStyle(each, "::after").content])"""
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        ((_, paper, _),) = page.locator("body").evaluate_all(looks)
        assert (luminance(paper) < 0.5) == (scheme == "dark")
        marks = page.locator("footer .cell").evaluate_all(looks)
        assert len({sign for _, _, sign in marks}) == len(marks) == 6
        for ink, fill, _ in marks:
            darker, lighter = sorted(map(luminance, (ink, paper if "rgba" in fill else fill)))
            assert (lighter + 0.05) / (darker + 0.05) >= 4.5


def test_ten_thousand_cells_on_a_phone(show):
    page = show(many_cells(250, 40))
    page.set_viewport_size({"width": 380, "height": 740})
    assert page.locator(SHOWN).count() == 10_000
    assert page.evaluate("document.documentElement.scrollWidth") == 380
    page.fill("[name=text]", "bug-249/ 3.11.35")
    page.click(SHOWN)
    expect(page.locator("#detail-id")).to_have_text("bug-249/default@3.11.35")
    expect(page.locator("#detail")).to_be_focused()
