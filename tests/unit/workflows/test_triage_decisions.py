"""What triage concludes from given results."""

from pathlib import Path

import pytest

from crashmatrix.config.settings import Settings
from crashmatrix.engine.sampler import Sample
from crashmatrix.investigate.conditions import value_of
from crashmatrix.investigate.findings import ConditionEffect
from crashmatrix.investigate.symptoms import sought_after, sought_at_first
from crashmatrix.model.cells import Cell, CellOptions, Choice
from crashmatrix.model.environment import EnvRequest
from crashmatrix.model.python_arguments import PythonArguments
from crashmatrix.model.repro import Case, Repro
from crashmatrix.model.results import Frame
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.workflows.triage.description import describe
from crashmatrix.workflows.triage.steps.vary import effect_of
from crashmatrix.workflows.triage.subject import load_subject

from support.results import cell, raised, tally_of

REPRO = Repro(name="bug", path=Path("bug"), cases=(Case(name="default", run=()),), files={})
CELL = Cell(repro=REPRO, case=REPRO.cases[0], choice=Choice(request=EnvRequest()))
ON_LINE_5 = (Frame(function="<module>", file="repro.py", line=5),)
CRASH = cell("segfault", stack=["f"], python_stack=ON_LINE_5)
STEADY, RARE = [CRASH] * 20, [CRASH] * 20 + [cell()] * 180


@pytest.mark.parametrize(
    ("baseline", "varied", "effect"),
    [
        (STEADY, [CRASH], ConditionEffect.NONE),
        (STEADY, [cell("segfault")], ConditionEffect.NONE),
        (STEADY, [cell("segfault", stack=["g"])], ConditionEffect.CHANGES),
        (STEADY, [cell("assert", stack=["f"])], ConditionEffect.CHANGES),
        (STEADY, [cell()] * 10, ConditionEffect.MATTERS),
        (STEADY, [raised("ValueError: refused", line=5)] * 10, ConditionEffect.MATTERS),
        (STEADY, [raised("OSError: unrelated", line=2)] * 10, ConditionEffect.UNTESTED),
        (STEADY, [raised("NameError: x", line=5)] * 10, ConditionEffect.UNTESTED),
        (
            [*STEADY, raised("KeyError", line=9)],
            [raised("KeyError", line=9)] * 10,
            ConditionEffect.MATTERS,
        ),
        (STEADY, [cell(gil_enabled=True)] * 10, ConditionEffect.UNTESTED),
        (STEADY, [cell()] * 3 + [cell("error")], ConditionEffect.UNTESTED),
        (STEADY, [CRASH, cell("error")], ConditionEffect.NONE),
        (RARE, [cell()] * 10, ConditionEffect.UNTESTED),
        (RARE, [cell()] * 100, ConditionEffect.MATTERS),
        (STEADY, [], ConditionEffect.UNTESTED),
        (STEADY, [cell("timeout")], ConditionEffect.UNTESTED),
        (STEADY, [cell("build-error")], ConditionEffect.UNTESTED),
        (STEADY, [raised("ImportError: no _ctypes", line=5)] * 10, ConditionEffect.UNTESTED),
        *(
            (STEADY, [cell(outcome)], ConditionEffect.UNTESTED)
            for outcome in Outcome
            if outcome.skipped
        ),
    ],
)
def test_what_a_variation_proves(baseline, varied, effect):
    sought = sought_after(Sample(CELL, tally_of(*baseline), sought_at_first(CELL, None)))
    samples = (Sample(CELL, tally_of(*runs), sought) for runs in (baseline, varied))
    assert effect_of(*samples)[0] is effect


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
    repro = load_subject(report, (), None, Settings.from_environment()).repro
    given = Cell(repro=repro, case=repro.cases[0], choice=Choice(request=EnvRequest()))
    assert value_of("allocator", given) == allocator
    assert PythonArguments.of(given.arguments).ignore_variables == ignored


def test_no_code_hides_in_an_escape_sequence_when_consent_is_asked(project):
    report = project.write("r.md", '```python\n"\x1b]"; print("hidden"); "\x07"\n```')
    shown = describe(load_subject(report, (), None, Settings.from_environment()), CellOptions())
    assert 'print("hidden")' in shown
    assert "\x1b" not in shown
