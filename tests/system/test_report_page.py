"""The HTML page in headless Chromium."""

import json
import os
import shutil
from urllib.parse import quote

import pytest
from playwright.sync_api import expect, sync_playwright

from crashmatrix.model.environment import EnvRequest
from crashmatrix.model.results import Frame, Library
from crashmatrix.model.text import printable
from crashmatrix.model.vocabulary import Arch
from crashmatrix.reports.html import html

from support.results import HOSTILE, cell, every_release, hostile_cells, many_cells, run_of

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
DESKTOP, PHONE = {"width": 1280, "height": 720}, {"width": 380, "height": 740}
KNOWN = {"verdict": "expected"}
RELEASES = (
    *every_release("view", dict.fromkeys(("3.12.0", "3.12.1"), "segfault")),
    *every_release("zone", dict.fromkeys(("3.9.23", "3.15.1"), "abort")),
)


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
def open_page(browser):
    """Open a page offline. It may ask for nothing else and must log no error."""
    context, problems = browser.new_context(offline=True), []
    context.set_default_timeout(PATIENCE_MS)

    def open_page(path, fragment="", size=DESKTOP):
        page = context.new_page()
        page.set_viewport_size(size)
        page.on("console", problems.append)
        page.on("pageerror", problems.append)
        page.on("request", lambda asked: asked.is_navigation_request() or problems.append(asked))
        page.goto(path.as_uri() + fragment)
        return page

    yield open_page
    context.close()
    assert not problems


@pytest.fixture
def show(open_page, tmp_path):
    def show(cells, fragment="", size=DESKTOP):
        path = tmp_path / "report.html"
        path.write_text(html(run_of(*cells)), encoding="utf-8")
        return open_page(path, fragment, size)

    return show


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


