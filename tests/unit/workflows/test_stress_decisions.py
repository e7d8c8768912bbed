"""Whose crash it is, which crashes are one fault, and when `stress` has an answer."""

import pytest
from msgspec.structs import replace

import crashmatrix
from crashmatrix.investigate.conditions import CONDITIONS
from crashmatrix.investigate.stress.blame import are_one_fault, location_in, why_not_own
from crashmatrix.investigate.stress.confirm import ConfirmedFinding
from crashmatrix.investigate.stress.explorers import EXPLORERS, STRESS_MODES
from crashmatrix.investigate.stress.records import (
    CandidateCrash,
    Coverage,
    Hindrance,
    Status,
    StressFinding,
    StressStep,
)
from crashmatrix.model.repro import Case, Expectation, Repro
from crashmatrix.model.results import Frame
from crashmatrix.model.vocabulary import Outcome, StressMode
from crashmatrix.reports.findings.stress import as_plain_text, report_blocks
from crashmatrix.reports.markup import document
from crashmatrix.workflows.stress.repros import repro_with
from crashmatrix.workflows.stress.targets import Obstacle, most_telling
from crashmatrix.workflows.stress.workflow import is_answered

from support.results import cell

LIBRARIES = {"_ext"}


def own(function, line=10, file="ext.c"):
    return Frame(function=function, file=file, line=line, module="_ext.cpython-313.so")


def cpython(function):
    return Frame(function=function, file="object.c", line=1, module="python3.13")


def run_with(*frames, outcome="segfault", message=""):
    return replace(cell(outcome), frames=frames, message=message)


def candidate(way, **fields):
    return CandidateCrash(key="key", way=way, **fields)


def finding(mode=StressMode.ALLOCATION, way=StressStep.ALLOCATION, **fields):
    usual = {"outcome": Outcome.SEGFAULT, "signature": "segfault", "frames": (), "script": "x\n"}
    return StressFinding(mode=mode, way=way, subjects=("put",), **(usual | fields))


def coverage(mode, **fields):
    usual = {"total": 1, "statuses": {Status.TRIED: 1}} if "hindrance" not in fields else {}
    return Coverage(mode=mode, explorer=mode, unit="test", **(usual | fields))


PUT, EVAL = own("put"), cpython("_PyEval_EvalFrameDefault")
ALLOCATION = candidate(StressStep.ALLOCATION, crash=(PUT,))


@pytest.mark.parametrize(
    ("run", "seen", "reason"),
    [
        (run_with(PUT, EVAL), ALLOCATION, None),
        (run_with(cpython("PyDict_SetItem"), PUT), ALLOCATION, None),
        # The script has failed another allocation, which CPython mishandles below the project.
        (run_with(cpython("dictresize"), own("put", 99)), ALLOCATION, "cpython"),
        (run_with(cpython("list_repr"), EVAL), ALLOCATION, "cpython"),
        (run_with(own("__Pyx_AddTraceback"), PUT), ALLOCATION, "generator"),
        (run_with(own("__Pyx_PyList_Append"), PUT), candidate(StressStep.NEW), None),
        (run_with(own("pybind11::detail::clear_instance")), candidate(StressStep.NEW), "generator"),
        # A tail call.
        (run_with(cpython("PyDict_Size"), EVAL), candidate(StressStep.NEW, is_cause=True), None),
        (run_with(cpython("PyDict_Size"), EVAL), candidate(StressStep.SHARED), "cpython"),
        # The project has only called the Python code that crashed.
        (run_with(cpython("list_repr"), EVAL, PUT), candidate(StressStep.SHARED), "cpython"),
        (run_with(cpython("_Py_FatalErrorFunc"), PUT, outcome="abort"), ALLOCATION, "deliberate"),
        (run_with(PUT, outcome="abort", message="std::bad_alloc"), ALLOCATION, "deliberate"),
        (run_with(PUT, outcome="abort", message="free(): double free"), ALLOCATION, None),
    ],
)
def test_only_the_projects_crashes_count(run, seen, reason):
    assert why_not_own(run, seen, LIBRARIES) == reason


def test_the_location_is_in_code_that_the_authors_wrote():
    frames = own("Py_INCREF", file="object.h"), own("std::vector::size", file="vector"), PUT
    assert location_in(frames, LIBRARIES) == PUT


