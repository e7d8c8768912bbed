"""What triage concludes from given results."""

import pytest

from crashmatrix.model.cells import Cell, CellOptions, Choice
from crashmatrix.model.environment import EnvRequest
from crashmatrix.model.repro import Case, Expectation
from crashmatrix.model.results import CellResult, Frame
from crashmatrix.model.vocabulary import Outcome, Verdict
from crashmatrix.workflows.triage import variants
from crashmatrix.workflows.triage.factors import effect_of
from crashmatrix.workflows.triage.findings import Effect
from crashmatrix.workflows.triage.subject import describe, load_subject
from crashmatrix.workflows.triage.symptoms import is_symptom

CASE = Case(name="default", run=("repro.py",))


def result(outcome, runs=1, *, passes=0, function=None, message=""):
    counts = {Outcome.PASS: passes} if passes else {}
    return CellResult(
        id="",
        repro="",
        case="",
        request=EnvRequest(),
        outcome=Outcome(outcome),
        counts=counts | {Outcome(outcome): runs},
        verdict=Verdict.EXPECTED,
        message=message,
        frames=(Frame(function=function),) if function else (),
        signature=f"{outcome}: {function}",
    )


STEADY = result("segfault", 20, function="f")
RARE = result("segfault", 20, passes=180, function="f")


@pytest.mark.parametrize(
    ("baseline", "varied", "effect"),
    [
        (STEADY, result("segfault", function="f"), Effect.NONE),
        (STEADY, result("segfault"), Effect.NONE),
        (STEADY, result("segfault", function="g"), Effect.CHANGES),
        (STEADY, result("assert", function="f"), Effect.CHANGES),
        (STEADY, result("pass", 10), Effect.MATTERS),
        (STEADY, result("fail", 10, message="ValueError: refused"), Effect.MATTERS),
        (RARE, result("pass", 10), Effect.UNTESTED),
        (RARE, result("pass", 100), Effect.MATTERS),
        (STEADY, None, Effect.UNTESTED),
        (STEADY, result("timeout"), Effect.UNTESTED),
        (STEADY, result("build-error", 10), Effect.UNTESTED),
        (STEADY, result("fail", 10, message="ImportError: no _ctypes"), Effect.UNTESTED),
        *((STEADY, result(each, 10), Effect.UNTESTED) for each in Outcome if each.skipped),
    ],
)
def test_what_a_variation_proves(baseline, varied, effect):
    assert effect_of(baseline, varied, CASE)[0] is effect


def test_an_exception_is_the_bug_only_where_the_case_expects_it():
    leak = Case(name="", run=(), expect=(Expectation(outcome=(Outcome.FAIL,), message="alive"),))
    assert is_symptom(result("fail", message="still alive"), leak)
    assert not is_symptom(result("fail", message="KeyError"), leak)
    assert not is_symptom(result("fail", message="still alive"), CASE)


@pytest.mark.parametrize(
    ("command", "allocator", "ignored"),
    [
        ("python x.py -X dev -I", "default", False),
        ("python -X dev x.py", "debug", False),
        ("PYTHONMALLOC=malloc python -X dev x.py", "malloc", False),
        ("python -BI x.py", "default", True),
    ],
)
def test_the_allocator_follows_flags_and_variables(project, command, allocator, ignored):
    report = project.write("r.md", f"```\n$ cat x.py\nimport os\n$ {command}\n```")
    repro = load_subject(report, (), None).repro
    cell = Cell(repro=repro, case=repro.cases[0], choice=Choice(request=EnvRequest()))
    assert (variants.allocator_of(cell), variants.ignores_variables(cell)) == (allocator, ignored)


def test_no_code_hides_in_an_escape_sequence_when_consent_is_asked(project):
    report = project.write("r.md", '```python\n"\x1b]"; print("hidden"); "\x07"\n```')
    shown = describe(load_subject(report, (), None), CellOptions())
    assert 'print("hidden")' in shown
    assert "\x1b" not in shown
