"""Hiding a secret changes neither what a run means nor what identifies it."""

from pathlib import Path

import msgspec
import pytest

from crashmatrix.config.settings import Settings
from crashmatrix.engine.classify.outcome import classify
from crashmatrix.engine.classify.signature import signature_of
from crashmatrix.engine.evidence import says
from crashmatrix.engine.execute.redaction import redacted
from crashmatrix.engine.judge import judge
from crashmatrix.engine.tally import Tally
from crashmatrix.environments.suites.ids_script import StableIds, selection_by
from crashmatrix.model.cells import Cell, CellOptions, Choice
from crashmatrix.model.environment import EnvRequest
from crashmatrix.model.jobs import JobReport
from crashmatrix.model.privacy import home_folder, shareable_rules
from crashmatrix.model.repro import Case, Expectation, Repro
from crashmatrix.model.secrets import Secrets
from crashmatrix.model.vocabulary import Outcome

from support import results

TOKEN = "ghp_Zq81xK4mW7vB20nRt5Yc"
REPORT = JobReport(folder="/scratch/work", home="/scratch")


def cell_with(token, message=None):
    expect = (Expectation(outcome=(Outcome.FAIL,), message=message),)
    case = Case(name="default", run=("a.py",), expect=expect)
    return Cell(
        repro=Repro(name="a", path=Path("a.py"), cases=(case,), files={}),
        case=case,
        choice=Choice(request=EnvRequest(python="3.12")),
        options=CellOptions(env=(("API_TOKEN", token),)),
    )


def failure(cell, printed, report=REPORT):
    raw = results.cell("fail", message=printed, stderr=printed)
    result = redacted(raw, cell, report, Settings.from_environment())
    return msgspec.structs.replace(result, signature=signature_of(result))


def test_two_values_of_a_secret_give_one_id_and_one_signature():
    seen = set()
    for token in (TOKEN, "swordfish", "12345678", "a/b/c 'd' 0x1f"):
        cell = cell_with(token)
        seen.add((cell.id, failure(cell, f"ValueError: {token} is refused").signature))
    assert seen == {("a/default@3.12[API_TOKEN]", "fail: ValueError: <hidden> is refused")}


@pytest.mark.parametrize(
    ("message", "verdict"),
    [
        ("bad token", "expected"),
        (f"bad token {TOKEN}", "expected"),
        ("bad token ghp_", "expected"),
        ("bad token <hidden>", "expected"),
        (f"good token {TOKEN}", "changed"),
        ("bad token xyz", "changed"),
        ("hidden", "changed"),
    ],
)
def test_an_expected_message_is_compared_with_what_the_program_printed(message, verdict):
    cell = cell_with(TOKEN, message)
    run = failure(cell, f"ValueError: bad token {TOKEN}")
    result = judge(Tally().adding(run, cell.case), cell.case.expect, secrets=cell.secrets)
    assert result.verdict == verdict
    assert says(result, message) is (verdict == "expected")
    assert TOKEN.encode() not in msgspec.json.encode(result)


def test_a_message_is_cut_only_after_a_long_secret_is_hidden():
    seen = set()
    for token in (TOKEN, "".join(f"k{number}" for number in range(900))):
        said = f"ValueError: {token} is refused {'by us ' * 200}"
        ending = classify(JobReport(exit_code=1, stderr=said))
        result = failure(cell_with(token), ending.message)
        seen.add((result.message, result.signature))
    ((message, signature),) = seen
    assert len(message) == 500
    assert signature.startswith("fail: ValueError: <hidden> is refused by us")


def test_a_word_from_the_shell_is_hidden_only_in_what_a_build_wrote(monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "kiln")
    assert failure(cell_with(TOKEN), "no kiln").message == "no kiln"
    assert failure(cell_with(TOKEN), "no kiln", report=None).message == "no <hidden>"


def ids_of(*parameters):
    rules = shareable_rules(Secrets.of_variables({"API_TOKEN": TOKEN}))
    stable_ids = StableIds("/tree", "/tree", "/tree", "/scratch", rules)
    nodeids = [f"t.py::t[{parameter}]" for parameter in parameters]
    for nodeid in nodeids:
        stable_ids.id_of(nodeid)
    return [stable_ids.id_of(nodeid).removeprefix("t.py::t") for nodeid in nodeids]


def test_test_ids_are_cleaned_and_stay_distinct():
    home = home_folder()
    assert ids_of(TOKEN, f"1-{home}/x", f"{home}-1", "plain") == [
        *("[<hidden>]", "[1-~/x]", "[~-1]", "[plain]")
    ]
    assert ids_of("pg://a:b@db", "pg://a:c@db", "pg://db", "pg://other") == [
        *("[pg://db#1]", "[pg://db#2]", "[pg://db#3]", "[pg://other]")
    ]


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("pg://db#2", [False, True]),
        ("pg://a:c@db", [False, True]),
        ("pg:/a:b@db", [True, False]),
        ("pg://db", [True, True]),
    ],
)
def test_a_test_is_selected_by_its_cleaned_id_or_by_pytests(typed, expected):
    is_selected = selection_by([f"t.py::t[{typed}]"])
    tests = [("pg://db#1", "pg://a:b@db"), ("pg://db#2", "pg://a:c@db")]
    assert [is_selected(f"t.py::t[{ours}]", f"t.py::t[{own}]") for ours, own in tests] == expected
