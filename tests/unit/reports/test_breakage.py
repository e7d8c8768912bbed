"""What a Python breaks among many packages, from invented results."""

import io

import pytest
from markdown_it import MarkdownIt
from msgspec.structs import replace

from crashmatrix.model.breakage import Recheck
from crashmatrix.model.comparison import Effect
from crashmatrix.model.environment import EnvRequest
from crashmatrix.model.results import Frame, Published, SuiteEntry, SuiteFailure
from crashmatrix.model.suites import suite_result
from crashmatrix.model.vocabulary import Build, Outcome, Phase
from crashmatrix.reports.breakage.findings import exit_status_of, with_breakage
from crashmatrix.reports.html import html
from crashmatrix.reports.markdown import markdown
from crashmatrix.reports.merge import merged, results_file
from crashmatrix.reports.runs import read_run
from crashmatrix.reports.terminal import print_run

from support.results import HOSTILE, cell, run_of


def suite(package, python, version="1.0", message="assert 1 == 2", request=None, **outcomes):
    """A package's cell, with one test that passes and those that are named."""
    entries = [SuiteEntry(f"t.py::{name}", how) for name, how in {"ok": "pass", **outcomes}.items()]
    failures = []
    for entry in entries:
        if entry.outcome == "fail":
            failures.append(SuiteFailure(id=entry.id, outcome=Outcome.FAIL, message=message))
        elif entry.outcome == "segfault":
            frames = (Frame(function="list_dealloc"),)
            failures.append(SuiteFailure(id=entry.id, outcome=Outcome.SEGFAULT, frames=frames))
    tests = suite_result(entries, failures, ())
    outcome = tests.failures[0].outcome if failures else "pass"
    request = request or EnvRequest(python=python)
    published = Published(requirement=package, version=version)
    return cell(outcome, python, repro=package, request=request, tests=tests, published=published)


def stopped(package, python, outcome, message):
    return cell(outcome, python, repro=package, message=message)


def recheck(package, test, effect=Effect.BREAKS):
    ids = {"id": f"{package}/default@3.13", "baseline": f"{package}/default@3.12"}
    return Recheck(**ids, test=f"t.py::{test}", effect=effect, before={}, after={})


def surveyed(*cells, rechecks=()):
    names = ("fine", *(result.repro for result in cells))
    cells += (suite("fine", "3.12"), suite("fine", "3.13"))
    return with_breakage(run_of(*cells, published=names, rechecks=tuple(rechecks)))


def finding_of(run, package="kiln"):
    return next(one for one in run.breakage[0].packages if one.package == package)


def printed(run):
    print_run(text := io.StringIO(), run)
    return text.getvalue()


def test_only_what_was_proved_to_get_worse_is_broken():
    before = {"old": "fail", "worse": "fail", "new": "pass", "shaky": "pass", "healed": "fail"}
    after = {"old": "fail", "worse": "segfault", "new": "fail", "shaky": "fail", "healed": "pass"}
    run = surveyed(
        *(suite("kiln", "3.12", **before), suite("kiln", "3.13", **after)),
        *(suite("clay", "3.12", it="pass"), suite("clay", "3.13", it="segfault")),
        rechecks=[
            *(recheck("kiln", "worse"), recheck("kiln", "new"), recheck("clay", "it")),
            recheck("kiln", "shaky", Effect.FLAKY),
        ],
    )
    crash, failure = run.breakage[0].breaks
    assert (crash.kind, crash.signature) == ("crash", "segfault: list_dealloc")
    assert [(one.package, *one.tests) for one in crash.affected] == [
        ("clay", "t.py::it"),
        ("kiln", "t.py::worse"),
    ]
    assert (failure.kind, failure.affected[0].tests) == ("failure", ("t.py::new",))
    kiln = finding_of(run)
    assert (kiln.already_failing, kiln.flaky) == (("t.py::old",), ("t.py::shaky",))
    assert exit_status_of(run, strict=True) == 1
    assert printed(run).startswith(
        "Python 3.13.4 breaks 2 of 3 packages compared with 3.12.4: clay, kiln.\n"
    )


@pytest.mark.parametrize(
    ("old", "new", "status", "reason", "exit_status"),
    [
        ({"it": "segfault"}, {"it": "segfault"}, "unaffected", "", 0),
        ({"it": "pass"}, {"it": "fail"}, "unclear", "was not run again", 3),
        ({"it": "skipped"}, {"it": "segfault"}, "unclear", "did not run on 3.12.4", 3),
        ({"it": "pass"}, {"it": "not-run"}, "unclear", "did not run on 3.13.4", 3),
        ({"ok": "fail"}, {"ok": "fail"}, "not-compared", "no test passes (1 failure): assert", 0),
        ({}, {"version": "2.0", "ok": "fail"}, "not-compared", "1.0 on 3.12.4, and 2.0 on", 0),
    ],
)
def test_what_is_no_regression(old, new, status, reason, exit_status):
    run = surveyed(suite("kiln", "3.12", **old), suite("kiln", "3.13", **new))
    assert (finding_of(run).status, run.breakage[0].breaks) == (status, ())
    assert reason in finding_of(run).reason
    assert exit_status_of(run, strict=True) == exit_status


