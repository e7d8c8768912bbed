import io
import json
import re
from functools import partial
from xml.etree import ElementTree

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from crashmatrix.model.environment import EnvRequest
from crashmatrix.model.text import one_line, printable
from crashmatrix.model.vocabulary import Build
from crashmatrix.reports import markup
from crashmatrix.reports.diff import text as diff_text
from crashmatrix.reports.diff.compare import compare
from crashmatrix.reports.html import html
from crashmatrix.reports.junit import junit
from crashmatrix.reports.markdown import markdown
from crashmatrix.reports.order import Grid, cell_order
from crashmatrix.reports.screen import print_lines
from crashmatrix.reports.terminal import print_report

from support.results import HOSTILE, cell, hostile_cells, many_cells, run_of

GFM = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def printed(printer, what):
    file = io.StringIO()
    printer(file, what)
    return file.getvalue()


def table(run):
    return printed(partial(print_report, with_grid=True), run)


def summary(run):
    return printed(print_report, run)


def against_passes(run):
    passes = (cell(id=result.id, repro=result.repro) for result in run.cells)
    return compare(run_of(*passes), run)


def diff_markdown(run):
    return diff_text.markdown(against_passes(run))


def diff_table(run):
    return printed(print_lines, diff_text.terminal_lines(against_passes(run)))


def diff_json(run):
    return diff_text.document(against_passes(run)).decode()


EVERY_FORMAT = [summary, table, markdown, html, junit, diff_table, diff_markdown, diff_json]


def tokens_of(text):
    return [part for token in GFM.parse(text) for part in (token, *(token.children or ()))]


@pytest.mark.parametrize("render", EVERY_FORMAT)
def test_nothing_is_left_for_a_terminal_or_a_ci_log_to_obey(render):
    text = render(run_of(*hostile_cells(), complete=False, incomplete=(HOSTILE,)))
    assert "[bold red]rich[/] [/nothing] :smile:" in text
    assert not re.search(r"[\x00\x07\x1b\r]|##\[|^\s*::", text, re.M)


@pytest.mark.parametrize("render", [markdown, diff_markdown])
def test_markdown_holds_a_programs_text_only_as_code(render):
    tokens = tokens_of(render(run_of(*hostile_cells(), complete=False, incomplete=(HOSTILE,))))
    prose = " ".join(token.content for token in tokens if token.type == "text")
    assert not re.search(r"octocat|hacked|heading|smile|the end", prose)
    assert not {"link_open", "image", "html_inline"} & {token.type for token in tokens}
    tags = "".join(token.content for token in tokens if token.type == "html_block")
    assert re.fullmatch(r"(<details>\n<summary>[\w ]+</summary>\n</details>\n)*", tags)


@settings(deadline=None, database=None)
@given(st.text("`~|\\@#<>*_[]()!&:-.1 a\n\r\t\x00\x1b"))
@example(HOSTILE)
def test_markup_reads_back_as_the_text_that_went_in(text):
    (block,) = GFM.parse(markup.fenced(text))
    assert block.content == printable(text).strip("\n") + "\n"
    row = markup.table(["a", "b"], [[markup.code(text), markup.words(text)]])
    for token in [part for part in GFM.parse(row) if part.type == "inline"][2:]:
        assert "".join(child.content for child in token.children) == one_line(text)
        assert all(
            c.type == "code_inline" or not set(c.content) & set("@#") for c in token.children
        )


@pytest.mark.parametrize("text", ["@name", "#12", "GH-12", "www.example.org", "1. a", "a :x: b"])
def test_words_that_github_would_act_on_become_code(text):
    assert markup.words(text) == f"`{text}`"


@pytest.mark.parametrize("render", EVERY_FORMAT)
def test_every_format_says_that_a_run_is_incomplete(render):
    text = render(run_of(cell(), complete=False, incomplete=("shard 2/2 is missing",)))
    assert "shard 2/2 is missing" in text
    assert "incomplete" in text[:500].lower()
    assert "INCOMPLETE" not in render(run_of(cell()))


@pytest.mark.parametrize("render", [summary, table, markdown, html, junit])
def test_a_report_names_passing_repros_and_says_when_nothing_ran(render):
    assert "all-is-well" in render(run_of(cell(repro="all-is-well")))
    assert "NOTHING RAN" in render(run_of())
    assert "NOTHING RAN" in render(run_of(cell("unsupported")))


