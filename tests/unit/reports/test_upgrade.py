"""A stored cell is brought up to date as it is read."""

import json

import pytest

from crashmatrix.model.command_line import CommandLine
from crashmatrix.reports.recording import RunWriter, earlier_runs
from crashmatrix.reports.runs import Header, read_run
from crashmatrix.reports.upgrade import read_cell, upgraded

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
