"""A stored cell is brought up to date as it is read."""

import json

import msgspec
import pytest

from crashmatrix.model.command_line import CommandLine
from crashmatrix.reports.recording import RunWriter, earlier_runs
from crashmatrix.reports.runs import Header, read_run
from crashmatrix.reports.upgrade import read_cell, upgraded, upgraded_text

from support import DATA
from support.results import cell


def stored(**fields):
    required = {"id": "a/b@3.12", "repro": "a", "case": "b", "request": {}, "verdict": "broken"}
    return json.dumps(required | {"outcome": "fail"} | fields)


@pytest.mark.parametrize("name", ["run.jsonl", "run.json"])
def test_every_cell_of_a_stored_run_gains_the_arguments_of_its_command(name):
    for result in read_run(DATA / "formats/1" / name).cells:
        assert result.rerun_arguments.text("run") == result.rerun


def test_each_kind_of_option_is_recovered():
    command = "crashmatrix run 'a b' --with six --with attrs --python-arg=-O --repeat 3 --container"
    assert read_cell(stored(rerun=command)).rerun_arguments == CommandLine(
        paths=("a b",), requirements=("six", "attrs"), python_args=("-O",), repeat=3, container=True
    )


@pytest.mark.parametrize(
    "command", ["", "crashmatrix triage a.md", "crashmatrix run 'a", "crashmatrix run a --repeat x"]
)
def test_any_other_command_gives_no_arguments(command):
    assert read_cell(stored(rerun=command)).rerun_arguments is None


def test_a_failed_suite_gains_the_names_of_its_tests_once():
    last_line = "== 1 failed, 2 passed in 0.03s =="
    stdout = f"= short test summary info =\nFAILED a.py::test_x - assert 0\n{last_line}\n"
    result = read_cell(stored(message=last_line, stdout=stdout))
    assert result.message == f"failed: a.py::test_x -- {last_line}"
    assert upgraded(result) == result


def test_stored_arguments_are_kept():
    arguments = CommandLine(paths=("bug",), python=("3.12.4",))
    assert upgraded(cell(rerun_arguments=arguments)).rerun_arguments == arguments


def test_a_run_that_does_not_record_its_inputs_is_not_resumed(tmp_path):
    RunWriter(tmp_path, Header(), "without").close()
    RunWriter(tmp_path, Header(inputs={"the repros": "1"}), "with").close()
    assert [name for name, _, _ in earlier_runs(tmp_path, None)] == ["with"]


TOKEN = "ghp_Zq81xK4mW7vB20nRt5Yc"


@pytest.mark.parametrize("secret", [TOKEN, "it's a, b]c 20250101"])
@pytest.mark.parametrize("command", ["run", "triage"])
def test_an_old_cell_loses_its_secret_and_gets_todays_id(secret, command):
    line = CommandLine(paths=("a.py",), env=(f"API_TOKEN={secret}", "A=b"))
    result = read_cell(
        stored(
            id=f"a/b@3.12[API_TOKEN={secret},A=b]",
            rerun=line.text(command),
            message=f"ValueError: {secret}",
            signature=f"fail: ValueError: {secret.replace('20250101', 'N')}",
            stdout=repr(secret),
        )
    )
    assert result.id == "a/b@3.12[API_TOKEN,A=b]"
    assert result.rerun == f"crashmatrix {command} a.py --env API_TOKEN --env A=b"
    assert result.signature == "fail: ValueError: <hidden>"
    assert secret[:6] not in msgspec.json.encode(result).decode()
    assert upgraded(result) == result


def test_an_old_suites_test_ids_are_cleaned_and_stay_distinct():
    first, second = "t.py::t[pg://me:hunter2@db]", "t.py::t[pg://me:hunter3@db]"
    tests = {
        "counts": {"pass": 1, "segfault": 1},
        "results": [{"id": first, "outcome": "pass"}, {"id": second, "outcome": "segfault"}],
        "failures": [{"id": second, "outcome": "segfault"}],
    }
    line = {"paths": ["."], "pytest_args": [second]}
    result = read_cell(stored(tests=tests, test=second, rerun_arguments=line))
    assert [entry.id for entry in result.tests.results] == [
        *("t.py::t[pg://db#1]", "t.py::t[pg://db#2]")
    ]
    assert result.tests.failures[0].rerun == "crashmatrix test . -- 't.py::t[pg://db#2]'"
    assert b"hunter" not in msgspec.json.encode(result)


def test_an_old_answer_loses_its_secret(tmp_path):
    text = (
        f"a/b@3.12[API_TOKEN={TOKEN}] said {TOKEN}\n`crashmatrix bisect a --env API_TOKEN={TOKEN}`"
    )
    path = tmp_path / "bisect.json"
    path.write_text(json.dumps({"schema": 1, "probes": [], "text": text}))
    (answer,) = read_run(path).answers
    assert (
        answer.text == "a/b@3.12[API_TOKEN] said <hidden>\n`crashmatrix bisect a --env API_TOKEN`"
    )


def test_an_old_comment_loses_the_secret_of_its_repro_and_a_new_one_stays():
    assert (
        upgraded_text(f"API_TOKEN={TOKEN} A=b python a.py") == "API_TOKEN=<hidden> A=b python a.py"
    )
    todays = 'API_TOKEN="$API_TOKEN" python a.py'
    assert upgraded_text(todays) == todays
