"""When a crash that an explorer saw becomes a finding, and how the explorers are started."""

import base64
import itertools
import time

import msgspec
import pytest
from msgspec.structs import replace

from crashmatrix.engine.sampler import DeadlinePassed
from crashmatrix.investigate.stress.blame import why_not_own
from crashmatrix.investigate.stress.confirm import BuiltProject, Confirmer
from crashmatrix.investigate.stress.explorers import EXPLORERS, exploring_cell, report_in
from crashmatrix.investigate.stress.records import (
    CandidateCrash,
    Plan,
    Report,
    StressProgram,
    StressStep,
)
from crashmatrix.model.repro import PYTEST, Case, Suite
from crashmatrix.model.results import Cause, Frame, Library
from crashmatrix.model.vocabulary import Check, Fault, Outcome, StressMode

from support import results
from support.simulated import CELL, sampler_with
from support.world import ENDINGS

SUITE = replace(CELL, case=Case(name="tests", run=PYTEST, suite=Suite(project="/project")))
SCRIPT = StressProgram("stressed()", "calm()")
OWN = Frame(function="put", file="ext.c", line=10, module="_ext.cpython-312.so")
CPYTHON = Frame(function="list_repr", file="listobject.c", line=1, module="python3.12")


def crash_in(*frames, outcome=Outcome.SEGFAULT, **fields):
    return {"outcome": outcome, "frames": frames, **fields}


def candidate(way="reimport", **fields):
    return CandidateCrash(key="key", way=StressStep(way), **fields)


def text_of(cell):
    return b"".join(cell.repro.files.values()).decode()


def confirm(stressed, calm="pass", *, mode="lifecycle", found=(), seconds=600, gil=False, **fields):
    """`stressed` and `calm` are each an ending, a list that runs go round, or a cell's function."""

    def as_function(ending):
        endings = itertools.cycle(ending if isinstance(ending, list) else [ending])
        return ending if callable(ending) else lambda cell: next(endings)

    stressed, calm = as_function(stressed), as_function(calm)
    confirmer = Confirmer(
        sampler=sampler_with(lambda cell: (calm if "calm" in text_of(cell) else stressed)(cell)),
        target=BuiltProject(
            suite=SUITE,
            survey=results.cell(gil_enabled=gil),
            distribution="project",
            extensions=("project._ext",),
        ),
        mode=StressMode(mode),
        check=Check.MEMORY,
        deadline=time.monotonic() + seconds,
    )
    return confirmer.confirm(candidate(**{"programs": (SCRIPT,), **fields}), found)


def test_a_finding_has_a_script_that_failed_and_a_control_that_passed():
    finding = confirm(crash_in(OWN)).finding
    assert (finding.script, finding.control) == ("stressed()", "calm()")
    assert (finding.location, finding.subjects, finding.python) == (OWN, ("put",), "3.12.4")
    assert (finding.failures, finding.runs) == (3, 3)


@pytest.mark.parametrize(
    ("stressed", "calm", "reason"),
    [
        (crash_in(OWN), crash_in(OWN), "without-stress"),
        (crash_in(OWN), ["pass", crash_in(OWN)], "without-stress"),
        (crash_in(OWN), "no module", "no-program"),
        ("pass", "pass", "not-repeated"),
        ([crash_in(OWN), *["pass"] * 99], "pass", "not-repeated"),
        # The control cannot run often enough to rule out luck.
        (crash_in(OWN), ["pass", "error"], "not-repeated"),
        (crash_in(CPYTHON), "pass", "cpython"),
        (crash_in(Frame(function="abort"), OWN, outcome=Outcome.ABORT), "pass", "deliberate"),
        ("timeout", "pass", "not-repeated"),
    ],
)
def test_a_crash_that_is_not_proved_is_set_aside(stressed, calm, reason):
    assert confirm(stressed, calm) == reason


def test_a_hang_counts_only_if_the_explorer_saw_one():
    hang = crash_in(OWN, outcome=Outcome.TIMEOUT)
    assert confirm(hang) == "not-repeated"
    assert confirm(hang, may_hang=True).finding.outcome is Outcome.TIMEOUT


def test_a_system_error_must_come_again_with_its_words():
    error = "without exception set"
    assert confirm("system error", error=error).finding.outcome is Outcome.FAIL
    assert confirm("refused", error=error) == "not-repeated"
    assert confirm(crash_in(CPYTHON), error=error) == "cpython"


def test_a_known_fault_is_not_proved_again():
    known = confirm(crash_in(OWN)).finding
    again = confirm([crash_in(OWN), *["pass"] * 99], found=[known]).finding
    assert (again.location, again.script) == (OWN, None)


def test_a_script_that_needs_the_debug_allocator_sets_it_itself():
    finding = confirm(lambda cell: crash_in(OWN) if "debug" in text_of(cell) else "pass").finding
    for script in (finding.script, finding.control):
        assert 'os.environ["PYTHONMALLOC"] = "debug"' in script


