"""Which line of a failed program's output becomes its message, and what its signature keeps."""

import pytest

from crashmatrix.engine.classify.outcome import classify
from crashmatrix.engine.evidence import Evidence, Sought, evidence
from crashmatrix.model.jobs import JobReport
from crashmatrix.model.repro import Expectation
from crashmatrix.model.vocabulary import Outcome

from support.results import cell, traceback

ERROR = "yaml.scanner.ScannerError: while scanning"
PLACE = '\n  in "config.yaml", line 1, column 4'
LOGGED = traceback("KeyError: 1").replace("<module>", "handle")
IGNORED = f"Exception ignored in: <function A.__del__>\n{LOGGED}"
GROUP = """\
  + Exception Group Traceback (most recent call last):
  |   File "repro.py", line 1, in <module>
  |     main()
  | ExceptionGroup: both (1 sub-exception)
  +-+---------------- 1 ----------------
    | KeyError: 1
    +------------------------------------
"""


@pytest.mark.parametrize(
    ("stderr", "status", "message"),
    [
        (traceback(ERROR + PLACE), 1, ERROR),
        (traceback(ERROR + PLACE), 2, ERROR),
        (traceback(f"{ERROR}{PLACE}\nfound a tab{PLACE}"), 1, ERROR),
        (IGNORED + traceback(ERROR + PLACE), 1, ERROR),
        (traceback(ERROR) + IGNORED, 1, ERROR),
        (traceback("AssertionError: \nArrays differ\n x: 1"), 1, "AssertionError: Arrays differ"),
        (GROUP, 1, "ExceptionGroup: both (1 sub-exception)"),
        (f"{LOGGED}giving up\n", 1, "giving up"),
        (f"{traceback(ERROR)}giving up\n", 3, "giving up"),
    ],
)
def test_an_exception_keeps_its_name_and_first_line(stderr, status, message):
    assert classify(JobReport(exit_code=status, stderr=stderr)).message == message


def test_a_tools_traceback_in_standard_output_is_its_exception():
    streams = {
        "stdout": traceback("AssertionError: no type"),
        "stderr": "a.py:1: error: INTERNAL ERROR\na.py:1: : note: use --pdb to drop into pdb\n",
    }
    message = classify(JobReport(exit_code=2, **streams)).message
    reported = Expectation(outcome=(Outcome.FAIL,), message="AssertionError: no type")
    run = cell("fail", exit_code=2, message=message, **streams)
    assert evidence(run, Sought(symptoms=(reported,), is_tool=True)) is Evidence.BUG


def test_a_traceback_that_pytest_quotes_is_not_its_own():
    stdout = f"{traceback(ERROR)}FAILED a.py::test\n1 failed in 0.1s\n"
    assert ERROR not in classify(JobReport(exit_code=1, stdout=stdout)).message


def test_the_signature_of_a_wrong_output_keeps_the_expected_numbers():
    run = cell("fail", wrong_output=True, message="wrong output: expected '1000.0'")
    assert run.signature == "fail: wrong output: expected '1000.0'"