@pytest.mark.parametrize(
    ("old", "new", "exit_status"),
    [
        (None, "unsupported", 0),
        (None, "error", 3),
        ("unsupported", None, 0),
        ("build-error", "build-error", 0),
        ("build-error", None, 0),
    ],
)
def test_a_package_that_cannot_be_set_up_is_listed_with_its_reason(old, new, exit_status):
    run = surveyed(
        stopped("kiln", "3.12", old, "no clay") if old else suite("kiln", "3.12"),
        stopped("kiln", "3.13", new, "no clay") if new else suite("kiln", "3.13", it="segfault"),
    )
    assert (finding_of(run).status, run.breakage[0].breaks) == ("not-compared", ())
    assert "no clay" in printed(run).partition("Not compared\n  - kiln")[2]
    assert exit_status_of(run, strict=False) == exit_status


@pytest.mark.parametrize(
    ("outcome", "status", "exit_status"),
    [("pass", "not-compared", 0), ("build-error", "unclear", 3)],
)
def test_a_package_without_tests_is_no_pass_and_no_regression(outcome, status, exit_status):
    facts = {"repro": "kiln", "published": Published(requirement="kiln", has_tests=False)}
    run = surveyed(cell("pass", "3.12", **facts), cell(outcome, "3.13", **facts))
    assert (finding_of(run).status, exit_status_of(run, strict=True)) == (status, exit_status)
    assert "ships no tests" in finding_of(run).reason


def test_nothing_compared_is_no_answer():
    cells = suite("kiln", "3.12"), stopped("kiln", "3.13", "unsupported", "no clay")
    run = with_breakage(run_of(*cells, published=("kiln", "clay")))
    assert printed(run).startswith("Cannot tell what Python 3.13 breaks")
    assert exit_status_of(run, strict=False) == 3


def test_one_removed_function_is_one_entry_in_any_compilers_words():
    errors = [
        "a.c:1:2: error: implicit declaration of function \u2018PyEval_Call\u2019; did you mean "
        "\u2018PyEval_Ball\u2019? [-Wimplicit-function-declaration]",
        "src/b.cpp:30:4: error: 'PyEval_Call' was not declared in this scope",
        "c.c:5:6: error: call to undeclared function 'PyEval_Call'; ISO C99 and later do not",
        "d.c:7:8: error: 'PyEval_Call' undeclared (first use in this function)",
        "e.c:9:1: error: 'PyEval_Other' undeclared (first use in this function)",
        "f.pyx:1:2: undeclared name not builtin: long",
        "src/g.pyx:31:2: undeclared name not builtin: long",
    ]
    cells = []
    for name, error in zip("abcdefg", errors, strict=True):
        message = f"{name}-1.0 does not build here: {error}"
        cells += [suite(name, "3.12"), stopped(name, "3.13", "build-error", message)]
    unloadable = "ImportError: <packages>/kiln.cpython-313.so: undefined symbol: PyEval_Call"
    cells += [
        suite("kiln", "3.12", it="pass"),
        suite("kiln", "3.13", message=unloadable, it="fail"),
    ]
    run = surveyed(*cells, rechecks=[recheck("kiln", "it")])
    assert [
        (found.signature, [one.package for one in found.affected])
        for found in run.breakage[0].breaks
    ] == [
        ("PyEval_Call is not defined", [*"abcd", "kiln"]),
        ("undeclared name not builtin: long", ["f", "g"]),
        ("PyEval_Other is not defined", ["e"]),
    ]


def test_each_python_is_compared_with_the_nearest_older_one_of_its_kind():
    cells = [suite("kiln", python) for python in ("3.15t", "3.9", "3.14t", "3.14", "3.10")]
    debug = EnvRequest(python="3.14", build=Build.DEBUG)
    cells.append(suite("kiln", "3.14", request=debug, it="segfault"))
    run = with_breakage(run_of(*cells, published=("kiln", "clay")))
    assert [(found.python, found.baseline) for found in run.breakage] == [
        ("3.15.4t", "3.14.4t"),
        ("3.14.4t", "3.14.4"),
        ("3.14.4", "3.10.4"),
        ("3.10.4", "3.9.4"),
    ]
    # The debug build has no baseline, and its crash must not go untold.
    assert exit_status_of(run, strict=False) == 1
    assert "t.py::it" in printed(run)


