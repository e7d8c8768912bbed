"""What a reader needs to see in a summary."""

import io
from itertools import count

import pytest
from msgspec.structs import replace

from crashmatrix.model.command_line import CommandLine
from crashmatrix.model.comparison import Comparison, Difference, Effect
from crashmatrix.model.results import Frame, SuiteResult
from crashmatrix.model.vocabulary import Check
from crashmatrix.reports.against import comparison_text
from crashmatrix.reports.findings.ranges import as_ranges
from crashmatrix.reports.html import html
from crashmatrix.reports.junit import junit
from crashmatrix.reports.picture import Mark
from crashmatrix.reports.runs import Answer
from crashmatrix.reports.suites import count_rows
from crashmatrix.reports.summary import python_lines, with_short_commits
from crashmatrix.reports.terminal import print_report

from support.results import cell, run_of
from support.summaries import FORMATS, terminal
from support.world import World

IN_A_LIBRARY = [Frame(function=name, file="lib/core.py", line=1) for name in "abcde"]


def test_a_crash_deep_in_a_library_shows_the_scripts_own_line():
    own = [Frame(function="load", file="a.py", line=3), Frame(function="<module>", file="a.py")]
    lines = python_lines([*IN_A_LIBRARY, *own])
    assert lines[2:] == ["Python: c at lib/core.py:1", "Python: ...", "Python: load at a.py:3"]
    assert len(python_lines([*own[:1], *IN_A_LIBRARY, own[1]])) == 3
    assert python_lines([]) == []


def test_it_shows_the_tests_line_and_not_the_runners():
    test = Frame(function="test_it", file="tests/test_a.py", line=7)
    lines = python_lines([*IN_A_LIBRARY, test, Frame(function="<module>", file="runpy.py")])
    assert lines[-1] == "Python: test_it at tests/test_a.py:7"


def test_a_leak_is_counted_as_a_leak():
    tests = SuiteResult(counts={"pass": 2, "sanitizer": 1})
    (row,) = count_rows([cell("sanitizer", tests=tests, check=Check.LEAKS)])
    assert row[2:] == ["leak", "2 pass, 1 leak"]


def suite(outcome, python, **more):
    return cell(outcome, python, rerun_arguments=CommandLine(paths=(".",), pytest_args=()), **more)


@pytest.mark.parametrize("render", FORMATS)
def test_a_projects_tests_are_summed_up_with_the_worst_first(render):
    outcomes = {"3.10": "pass", "3.11": "fail", "3.12": "abort", "3.13": "pass", "3.14": "error"}
    run = run_of(*(suite(outcome, python) for python, outcome in outcomes.items()))
    said = "Tests CRASH on 3.12. Tests FAIL on 3.11. There is NO VERDICT on 3.14. "
    assert f"{said}The tests pass on 3.10, 3.13." in render(run)
    assert terminal(run).startswith(said)


@pytest.mark.parametrize("render", [*FORMATS, junit])
def test_tests_that_ran_and_proved_nothing_are_not_said_not_to_have_run(render):
    said = render(run_of(suite("error", "3.12", exit_code=0, message="the wheel was not used")))
    assert "NO VERDICT" in said
    assert "NOTHING RAN" not in said


@pytest.mark.parametrize(
    ("outcome", "effect", "opening"),
    [
        ("abort", Effect.BREAKS, "The working tree is WORSE than main (abc): breaks 1."),
        ("abort", Effect.UNKNOWN, "NO ANSWER on whether anything got worse since main (abc)"),
        ("error", None, "NO ANSWER on whether anything got worse since main (abc)"),
        ("pass", None, "Since main (abc), nothing got worse: no differences."),
    ],
)
def test_a_comparison_with_a_commit_leads_with_its_verdict(outcome, effect, opening):
    now = suite(outcome, "3.12")
    differences = (Difference(effect=effect, id=now.id, old=None, new=now),) if effect else ()
    against = Comparison(revision="main", commit="abc", cells=(), differences=differences)
    assert terminal(replace(run_of(now), against=against)).startswith(opening)


def test_long_lists_of_releases_are_ranges():
    releases = [f"3.12.{patch}" for patch in range(20)]
    some = [*releases[1:8], releases[9]]
    assert as_ranges(some, releases) == "3.12.1 to 3.12.7, 3.12.9"
    world = World(" ".join(releases), lambda place: "segfault")
    assert "ran: 3.12.0 to 3.12.19\n" in world.bisect(python="3.12").text


def test_a_very_rare_crash_is_not_said_to_come_in_no_runs():
    runs = count()
    world = World("3.12.0", lambda place: "pass" if next(runs) else "segfault")
    said = world.triage(python="3.12.0").markdown
    assert "(under 1%, flaky)" in said


def test_one_error_on_many_releases_is_quoted_once_in_what_was_left_out():
    releases = " ".join(f"3.12.{patch}" for patch in range(12))
    world = World(releases, lambda place: "segfault" if place.python == "3.12.11" else "no module")
    left_out = world.triage(python="3.12").markdown.partition("What was left out")[2]
    assert "3.12.0, 3.12.1, " in left_out
    assert left_out.count("ImportError") == 1


def comparison_of(test):
    old, new = suite("pass", "3.12"), suite("abort", "3.12")
    broken = Difference(effect=Effect.BREAKS, id=new.id, test=test, old=old, new=new)
    return Comparison(revision="main", commit="abc", cells=(old,), differences=(broken,)), [new]


def test_a_comparison_that_is_too_wide_for_a_table_takes_two_lines():
    name = "tests/test_a.py::test_" + "long" * 10
    assert comparison_text(*comparison_of(name)).splitlines() == [
        "The working tree is WORSE than main (abc): breaks 1 test.",
        "",
        f"breaks {name}",
        "    on 3.12: pass at main, abort now",
    ]
    assert "main  working tree  on" in comparison_text(*comparison_of("t.py::short"))


def test_a_stored_comparison_leads_the_report_and_the_page():
    found, cells = comparison_of("t.py::short")
    run = replace(run_of(*cells), answers=(Answer("against", comparison_text(found, cells)),))
    print_report(report := io.StringIO(), run)
    assert report.getvalue().startswith("The working tree is WORSE than main")
    assert cells[0].rerun in report.getvalue()
    assert "<strong>The working tree is WORSE than main" in html(run)
    assert "1 project in 1 environment" in html(run)


def test_a_commit_is_named_without_its_path():
    text = f"kiln/tests@3.13[~/my work/kiln@{'ab' * 20},command=/bin/make]"
    assert with_short_commits(text) == "kiln/tests@3.13[kiln@abababababab,command=/bin/make]"


def test_a_control_that_passes_does_not_make_a_crash_look_mixed():
    crash, control = cell("segfault"), cell("pass", control=True)
    assert Mark("", "", [crash, control]).other_tone == ""
    assert Mark("", "", [crash, control, cell("pass")]).other_tone == "pass"
