"""What a report leads with: the headline, and a line for each failing case."""

import math

import pytest
from msgspec.structs import replace

from crashmatrix.model.vocabulary import Outcome, Verdict
from crashmatrix.reports.merge import read_merged
from crashmatrix.reports.outline import headline, status_of

from support import ROOT
from support.results import cell, run_of
from support.summaries import FORMATS, terminal

KNOWN = {"verdict": "expected"}
NO_ENGINE = "no container engine answers: install one"


@pytest.fixture(scope="module")
def baseline():
    return read_merged([ROOT / "results/baseline.jsonl"])


def without_an_engine(run):
    missing = {"outcome": Outcome.UNAVAILABLE, "verdict": Verdict.SKIPPED, "message": NO_ENGINE}
    missing |= {"counts": {}, "environment": None}
    cells = []
    for result in run.cells:
        if not result.request.container:
            cells.append(result)
        elif result.request.label == "3.11.2-debug-musl-container-source":
            cells.append(replace(result, **missing))
    return run_of(*cells)


@pytest.mark.parametrize("columns", [80, 100])
def test_the_default_matrix_fits_a_screen(baseline, columns, monkeypatch):
    monkeypatch.setattr("crashmatrix.reports.screen.PIPED_WIDTH", columns)
    for run, most in ((baseline, 24), (without_an_engine(baseline), 26)):
        lines = terminal(run).splitlines()
        assert lines[0].startswith("All 5 bugs reproduced as expected.")
        assert sum(math.ceil(len(line) / columns) or 1 for line in lines) <= most


@pytest.mark.parametrize("render", FORMATS)
def test_each_failing_case_is_named_with_what_matters(baseline, render):
    text = " ".join(render(baseline).partition("## Repros")[0].split())
    for result in baseline.cells:
        if result.outcome not in ("pass", "unsupported") and not result.control:
            assert result.case in text
    assert "All 5 bugs reproduced as expected." in text
    assert "build-error on 3.12 with cython 3.0.0b3" in text
    assert "segfault on 3.11.1" in text
    assert "assert on 3.11.2 debug" in text


def test_a_missing_environment_is_told_once_at_the_end(baseline):
    text = terminal(without_an_engine(baseline))
    assert "not run" not in text.lower()
    assert text.count("musl") == 1
    assert text.splitlines()[-3:-1] == [
        "unavailable: 39 cells on 3.11.2-debug-musl-container-source",
        f"    - {NO_ENGINE}",
    ]


def test_one_unexpected_cell_among_hundreds_comes_first_and_is_marked(baseline):
    changed = "openmp-team-size/one-thread@3.13"
    broken = {"outcome": Outcome.ABORT, "verdict": Verdict.BROKEN, "counts": {Outcome.ABORT: 1}}
    cells = [replace(old, **broken) if old.id == changed else old for old in baseline.cells]
    lines = [" ".join(line.split()) for line in terminal(run_of(*cells)).splitlines()]
    assert lines[0] == "UNEXPECTED abort in openmp-team-size. 4 bugs reproduced as expected."
    assert lines[2].startswith("openmp-team-size")
    marked = [line for line in lines if line.startswith("!")]
    assert marked == ["! one-thread (control) abort on 3.13 (unexpected)"]
    assert "1 unexpected" in lines[-1]


@pytest.mark.parametrize("render", FORMATS)
def test_a_package_s_range_is_named_though_another_case_passes(render):
    cells = []
    for case in ("aborts", "passes"):
        for python in (f"3.12.{patch}" for patch in range(1, 6)):
            for pin in (f"six==1.{minor}.0" for minor in range(14, 18)):
                outcome = "abort" if case == "aborts" and pin != "six==1.17.0" else "pass"
                fields = {"id": f"bug/{case}@{python}[{pin}]", "requested_packages": (pin,)}
                cells.append(cell(outcome, python, case=case, **fields, **KNOWN))
    assert "abort on 3.12.1 to 3.12.5 with six 1.14.0 to 1.16.0 (3 tried)" in render(run_of(*cells))


CONTROL = cell(case="control", control=True)
HEADLINES = {
    "The bug reproduced as expected.": [cell("abort", **KNOWN), CONTROL],
    "The repro passed as expected.": [cell(), cell("abort", case="c", control=True, **KNOWN)],
    "1 bug reproduced as expected. 1 repro passed as expected.": [
        cell("abort", **KNOWN),
        cell(repro="other"),
    ],
    "UNEXPECTED pass in bug.": [cell("abort", **KNOWN), cell("pass", "3.13", verdict="fixed")],
    "NOT RUN: bug.": [cell("unsupported"), CONTROL],
    "NOTHING RAN.": [cell("unavailable")],
    "NO VERDICT.": [cell("unsupported", exit_code=0, message="every test was skipped")],
    "1 cell ended in an ERROR. The repro passed as expected.": [cell(), cell("error", "3.13")],
    "The repro passed as expected. Not every cell could run.": [
        cell(),
        cell("unavailable", "3.13"),
    ],
}


@pytest.mark.parametrize("expected", HEADLINES)
def test_the_headline_claims_only_what_ran(expected):
    assert headline(HEADLINES[expected]) == expected


def test_a_repro_s_status_counts_errors_but_not_missing_environments():
    assert status_of([cell(), cell("unavailable", "3.13")]) == "as expected"
    assert status_of([cell("abort"), cell("error", "3.13")]) == "1 UNEXPECTED, 1 in ERROR"


def test_in_a_large_run_a_repro_without_failures_takes_one_line():
    cells = [cell(case=f"case-{number}", repro="fine") for number in range(9)]
    cells += [cell("unavailable", case=case, repro="missing") for case in "ab"]
    cells += [cell(case="a", repro="partly"), cell("unsupported", case="b", repro="partly")]
    assert [" ".join(line.split()) for line in terminal(run_of(*cells)).splitlines()[2:5]] == [
        "missing not run in 2 cells (unavailable)",
        "fine pass in 9 cells",
        "partly b not run on 3.12.4 (unsupported)",
    ]
