"""Whom `test` blames for a failure, and how many runs that takes, in an invented suite."""

import random
from pathlib import Path

import pytest
from msgspec.structs import replace

from crashmatrix.engine.execute.one_run import described
from crashmatrix.engine.execute.prepare import Prepared
from crashmatrix.engine.ledger import Execution
from crashmatrix.engine.sampler import Sampler
from crashmatrix.model.cells import Cell, Choice
from crashmatrix.model.environment import EnvRequest
from crashmatrix.model.progress import Progress
from crashmatrix.model.repro import PYTEST, Case, Repro, Suite
from crashmatrix.model.results import SuiteEntry, SuiteFailure
from crashmatrix.model.suites import suite_result
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.reports.suites import alone_text
from crashmatrix.workflows.earlier_tests import blame

TESTS = [f"test_{number // 50}.py::test[{number}]" for number in range(200)]
VICTIM = TESTS[180]
CASE = Case(name="tests", run=PYTEST, suite=Suite(project="/project"))
REPRO = Repro(name="project", path=Path("/project"), cases=(CASE,), files={})


class Invented:
    """`message_of(test, earlier_tests)` is why a test fails, or false if it passes."""

    def __init__(self, message_of):
        self.message_of, self.starts = message_of, 0
        self.sampler = Sampler(self.execute, Progress())
        self.blamer = blame.PolluterFinder(self.sampler, self.sampler, Progress())

    def execute(self, cell, detail):
        self.starts += 1
        suite, failures = cell.case.suite, {}
        tests = list(suite.only or cell.case.run[len(PYTEST) :] or TESTS)
        for position, test in enumerate(tests):
            if message := self.message_of(test, tests[:position]):
                failures[test] = SuiteFailure(id=test, outcome=Outcome.FAIL, signature=message)
        result = replace(described(cell, Prepared()), outcome=Outcome.PASS)
        if not suite.focus:
            entries = [SuiteEntry(test, Outcome.PASS) for test in tests]
            tests = suite_result(entries, failures.values(), ())
            result = replace(result, outcome=Outcome.FAIL, tests=tests)
        elif suite.focus in failures:
            signature = failures[suite.focus].signature
            result = replace(result, outcome=Outcome.FAIL, signature=signature)
        return [Execution(result=result)]

    def failures(self, python="3.12"):
        cell = Cell(repro=REPRO, case=CASE, choice=Choice(request=EnvRequest(python=python)))
        result = self.blamer.explained(cell, self.sampler.measure(cell))
        return {failure.id: failure for failure in result.tests.failures}


def polluted(test, earlier):
    return test == VICTIM and TESTS[7] in earlier and "dirty"


def test_a_second_cell_only_checks_the_answer():
    suite = Invented(polluted)
    assert suite.failures()[VICTIM].after == (TESTS[7],)
    suite.starts = 0
    assert suite.failures("3.13")[VICTIM].after == (TESTS[7],)
    assert suite.starts == 3


def test_many_ordinary_failures_cost_one_start_in_all_cells():
    suite = Invented(lambda test, earlier: "wrong")
    for python in ("3.12", "3.13"):
        assert not any(failure.after for failure in suite.failures(python).values())
    assert suite.starts == 3


def test_a_polluter_that_fails_itself_is_found_among_many_failures():
    suite = Invented(
        lambda test, earlier: "wrong" if test in TESTS[:99] else polluted(test, earlier)
    )
    assert suite.failures()[VICTIM].after == (TESTS[7],)


@pytest.mark.parametrize("seed", range(20))
def test_nothing_is_blamed_for_a_flaky_test(seed):
    dice = random.Random(seed)
    suite = Invented(
        lambda test, earlier: (
            test == VICTIM and (suite.starts == 1 or dice.random() < 0.5) and "unlucky"
        )
    )
    assert suite.failures()[VICTIM].after == ()


def test_another_failure_of_the_same_test_does_not_count():
    def message_of(test, earlier):
        is_half_done = test == VICTIM and TESTS[170] in earlier and TESTS[160] not in earlier
        return "not set up" if is_half_done else polluted(test, earlier)

    assert Invented(message_of).failures()[VICTIM].after == (TESTS[7],)


def test_a_search_that_runs_out_of_time_blames_nothing(monkeypatch):
    suite = Invented(lambda test, earlier: test == VICTIM and TESTS[120] in earlier and "dirty")
    extend = suite.sampler.extend
    monkeypatch.setattr(suite.sampler, "extend", lambda *given: suite.starts < 8 and extend(*given))
    failure = suite.failures()[VICTIM]
    assert failure.after == ()
    assert 1 < failure.suspects_left < 180
    assert f"{failure.suspects_left} suspects left, and `crashmatrix reduce`" in alone_text(failure)
