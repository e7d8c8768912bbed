"""Sentences in the report of `why` that must not say more than was shown."""

import pytest
from msgspec.structs import asdict

from crashmatrix.engine.chance import Rate
from crashmatrix.investigate.command.findings import (
    Explanation,
    NeedKind,
    SavedRepro,
    SetSearch,
    Standalone,
)
from crashmatrix.investigate.upgrades.findings import Problem, UpgradeFinding
from crashmatrix.model.results import Frame
from crashmatrix.reports.findings.why import report, saved_lines, summary
from crashmatrix.workflows.identify.answer import Identification
from crashmatrix.workflows.identify.text import terminal_lines
from crashmatrix.workflows.identify.traces import sighting_in

from support import results


@pytest.mark.parametrize(
    ("function", "outcome", "expected"),
    [
        (None, "segfault", "may be the same"),
        ("dict_dealloc", "segfault", "instead ends in"),
        (None, "pass", "instead ends in a pass"),
    ],
)
def test_a_crash_without_function_names_is_not_called_another_one(function, outcome, expected):
    frames = (Frame(function=function, module="python3.11"),)
    again = results.cell(outcome, signature="segfault: type_dealloc")
    explanation = Explanation(
        command="python app.py",
        result=results.cell("segfault", frames=frames, signature="segfault: python3"),
        standalone=Standalone(
            files={}, arguments=(), variables={}, packages=(), rate=Rate(), timeout=1
        ),
        saved=SavedRepro(folder="saved", python="3.11.2", result=again),
    )
    assert expected in list(saved_lines(explanation))[-1]


def test_what_was_ruled_out_is_not_given_as_the_answer():
    upgrade = UpgradeFinding(good_name="old.txt", bad_name="new", problem=Problem.NO_DIFFERENCE)
    explanation = Explanation(
        command="python app.py",
        result=results.cell("segfault"),
        upgrade=upgrade,
        searches=(
            SetSearch(kind=NeedKind.IMPORT, dropped=("six",)),
            SetSearch(kind=NeedKind.VARIABLE, dropped=("A", "B")),
        ),
    )
    *_, of_upgrade, dropped = summary(explanation)
    assert of_upgrade.startswith("- No upgrade is named: `old.txt` and `new` have the same")
    assert dropped.endswith("without importing `six`, and with 2 environment variables unset")


def test_identify_reads_the_stacks_of_the_report_and_of_its_own_answer():
    frames = (
        Frame(function="operator new", module="libthing.so.1"),
        Frame(module="thing.so"),
        Frame(function="Rows::count", file="rows.cpp", line=12, module="thing.so"),
    )
    python_stack = (Frame(function="<module>", file="my app.py", line=3),)
    crash = results.cell("segfault", frames=frames, python_stack=python_stack)
    seen = sighting_in(report(Explanation(command="python app.py", result=crash)))
    assert (seen.outcome, seen.frames, seen.python_stack) == ("segfault", frames, python_stack)

    found = Identification(**asdict(seen), matches=(), repros=0, runs=0)
    again = sighting_in("\n".join(line for line, _ in terminal_lines(found)))
    assert (again.frames, again.python_stack) == (frames, python_stack)


def test_of_two_stacks_in_one_text_neither_is_chosen():
    texts = []
    for function in ("one", "two"):
        crash = results.cell("segfault", frames=(Frame(function=function, module="a.so"),))
        texts.append(report(Explanation(command="python app.py", result=crash)))
    assert sighting_in("\n".join(texts)) is None
