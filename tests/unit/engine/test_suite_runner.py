"""Which starts a simulated pytest gets, and which tests are blamed for its crashes."""

import json
import random

import pytest

from crashmatrix.engine.execute.suite.failures import problems_in
from crashmatrix.engine.execute.suite.journal import SessionState
from crashmatrix.engine.execute.suite.runner import SuiteRunner
from crashmatrix.engine.execute.suite.starts import Start, Wishes
from crashmatrix.model.jobs import Job, JobReport

JOB = Job(argv=("python",), env={}, timeout=10)
SEGFAULT, ABORT = -11, -6


def passes(state):
    return "pass"


def crashes(state):
    return SEGFAULT


def fills(state):
    state.add("filled")
    return "pass"


def fails_if_empty(state):
    return "pass" if state else "fail"


def aborts_if_empty(state):
    return "pass" if state else ABORT


class SimulatedPytest:
    """A test takes the state that earlier tests left, and returns an outcome or a signal."""

    is_command = False

    def __init__(self, behaviors, *, can_fork):
        self.tests = {f"test_{n // 20}.py::test_{n}": test for n, test in enumerate(behaviors)}
        self.can_fork = can_fork
        self.tests_collected = 0

    def start(self, wishes):
        collected = [name for name in self.tests if name.partition("::")[0] not in wishes.avoid]
        self.tests_collected += len(collected)
        wanted = set(wishes.only or collected) - set(wishes.deselect)
        plan = [name for name in collected if name in wanted]
        events = self.events_of(plan, forks=wishes.search and self.can_fork)
        lines = (json.dumps({"event": kind, "pid": pid, **fields}) for kind, pid, fields in events)
        report = JobReport(exit_code=0, journal="\n".join(lines))
        session = SessionState(report)
        return Start(report, session, problems_in(session, JOB, report, child_crashes=False))

    def events_of(self, plan, *, forks):
        yield from (("hello", 1, {}), ("configured", 1, {}), ("plan", 1, {"ids": plan}))
        pid, state = 1, set()
        if forks:
            yield "forked", (pid := pid + 1), {}
        for name in plan:
            yield "start", pid, {"id": name}
            ending = self.tests[name](state)
            if isinstance(ending, str):
                yield "end", pid, {"id": name, "outcome": ending}
                continue
            yield "ended", pid, {"status": ending}
            if not forks:
                return
            yield "forked", (pid := pid + 1), {}
        yield from (("finish", pid, {}), ("finish", 1, {}), ("ended", 1, {"status": 0}))


def run(simulated):
    runner = SuiteRunner(simulated, Wishes())
    runner.run_all()
    outcomes = {name: ending.outcome for name, ending in runner.endings.items()}
    return runner, outcomes | {name: failure.outcome for name, failure in runner.failures.items()}


@pytest.mark.parametrize("can_fork", [True, False])
@pytest.mark.parametrize("seed", range(12))
def test_every_result_is_that_of_a_plain_run_without_the_crashing_tests(seed, can_fork):
    chance = random.Random(seed)
    behaviors = [passes] * chance.choice([8, 60, 500])
    for behavior in (crashes, fails_if_empty, aborts_if_empty):
        for _ in range(chance.choice([1, 3, 25])):
            behaviors.insert(chance.randrange(len(behaviors)), behavior)
    simulated = SimulatedPytest([fills, *behaviors], can_fork=can_fork)
    _, outcomes = run(simulated)
    assert outcomes == {
        name: "segfault" if test is crashes else "pass" for name, test in simulated.tests.items()
    }


def test_one_crash_takes_two_starts():
    runner, _ = run(SimulatedPytest([crashes] + [passes] * 500, can_fork=True))
    assert len(runner.reports) == 2


def test_restarts_collect_only_the_next_files():
    simulated = SimulatedPytest(([passes] * 199 + [crashes]) * 20, can_fork=False)
    runner, _ = run(simulated)
    assert len(runner.failures) == 20
    assert simulated.tests_collected < 8 * len(simulated.tests)


def test_a_crash_that_comes_only_once_is_kept():
    endings = iter([SEGFAULT])
    behaviors = [passes, lambda state: next(endings, "pass"), passes]
    _, outcomes = run(SimulatedPytest(behaviors, can_fork=True))
    assert list(outcomes.values()).count("segfault") == 1


@pytest.mark.parametrize("order", [1, -1])
def test_a_failure_in_any_whole_run_is_kept(order):
    endings = iter(["fail", "pass"][::order])
    runner, outcomes = run(SimulatedPytest([lambda state: next(endings), crashes], can_fork=True))
    assert outcomes["test_0.py::test_0"] == "fail"
    assert runner.unsteady == ["test_0.py::test_0"]


def test_a_crash_that_moves_on_to_the_next_test_does_not_take_endless_starts():
    def crashes_if_filled(state):
        return SEGFAULT if state else "pass"

    simulated = SimulatedPytest([fills] + [crashes_if_filled] * 400, can_fork=False)
    runner, outcomes = run(simulated)
    assert len(runner.reports) < 30
    assert outcomes.keys() == simulated.tests.keys()
    assert len(runner.only_searched) > 350