def test_an_edited_test_is_the_last_resort_and_gives_no_script():
    edited = StressProgram("stressed()", "calm()", file="tests/test_put.py")

    def stressed(cell):
        is_the_test = cell.case.suite and cell.case.suite.only == ("test_put",)
        return crash_in(OWN) if is_the_test and "PYTHONMALLOC" in cell.env else "pass"

    finding = confirm(stressed, programs=(edited, SCRIPT), test="test_put").finding
    assert (finding.test, finding.script, finding.failures) == ("test_put", None, 3)


def test_a_simpler_script_is_tried_if_the_first_crashes_in_cpython():
    finding = confirm(
        lambda cell: crash_in(OWN if "simple" in text_of(cell) else CPYTHON),
        programs=(SCRIPT, StressProgram("simple()", "calm()")),
    ).finding
    assert finding.script == "simple()"


@pytest.mark.parametrize("gil", [False, True])
def test_a_race_is_known_by_a_run_with_the_project_on_its_stack(gil):
    endings = ["pass", crash_in(CPYTHON), crash_in(CPYTHON), crash_in(OWN)]
    finding = confirm(endings, mode="threads", way="shared", gil=gil).finding
    assert (finding.location, finding.is_porting_work) == (OWN, gil)
    assert ("PYTHON_GIL" in finding.script) == gil


def damage_freed_in(*frames):
    """Return a crash in CPython, for which the memory check tells who freed the memory."""
    report = ENDINGS["use after free"] | {
        "cause": Cause(kind=Fault("use-after-free"), freed=frames)
    }
    return lambda cell: report if cell.check is Check.MEMORY else crash_in(CPYTHON)


def test_a_crash_in_cpython_is_the_projects_if_the_project_freed_the_memory():
    finding = confirm(damage_freed_in(CPYTHON, OWN)).finding
    assert (finding.cause.freed, finding.location) == ((OWN,), None)
    assert confirm(damage_freed_in(CPYTHON)) == "cpython"


def test_the_memory_check_is_left_out_when_time_is_short():
    assert confirm(damage_freed_in(OWN), seconds=30) == "cpython"


def test_nothing_is_concluded_after_the_deadline():
    with pytest.raises(DeadlinePassed):
        confirm(crash_in(OWN), seconds=0)


@pytest.mark.parametrize(("package", "is_own"), [("project", True), ("numpy", False)])
def test_a_library_that_the_project_bundles_is_its_own(package, is_own):
    name = "libcore-1a2b3c4d.so.1"
    verdict = confirm(crash_in(replace(OWN, module=name), libraries=(Library(name, package),)))
    assert (verdict != "cpython") == is_own


GENERATED = replace(OWN, function="__Pyx_AddTraceback")


@pytest.mark.parametrize(
    ("run", "seen", "reason"),
    [
        (crash_in(), candidate(error="NULL", allocation=(GENERATED,)), "generator"),
        (crash_in(), candidate(error="NULL", allocation=(GENERATED, OWN)), None),
        # With no line to go by, only a crash right in the project's code is the candidate.
        (crash_in(OWN), candidate("allocation"), None),
        (crash_in(CPYTHON, OWN), candidate("allocation"), "cpython"),
        # CPython aborts below the project, which did not choose that.
        (crash_in(Frame(function="abort"), CPYTHON, OWN, outcome=Outcome.ABORT), candidate(), None),
    ],
)
def test_whose_failure_it_is(run, seen, reason):
    assert why_not_own(replace(results.cell(), **run), seen, {"_ext"}) == reason


@pytest.mark.parametrize("explorer", EXPLORERS, ids=lambda explorer: explorer.name)
def test_an_explorer_runs_untraced_under_the_debug_allocator(explorer):
    plan = Plan(
        explorer=explorer.name,
        distribution="project",
        extensions=(),
        seed=7,
        seconds=10,
        timeout=1,
        report=Report(),
    )
    cell = exploring_cell(SUITE, explorer, plan)
    assert not cell.case.trace
    assert (cell.env["PYTHONMALLOC"], cell.env["PYTHONHASHSEED"]) == ("debug", "7")
    assert ("PYTHON_GIL" in cell.env) == (explorer.mode is StressMode.THREADS)
    assert ("pytest" in cell.case.run) == (explorer.unit == "test")
    assert set(explorer.requirements) <= set(cell.packages()[0])


def test_the_last_report_counts_and_a_cut_one_is_none():
    def line(total):
        encoded = base64.b64encode(msgspec.json.encode(Report(total=total))).decode()
        return f"crashmatrix-report {encoded}\n"

    assert report_in(results.cell(stdout=f"{line(1)}noise\n{line(2)}")).total == 2
    assert report_in(results.cell(stdout=line(1)[:-9])) is None
    assert report_in(results.cell(stdout="noise")) is None


def test_a_crash_in_the_collector_is_the_projects_only_if_no_test_ran():
    run = replace(results.cell(), **crash_in(replace(CPYTHON, function="gc_collect_main")))
    assert why_not_own(run, candidate("collection"), {"_ext"}) is None
    assert why_not_own(replace(run, test="test_x"), candidate("collection"), {"_ext"}) == "cpython"