@pytest.mark.parametrize("size", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_the_ranges_and_the_pictures_are_in_the_first_screen(show, size):
    page = show(RELEASES, size=size)
    ranges = page.locator("#summary .ranges li:first-child")
    expect(ranges).to_have_text(
        ["segfault on 3.12.0 to 3.12.1 (unexpected)", "abort on 3.9.23, 3.15.1 (unexpected)"]
    )
    for phrase in ranges.all():
        expect(phrase).to_be_in_viewport(ratio=1)
    edges = page.locator("[data-cell]:visible").evaluate_all(
        "all => all.map(mark => mark.getBoundingClientRect()).map(box => [box.left, box.right])"
    )
    assert len(edges) == 206
    assert all(0 <= left < right - 8 and right <= size["width"] for left, right in edges)


def test_release_numbers_stay_in_a_short_window(show):
    page = show(RELEASES, size={"width": 1280, "height": 400})
    expect(page.locator(".series .cell").first).not_to_have_css("font-size", "0px")


MIXED = (
    cell("segfault", "3.11.0"),
    cell("pass", "3.11.0", case="other"),
    cell("unsupported", "3.11.1"),
    cell("pass", "3.11.1", case="other"),
    cell("fail", "3.11.2", counts={"fail": 1, "pass": 3}),
    cell("error", "3.11.2", case="other"),
    cell("unavailable", "3.11.3"),
    cell("pass", "3.11.3", case="other"),
    cell("pass", "3.11.4"),
    cell("pass", "3.11.4", case="other"),
)


def test_a_mark_for_unlike_cells_looks_mixed_and_leads_to_each(show):
    page = show(MIXED)
    marks = page.locator("#summary [data-cell]")
    assert marks.evaluate_all("all => all.map(mark => [mark.title, mark.matches('.mixed')])") == [
        ["3.11.0: 1 segfault, 1 pass", True],
        ["3.11.1: 1 pass, 1 unsupported", True],
        ["3.11.2: 1 fail, 1 error", True],
        ["3.11.3: 1 unavailable, 1 pass", True],
        ["3.11.4: 2 pass", False],
    ]
    marks.nth(2).click()
    expect(page.locator("#detail")).to_contain_text("1 fail, 3 pass")
    page.locator("#siblings").get_by_text("error: other@3.11.2").click()
    expect(page.locator("#detail-id")).to_have_text("bug/other@3.11.2")
    expect(marks.nth(2)).to_have_attribute("aria-current", "true")


@pytest.mark.parametrize("word", ["segfault", "pass", "crash", "flaky"])
def test_a_filter_changes_no_mark_and_back_restores_the_summary(show, word):
    page = show(MIXED)
    claims = "all => all.map(mark => [mark.className.replace(' out', ''), mark.ariaLabel])"
    marks, summary = page.locator("#summary [data-cell]"), page.locator("#summary")
    before, whole = marks.evaluate_all(claims), summary.inner_html()
    page.fill("[name=text]", word)
    expect(page.locator("#summary [data-cell]:not(.out)").first).to_be_visible()
    assert marks.evaluate_all(claims) == before
    page.emulate_media(media="print")
    expect(page.get_by_text(f"Filtered by “{word}”")).to_be_visible()
    page.go_back()
    assert summary.inner_html() == whole


def test_a_python_that_ran_only_with_the_fixed_package_says_so(show):
    def with_six(outcome, python, version):
        asked = f"six=={version}"
        return cell(
            outcome, python, id=f"bug/default@{python}[{asked}]", requested_packages=(asked,)
        )

    cells = [with_six("abort", "3.11.1", "1.0"), with_six("pass", "3.11.1", "1.1")]
    page = show([*cells, with_six("pass", "3.15.1", "1.1")])
    expect(page.locator(".caption")).to_have_text(["on Python 3.11.1", "with six 1.1"])
    expect(page.locator(".strip").last.locator("button")).to_have_text(["3.11.1", "3.15.1"])


def test_a_command_is_copied(show):
    page = show(CELLS, "#bug/default@3.11.1")
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.get_by_role("button", name="Copy").first.click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    copied = page.evaluate("navigator.clipboard.readText()")
    assert copied == "crashmatrix run bug.py --python 3.11.1"


def test_a_cell_without_a_saved_repro_offers_no_command(show):
    page = show([cell("abort", rerun="")], "#bug/default@3.12")
    expect(page.locator("#no-rerun")).to_be_visible()
    expect(page.locator("#rerun")).to_be_hidden()
    expect(page.locator("#detail .copy").first).to_be_hidden()


def test_a_link_restores_the_view_and_back_undoes_each_step(show):
    page = show(RELEASES)
    page.get_by_role("tab", name="Signatures").click()
    page.select_option("[name=outcome]", "segfault")
    page.locator("[name=text]").press_sequentially("3.12.1")
    page.click("[data-cell]:visible")
    linked = show(RELEASES, "#" + page.url.partition("#")[2])
    expect(linked.locator("#signatures summary:visible")).to_contain_text("1 cell of view")
    expect(linked.locator("[name=text]")).to_have_value("3.12.1")
    expect(linked.locator("[aria-current]")).to_have_text("view/default@3.12.1")
    page.go_back()
    expect(page.locator("#detail")).to_be_hidden()
    page.go_back()
    expect(page.locator("#shown")).to_have_text("2 of 206")
    page.go_back()
    page.go_back()
    expect(page.locator("#summary")).to_be_visible()


def test_links_as_people_paste_them(show):
    odd = cell(id="bug/default@3.12[a==1+b,X=é &y]")
    for link in (odd.id, quote(odd.id, safe=""), f"view=grid&cell={odd.id}"):
        expect(show([odd], f"#{link}").locator("#detail-id")).to_have_text(odd.id)
    expect(show([odd], "#gone%").get_by_role("alert")).to_have_text("This report has no cell gone%")


@pytest.mark.parametrize("view", ["summary", "grid", "signatures"])
def test_the_keyboard_reaches_every_mark(show, view):
    page = show(RELEASES, f"#view={view}")
    page.evaluate(
        "window.seen = new Set; addEventListener('focusin', e => seen.add(e.target.dataset.cell))"
    )
    press(page, "/", "Tab", "Tab")
    if view == "signatures":
        press(page, *["Tab", "Tab", "End"] * 2)
    else:
        press(page, "Tab")
        for row in page.locator(f"#{view} [data-row]").all():
            press(page, "Home", *["ArrowRight"] * row.locator("button").count(), "ArrowDown")
    marks = page.locator(f"#{view} [data-cell]").count()
    assert page.evaluate("[...seen].filter(Boolean).length") == marks


def test_the_keyboard_reaches_every_detail(show):
    page = show(CELLS, "#view=grid")
    press(page, "/", "Tab", "Tab", "Tab", "ArrowRight", "Enter")
    detail = page.locator("#detail")
    for text in (
        "bug/default@3.11.1",
        "unexpected",
        "culprit",
        "main at bug.py:3",
        "about to crash",
    ):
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
    expect(page.locator("#signatures")).to_be_visible()


@pytest.mark.parametrize("release", ["3.9.1", "3.9.8"])
def test_a_double_click_opens_one_cell_and_the_selection_follows_the_view(show, release):
    page = show(RELEASES, "#view=grid")
    mark = page.locator(f'#grid [data-column="{release}"] button').first
    before = mark.bounding_box()
    mark.dblclick()
    assert mark.bounding_box() == before
    expect(page.locator("#detail-id")).to_have_text(f"view/default@{release}")
    page.get_by_role("tab", name="Summary").click()
    expect(page.locator("#summary [aria-current]")).to_have_attribute("title", release)


@pytest.mark.parametrize("view", ["summary", "grid", "signatures"])
def test_every_view_has_a_failure_that_a_filter_finds(show, view):
    request = EnvRequest(python="3.12", arch=Arch.AARCH64)
    cells = [
        *CELLS,
        cell("segfault", request=request, **KNOWN),
        cell("abort", request=request, case="b"),
    ]
    page = show(cells, f"#view={view}&outcome=segfault&column=3.12-aarch64")
    page.locator(f"#{view} [data-cell]:not(.out)").click()
    expect(page.locator("#detail-id")).to_have_text("bug/default@3.12-aarch64")


def test_the_search_knows_verdicts_and_whole_numbers(show):
    arm64 = cell("error", request=EnvRequest(python="3.13", arch=Arch.AARCH64))
    page = show([*CELLS, arm64, cell(python="3.11.10", control=True)])
    for word in ("unsupported", "broken", "control", "arm64", "3.11.1"):
        page.fill("[name=text]", word)
        expect(page.locator("#shown")).to_have_text("1 of 7")


def test_long_headings_are_whole_and_paper_has_every_cell(show):
    images = [EnvRequest(image=f"registry.example/{'team/' * 14}python:{tag}") for tag in "ab"]
    page = show([*RELEASES, *(cell(request=image) for image in images)], "#view=grid")
    heading = page.locator("#grid thead th").last
    assert heading.evaluate("each => each.scrollHeight <= each.clientHeight")
    page.emulate_media(media="print")
    rights = page.locator(SHOWN).evaluate_all("a => a.map(e => e.getBoundingClientRect().right)")
    assert max(rights) <= DESKTOP["width"]
    assert page.locator("#grid").evaluate("each => each.scrollHeight <= each.clientHeight")


def test_on_a_phone_the_panel_keeps_the_focus_and_back_closes_it(show):
    page = show(RELEASES, size=PHONE)
    page.locator("#summary .crash[data-cell]").first.click()
    for key in ["Tab"] * 6 + ["Shift+Tab"] * 12:
        press(page, key)
        assert not page.evaluate("document.activeElement.closest('#page')")
    page.go_back()
    expect(page.locator("#detail")).to_be_hidden()


def test_a_real_bisection_triage_suite_and_finding(project, open_page):
    def page_of(*command):
        project.write("found.json", project.crashmatrix(*command, "--json").stdout)
        project.crashmatrix("report", "found.json", "--format", "html", "-o", "a.html", status=0)
        return open_page(project.path / "a.html").locator("#summary")

    project.write("a.py", "import os, sys\nsys.version_info[2] < 2 and os.abort()")
    between = ("a.py", "--python", ">=3.11.1,<=3.11.2")
    boundary = "fixed: Python 3.11.1 -> 3.11.2"
    bisection = page_of("bisect", *between).locator(".answer")
    expect(bisection.locator("> p").first).to_contain_text("Fixed in 3.11.2.")
    expect(bisection.locator("details")).to_contain_text(boundary)
    assert boundary in project.crashmatrix("report", status=0).stdout
    answer = page_of("triage", *between, "--budget", 20).locator(".answer > p").first
    expect(answer).to_contain_text("Reproduced: abort")
    project.write("leaks.py", "import sys; sys.__dict__.setdefault('kept', []).append([])")
    summary = page_of("run", "leaks.py", "--python", "3.12", "--check", "leaks")
    expect(summary.locator("h3 + p")).to_contain_text("leak")
    project.write("p/pyproject.toml", '[project]\nname = "p"\nversion = "1"')
    project.write(
        "p/tests/test_a.py", "import os\ndef test_ok(): pass\ndef test_dies(): os.abort()"
    )
    summary = page_of("test", "p", "--python", "3.12")
    for text in ("tests/test_a.py::test_dies on 3.12", "1 pass, 1 abort", "Copycrashmatrix test p"):
        expect(summary).to_contain_text(text)


def test_filters_combine_and_clear(show):
    page = show(CELLS, "#view=grid")
    page.select_option("[name=outcome]", "failure")
    expect(page.locator(SHOWN)).to_have_count(3)
    page.fill("[name=text]", "CULPRIT bug/")
    expect(page.locator("#shown")).to_have_text("2 of 5")
    page.click("[data-verdict=unexpected]")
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
    expect(page.locator("#summary .ranges li")).to_have_text(
        [
            *("segfault on 3.11.1 (unexpected)", "segfault on 3.11.0", "pass on 3.11.2"),
            *("fail on 3.11.2 (flaky: 1 of 4 runs)", "not run on 3.11.0 (unsupported)"),
        ]
    )
    page.get_by_role("tab", name="Signatures").click()
    group = page.locator("details", has_text="segfault: culprit")
    expect(group.locator("button")).to_have_text(["bug/default@3.11.0", "bug/default@3.11.1"])


def test_the_libraries_of_a_crash_are_folded_in_its_detail(show):
    libraries = (Library("libc.so.6"), Library("libomp.so", "llvm-openmp"))
    cells = (cell("segfault", "3.11.0", libraries=libraries), cell("pass", "3.11.2"))
    page = show(cells, "#" + quote("bug/default@3.11.0", safe=""))
    expect(page.locator("#libraries pre")).to_be_hidden()
    page.locator("#libraries summary").press("Enter")
    expect(page.locator("#libraries pre")).to_be_visible()
    expect(page.locator("#libraries pre")).to_have_text("libc.so.6 libomp.so (llvm-openmp)")
    page = show(cells, "#" + quote("bug/default@3.11.2", safe=""))
    expect(page.locator("#detail")).to_be_visible()
    expect(page.locator("#libraries")).to_be_hidden()


def test_a_programs_text_stays_text(show):
    page = show(hostile_cells(), "#view=grid")
    for mark in page.locator(SHOWN).all():
        press(page, "Escape")
        mark.click()
        assert page.locator("#evidence pre").last.text_content() == printable(HOSTILE)
    assert page.evaluate("[window.hacked, document.images.length, document.scripts.length]") == [
        None,
        0,
        2,
    ]


def luminance(colour):
    channels = [int(channel) / 255 for channel in colour.removeprefix("rgb(")[:-1].split(",")]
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
        assert len({sign for _, _, sign in marks}) == len(marks) == 7
        for ink, fill, _ in marks:
            darker, lighter = sorted(map(luminance, (ink, paper if "rgba" in fill else fill)))
            assert (lighter + 0.05) / (darker + 0.05) >= 4.5


def test_ten_thousand_cells_on_a_phone(show):
    page = show(many_cells(250, 40), "#view=grid", PHONE)
    assert page.locator(SHOWN).count() == 10_000
    assert page.evaluate("document.documentElement.scrollWidth") == 380
    page.fill("[name=text]", "bug-249/ 3.11.35")
    page.click(SHOWN)
    expect(page.locator("#detail-id")).to_have_text("bug-249/default@3.11.35")
    expect(page.locator("#detail")).to_be_focused()


@pytest.mark.parametrize(("command", "key"), [("why", "needs"), ("stress", "coverage")])
def test_an_answer_without_cells_is_a_page(project, open_page, command, key):
    markdown = f"**It crashes**\n\n### 1. `Cache`\n\n```python\nCache('{HOSTILE}')\n```\n"
    project.write("found.json", json.dumps({"schema": 1, key: [], "markdown": markdown}))
    project.crashmatrix("report", "found.json", "--format=html", "-o", "a.html", status=0)
    page = open_page(project.path / "a.html")
    expect(page.locator(".answer h2")).to_have_text(command.capitalize())
    expect(page.locator(".answer > .block pre").first).to_contain_text("Cache('")
    expect(page.get_by_role("button", name="Copy").first).to_be_visible()
    expect(page.get_by_role("alert")).to_have_count(0)
    assert page.evaluate("window.hacked") is None