def test_one_line_or_one_allocation_is_one_fault_but_a_race_is_another():
    crash = finding(location=PUT, allocation=own("put", 9))
    assert are_one_fault(crash, finding(StressMode.UNINITIALIZED, location=PUT))
    assert are_one_fault(crash, finding(location=own("get", 50), allocation=own("put", 9)))
    assert not are_one_fault(crash, finding(location=own("put", 20), allocation=own("put", 19)))
    assert not are_one_fault(crash, finding(StressMode.THREADS, location=PUT))
    assert not are_one_fault(finding(), finding())
    races = [finding(StressMode.THREADS, location=own(name)) for name in ("get", "put")]
    assert are_one_fault(*races)


@pytest.mark.parametrize(
    ("name", "env", "expected", "is_known"),
    [
        ("allocation-put", {"CRASHMATRIX_STRESS": "allocation"}, {}, True),
        ("allocation-put", {"CRASHMATRIX_STRESS": "allocation"}, {"outcome": ("pass",)}, False),
        ("shared-put", {"CRASHMATRIX_STRESS": "threads"}, {"frame": "put"}, False),
        ("default", {}, {"frame": "put"}, True),
        ("default", {}, {}, False),
    ],
)
def test_a_finding_is_known_while_a_repro_expects_it(tmp_path, name, env, expected, is_known):
    entry = Expectation(**{"outcome": (Outcome.SEGFAULT,), **expected})
    case = Case(name=name, run=(), env=env, expect=(entry,))
    repro = Repro(name="bug", path=tmp_path, cases=(case,), files={})
    confirmed = ConfirmedFinding(finding(location=PUT), run_with(PUT))
    assert (repro_with(confirmed, [repro]) is repro) == is_known


def test_there_is_an_answer_only_if_what_was_asked_for_has_run():
    ran, missing = coverage("gc"), coverage("threads", hindrance=Hindrance.NO_FREE_THREADING)
    assert is_answered((ran, missing), ())
    assert not is_answered((ran, missing), ("gc", "threads"))
    assert not is_answered((missing,), ())
    assert not is_answered((replace(ran, unconfirmed=1),), ())
    said = as_plain_text(report_blocks("ext", [], [replace(ran, total=5, left_out=4), missing]))
    assert said.startswith("Found no fault in ext with gc. Could not run: threads.")
    assert "There was time for only part of gc." in " ".join(said.split())
    assert "1 of 5 tests; 4 left out for lack of time" in said


def test_a_compile_error_is_told_rather_than_a_newer_python_that_is_missing():
    missing = Obstacle(Hindrance.UNAVAILABLE, "on 3.15t, cannot download")
    broken = [Obstacle(Hindrance.NOT_BUILT, f"on {python}, error") for python in ("3.14t", "3.13t")]
    assert most_telling([missing, *broken]) == broken[0]
    assert most_telling([missing]) == missing
    assert most_telling([]).hindrance is Hindrance.NO_FREE_THREADING


def test_a_call_that_crashes_with_no_stress_is_named():
    entry = coverage("uninitialized", crashing_calls=("obj = ext.Map(); obj.put(4)",))
    assert "`obj = ext.Map(); obj.put(4)`" in document(report_blocks("ext", [], [entry]))


def test_a_tests_name_and_a_script_stay_text():
    hostile = finding(test="t.py::test[@octocat <b>\x1b[31m]", script="'''\n```\n'''\n")
    blocks = report_blocks("ext", [hostile], [coverage("allocation")])
    assert "`t.py::test[@octocat <b>]`" in document(blocks)
    assert "````python\n" in document(blocks)
    assert "\x1b" not in as_plain_text(blocks)


def test_each_mode_has_an_explorer_and_a_condition_that_triage_does_not_try():
    assert {entry.value for entry in STRESS_MODES} == {entry.mode for entry in EXPLORERS}
    assert {entry.value for entry in STRESS_MODES} == set(StressMode)
    assert not any(entry in CONDITIONS for entry in STRESS_MODES)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"mode": "thread"}, "did you mean 'threads'"),
        ({"budget": 0}, "--budget: give a number"),
        ({"repeat": 3}, "--repeat: stress repeats"),
        ({"check": "leaks"}, "`memory` or `address`"),
        ({"package": ["six", "attrs"]}, "one project or one --package"),
        ({"package": "six", "unconfined": True}, "always runs confined"),
        ({"save": __file__}, "--save: cannot make a folder"),
    ],
)
def test_wrong_usage_is_refused_before_anything_runs(options, said):
    with pytest.raises(crashmatrix.UsageError, match=said):
        crashmatrix.stress(**options)


def test_a_finding_that_was_saved_is_not_said_to_need_saving():
    long = finding(script="pass\n" * 50)
    assert "--save" in as_plain_text(report_blocks("ext", [long], []))
    said = as_plain_text(report_blocks("ext", [replace(long, saved="repros/it")], []))
    assert said.rstrip().endswith("Saved as repros/it")