@pytest.mark.parametrize("render", [table, markdown, html])
def test_expected_failures_are_grouped_by_signature(render):
    known = [
        cell("segfault", python, stack=["f"], verdict="expected") for python in ("3.12", "3.13")
    ]
    grouped = (
        r"2  bug: segfault: f|`segfault: f` \| 2 \| bug|segfault: f</code>.*2 cells</span> of bug"
    )
    assert re.search(grouped, render(run_of(*known)))


def test_junit_fails_on_verdicts_and_not_on_expected_crashes():
    cells = (
        cell(case="passes"),
        cell("segfault", case="known", verdict="expected"),
        cell("segfault", case="broken", stack=["culprit"], stderr="last words"),
        cell(case="fixed", verdict="fixed"),
        cell("unavailable", case="missing"),
        cell("error", case="outage"),
    )
    root = ElementTree.fromstring(junit(run_of(*cells)))
    assert {case.get("name"): [part.tag for part in case] for case in root.iter("testcase")} == {
        "passes@3.12": [],
        "known@3.12": ["system-out"],
        "broken@3.12": ["failure", "system-err"],
        "fixed@3.12": ["failure"],
        "missing@3.12": ["skipped"],
        "outage@3.12": ["error"],
    }
    totals = [root.get(name) for name in ("tests", "failures", "errors", "skipped")]
    assert totals == ["6", "2", "1", "1"]
    assert "culprit" in root.find(".//failure").text
    assert "crashmatrix run bug.py" in root.find(".//failure").text


def test_junit_is_well_formed_and_attaches_nothing():
    text = junit(run_of(*hostile_cells()))
    assert "<script>window.hacked" in ElementTree.fromstring(text).find(".//system-err").text
    assert "[[ATTACHMENT|" not in "".join(ElementTree.fromstring(text).itertext())


def test_markdown_keeps_to_its_limit_and_says_what_it_left_out():
    noisy = [
        cell("fail", repro=f"bug-{n}", message=f"é{n}", stderr="é" * 3000, stdout="é" * 3000)
        for n in range(400)
    ]
    run = run_of(*noisy, *many_cells(20, 100))
    report, diff = markdown(run), diff_markdown(run)
    assert len(report.encode()) + len(diff.encode()) < 2**20
    assert len(diff.encode()) < 65_536
    for text in (report, diff):
        assert "left out for size" in text
        assert text.count("<details>") == text.count("</details>")
    assert "2400 cells" in report
    assert "| bug-399 | ❗ **1 UNEXPECTED** | fail on 3.12.4 (unexpected) |" in report


def test_the_page_leaves_out_the_output_of_passes_first():
    cells = (cell(stdout="p" * 100), cell("segfault", "3.13", stdout="c" * 100))
    page = html(run_of(*cells), max_evidence=150)
    details = json.loads(re.search(r'type="application/json">(.*?)</script>', page)[1])
    passed, crashed = (details["texts"][cell["evidence"][0][1]] for cell in details["cells"])
    assert crashed == "c" * 100
    assert "Left out" in passed


def test_columns_and_rows_are_in_order_of_version():
    asked = ["3.9", "3.10", "3.11.2", "3.11.10", "3.11", "3.15.0a1", "prerelease", "3.13t"]
    cells = [cell(python=python, ran="3.11.0") for python in asked]
    cells.append(cell(request=EnvRequest(python="3.9", build=Build.DEBUG)))
    assert list(Grid(reversed(cells)).columns) == [*asked, "3.9-debug"]
    versions = ["0.29.37", "3.0.0b3", "3.0.0", "3.0.12", "latest"]
    rows = [cell(id=f"bug/default@3.12[cython=={version}]") for version in versions]
    assert sorted([*rows[2:], rows[1], rows[0]], key=cell_order) == rows


@pytest.mark.parametrize(("repros", "releases"), [(1, 1), (1, 40), (6, 12), (100, 100)])
def test_the_grid_fits_100_columns_and_shows_every_cell(repros, releases):
    cells = many_cells(repros, releases)
    grid = table(run_of(*cells)).split("\n\n", 2)[2].partition("! unexpected")[0]
    assert max(map(len, grid.splitlines())) <= 100
    crashes = sum(cell.outcome.crashed for cell in cells)
    assert len(re.findall(r"\b(segv|segfault)!", grid)) == crashes
    assert len(re.findall(r"\bpass\b", grid)) == len(cells) - crashes


def test_a_long_or_wide_name_keeps_the_grid_aligned():
    text = table(run_of(cell(repro="x" * 50), cell("abort", repro="クラッシュ")))
    assert [line.rstrip() for line in text.split("\n\n", 2)[2].splitlines()[2:5]] == [
        "x" * 48 + " pass",
        "x" * 2,
        "クラッシュ" + " " * 39 + "abort!",
    ]
