"""Whom a pytest's early end is blamed on, in the orders that its processes may race into."""

import json

import pytest

from crashmatrix.engine.execute.suite.failures import problems_in
from crashmatrix.engine.execute.suite.journal import SessionState
from crashmatrix.model.jobs import Job, JobReport

CONTROLLER, FIRST, SECOND = 1, 2, 3
TWO_WORKERS_IN_A_TEST = [
    ("born", CONTROLLER, {}),
    *(("hello", pid, {}) for pid in (CONTROLLER, FIRST, SECOND)),
    ("configured", CONTROLLER, {}),
    ("configured", FIRST, {"worker": "gw0"}),
    ("configured", SECOND, {"worker": "gw1"}),
    ("start", FIRST, {"id": "test_guilty"}),
    ("start", SECOND, {"id": "test_innocent"}),
]
CUT_OFF = ("stopped", SECOND, {"message": "OSError('cannot send')"})


def blamed(*events, is_command=False):
    lines = (
        json.dumps({"event": event, "pid": pid, **fields})
        for event, pid, fields in (*TWO_WORKERS_IN_A_TEST, *events)
    )
    report = JobReport(exit_code=1, journal="\n".join(lines))
    job = Job(argv=("python",), env={}, timeout=10)
    session = SessionState(report, is_command=is_command)
    failures = problems_in(session, job, report, child_crashes=True).failures
    return {name: failure.outcome for name, failure in failures.items()}


@pytest.mark.parametrize(
    "late", [CUT_OFF, ("end", SECOND, {"id": "test_innocent", "outcome": "fail"})]
)
def test_a_worker_that_outlives_the_controller_blames_no_test(late):
    crash = [("ended", FIRST, {"status": -11}), ("lost", CONTROLLER, {"worker": "gw0"})]
    assert blamed(*crash, late) == {"test_guilty": "segfault"}


@pytest.mark.parametrize("order", [1, -1])
def test_nor_does_one_whose_controller_dies(order):
    events = [CUT_OFF, ("ended", CONTROLLER, {"status": -11})]
    assert blamed(*events[::order]) == {"(session)": "segfault"}


TERMINATED = ("ended", SECOND, {"status": -15})
CRASHED = ("crash", FIRST, {"crash": {"signal": 11, "child": True, "last_words": ""}})


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ([("finish", SECOND, {}), TERMINATED], {}),
        ([CRASHED, TERMINATED], {"test_guilty": "segfault"}),
        ([TERMINATED], {"test_innocent": "signal"}),
    ],
)
def test_a_pool_may_terminate_a_worker_that_is_done_or_whose_sibling_crashed(events, expected):
    end = [("finish", CONTROLLER, {}), ("ended", CONTROLLER, {"status": 0})]
    assert blamed(*events, *end, is_command=True) == expected


def test_a_test_that_stops_pytest_by_itself_is_blamed():
    stop = ("stopped", FIRST, {"message": "Exit('enough')"})
    orderly_end = [("finish", CONTROLLER, {}), ("ended", CONTROLLER, {"status": 2})]
    assert blamed(stop, *orderly_end) == {"test_guilty": "fail"}