def test_further_runs_are_stored_and_count_only_for_their_own_cells(tmp_path):
    cells = suite("kiln", "3.12", it="pass"), suite("kiln", "3.13", it="fail")
    run = surveyed(*cells, rechecks=[recheck("kiln", "it")])
    (path := tmp_path / "run.jsonl").write_bytes(results_file(run))
    stored = read_run(path)
    assert with_breakage(merged([("a", stored)])).breakage == run.breakage
    later = run_of(replace(cells[1]), started="2030")
    assert finding_of(with_breakage(merged([("a", stored), ("b", later)]))).status == "unclear"


def test_markdown_leads_with_the_answer_and_keeps_messages_as_text():
    run = surveyed(suite("kiln", "3.12"), stopped("kiln", "3.13", "build-error", HOSTILE))
    lead = markdown(run).partition("## Summary")[0]
    assert lead.split("\n\n")[1].startswith("**Python 3.13.4 breaks 1 of 2 packages")
    assert "Build errors" in lead
    assert "<script>" not in MarkdownIt("commonmark").render(lead)


def test_the_page_has_the_same_findings_as_the_terminal():
    cells = suite("clay", "3.12", it="pass"), suite("clay", "3.13", it="segfault")
    page = html(surveyed(*cells, rechecks=[recheck("clay", "it")]))
    assert "<h2>Python 3.13.4 breaks 1 of 2 packages compared with 3.12.4: clay.</h2>" in page
    assert "clay 1.0: t.py::it" in page


@pytest.mark.parametrize(
    ("imported_before", "outcome", "status", "exit_status"),
    [
        (("fast",), "unsupported", "unclear", 3),
        ((), "unsupported", "not-compared", 0),
        ((), "fail", "not-compared", 0),
    ],
)
def test_a_run_without_the_extension_is_no_proof(imported_before, outcome, status, exit_status):
    tests = {"old": "fail"} if outcome == "fail" else {}
    old, new = suite("kiln", "3.12", **tests), suite("kiln", "3.13", **tests)
    run = surveyed(
        replace(old, extensions=("fast",), imported_extensions=imported_before),
        replace(new, extensions=("fast",), imported_extensions=(), outcome=Outcome(outcome)),
    )
    assert (finding_of(run).status, exit_status_of(run, strict=True)) == (status, exit_status)
    assert "Built without any extension module\n  - fine\n" in printed(run)


def test_a_failure_of_both_pythons_is_told_once():
    run = surveyed(suite("kiln", "3.12", ok="fail"), suite("kiln", "3.13", ok="fail"))
    assert finding_of(run).reason == "no test passes (1 failure): assert 1 == 2"


def test_a_package_that_unittest_runs_is_in_the_same_summary():
    cells = suite("kiln", "3.12"), suite("kiln", "3.13")
    run = surveyed(*(replace(side, id=f"{side.id}[command=python -m unittest]") for side in cells))
    assert printed(run).startswith("Python 3.13.4 breaks none of 2 packages compared with 3.12.4.")


def test_a_passing_test_that_always_crashes_its_child_is_not_called_failing():
    cells = []
    for python in ("3.12", "3.13"):
        passed = suite("kiln", python)
        crashes = (SuiteFailure(id="t.py::ok", outcome=Outcome.ABORT, child=True),)
        cells.append(replace(passed, tests=replace(passed.tests, child_crashes=crashes)))
    finding = finding_of(surveyed(*cells))
    assert (finding.status, finding.already_failing) == ("unaffected", ())


def test_a_crash_on_both_pythons_is_named():
    run = surveyed(*(suite("kiln", python, it="segfault") for python in ("3.12", "3.13")))
    assert finding_of(run).already_crashing == ("segfault: list_dealloc",)
    assert "fail on 3.12.4 too\n  - kiln 1.0: segfault: list_dealloc\n" in printed(run)


def test_a_file_that_loads_on_neither_python_is_not_counted_as_one_test():
    failure = SuiteFailure(id="u.py", outcome=Outcome.FAIL, during=Phase.COLLECTION)
    entries = [SuiteEntry("t.py::ok", "pass"), SuiteEntry("u.py", "fail")]
    facts = {"outcome": Outcome.FAIL, "tests": suite_result(entries, [failure], ())}
    run = surveyed(*(replace(suite("kiln", python), **facts) for python in ("3.12", "3.13")))
    assert "so their tests did not run\n  - kiln 1.0: u.py\n" in printed(run)
    assert "1 test" not in printed(run)


def test_a_failed_build_is_no_build_without_extensions():
    run = surveyed(suite("kiln", "3.12"), stopped("kiln", "3.13", "build-error", "no clay"))
    assert (finding_of(run).status, finding_of(run).has_extension) == ("broken", None)
