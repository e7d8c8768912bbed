"""Every execution is counted or excused, and an excuse needs a measurement."""

import random
from collections import Counter

import pytest
from msgspec.structs import replace

from crashmatrix.engine.evidence import ANY_CRASH, Sought
from crashmatrix.engine.execute import interference
from crashmatrix.engine.ledger import Execution, key_of
from crashmatrix.engine.sampler import Sampler, until
from crashmatrix.model.cells import Cell, CellOptions, Choice
from crashmatrix.model.environment import EnvRequest
from crashmatrix.model.jobs import Job, JobReport
from crashmatrix.model.progress import Progress
from crashmatrix.model.repro import Case

from support import results
from support.world import repro_with

REPRO = repro_with(())
CELL = Cell(repro=REPRO, case=REPRO.cases[0], choice=Choice(request=EnvRequest(python="3.12")))
SIGN = "tracing lets an ignored signal interrupt a system call"


def ran(outcome, seconds=0.0, **measured):
    return Execution(result=results.cell(outcome, seconds=seconds), **measured)


def starved(seconds):
    return ran("timeout", time_limit=10, seconds_starved=seconds)


class Program:
    """Ends as the given executions say, one after the other, and passes after that."""

    def __init__(self, *executions):
        self.executions, self.details = list(executions), []
        self.sampler = Sampler(self.execute, Progress())

    def execute(self, cell, detail):
        self.details.append(detail)
        return [self.executions.pop(0) if self.executions else ran("pass")]

    def measure(self, repeat=1):
        return self.sampler.measure(CELL.with_options(repeat=repeat))


def test_a_hang_that_comes_once_is_counted():
    result = Program(ran("timeout")).measure(20)
    assert (result.outcome, result.counts) == ("timeout", {"timeout": 1, "pass": 19})
    assert (result.excused, result.disturbed_by) == ((), None)


def test_a_crash_after_a_hang_is_counted():
    result = Program(ran("timeout"), ran("segfault")).measure(3)
    assert result.counts == {"timeout": 1, "segfault": 1, "pass": 1}


def test_a_starved_timeout_is_excused_with_what_was_measured():
    program = Program(starved(8), ran("pass", seconds=3))
    result = program.measure()
    assert (result.counts, result.disturbed_by) == ({"pass": 1}, "stall")
    assert [(run.outcome, run.runs) for run in result.excused] == [("timeout", 1)]
    assert "for 8.0 of its 10 s" in result.caveats[0]
    assert program.details[1].time_factor == 4


def test_starvation_does_not_excuse_a_run_that_still_had_time_enough():
    result = Program(starved(4), ran("pass", seconds=0.1)).measure()
    assert (result.outcome, result.counts) == ("timeout", {"timeout": 1, "pass": 1})


def test_nor_a_livelock_that_used_more_cpu_than_a_sound_run_needs():
    livelock = starved(8)
    livelock.seconds_of_cpu = 2
    result = Program(livelock, ran("pass", seconds=3, seconds_of_cpu=0.4)).measure()
    assert result.counts == {"timeout": 1, "pass": 1}


@pytest.mark.parametrize("outcome", ["timeout", "segfault"])
def test_the_run_after_a_starved_one_counts_however_it_ends(outcome):
    second = starved(9) if outcome == "timeout" else ran(outcome, seconds=5)
    assert Program(starved(9), second).measure().counts == {outcome: 1}


def test_a_starved_timeout_stands_if_no_other_run_can_be_made():
    assert Program(starved(9), ran("error")).measure().counts == {"timeout": 1}


@pytest.mark.parametrize(
    ("report", "seconds"),
    [
        (JobReport(timed_out=True, seconds_starved=6), 6),
        (JobReport(timed_out=True, seconds_starved=6, all_blocked=True), 0),
        (JobReport(timed_out=True, seconds_starved=1), 0),
    ],
)
def test_what_counts_as_starvation(report, seconds):
    job = Job(argv=("python",), env={}, timeout=10)
    execution = interference.measured(results.cell("timeout"), job, [report], emulated=False)
    assert execution.seconds_starved == seconds


def test_a_failure_that_comes_only_under_tracing_is_excused():
    alternations = []
    for _ in range(5):
        alternations += [ran("pass"), ran("fail", tracing_effect=SIGN)]
    program = Program(ran("fail", tracing_effect=SIGN), *alternations)
    result = program.measure(7)
    assert (result.counts, result.disturbed_by) == ({"pass": 7}, "tracing")
    assert [(run.outcome, run.runs) for run in result.excused] == [("fail", 6)]
    assert [detail.untraced for detail in program.details[-2:]] == [True, True]


def test_a_flaky_failure_with_a_sign_of_tracing_is_counted_with_all_its_runs():
    result = Program(ran("segfault", tracing_effect=SIGN)).measure()
    assert (result.counts, result.excused) == ({"segfault": 1, "pass": 2}, ())


def test_a_failure_that_is_the_programs_own_is_tried_untraced_only_once():
    program = Program(*(ran("fail", tracing_effect=SIGN) for _ in range(5)))
    assert program.measure(5).counts == {"fail": 5}
    assert sum(detail.untraced for detail in program.details) == 1


@pytest.mark.parametrize("seed", range(100))
def test_no_execution_is_lost(seed):
    chance, executions = random.Random(seed), []
    for _ in range(60):
        outcome = chance.choice(["pass", "pass", "fail", "segfault", "timeout"])
        execution = ran(outcome, chance.uniform(0, 5), time_limit=10)
        if outcome != "pass" and chance.random() < 0.3:
            execution.tracing_effect = SIGN
        if outcome == "timeout" and chance.random() < 0.5:
            execution.seconds_starved = chance.uniform(3, 10)
        executions.append(execution)
    program = Program(*executions)
    result = program.measure(chance.randint(1, 12))
    told = Counter(result.counts)
    for run in result.excused:
        told[run.outcome] += run.runs
    made = executions[: len(program.details)]
    assert told == Counter(execution.result.outcome for execution in made)


def test_further_runs_are_seen_apart_and_kept_with_the_rest():
    program = Program(ran("segfault"))
    program.measure(2)
    sample = program.sampler.further(CELL, Sought(symptoms=(ANY_CRASH,)), until(3))
    assert sample.tally.counts == {"pass": 3}
    assert program.measure().counts == {"segfault": 1, "pass": 4}


def test_a_control_runs_once_for_all_that_it_gates():
    control, other = Case(name="control", run=(), control=True), Case(name="other", run=())
    repro = replace(REPRO, cases=(control, CELL.case, other))
    cells = [replace(CELL, repro=repro, case=case) for case in repro.cases]
    program = Program()
    assert len(list(program.sampler.measure_all(cells, release=True))) == 3
    assert len(program.details) == 3


@pytest.mark.parametrize(
    "other",
    [
        replace(CELL, repro=replace(REPRO, files={"repro.py": b"pass"})),
        replace(CELL, repro=replace(REPRO, dependencies=("six",))),
        replace(CELL, case=replace(CELL.case, env={"A": "1"})),
        replace(CELL, ceilings=("numpy<=1.26",)),
        CELL.with_options(timeout=1),
    ],
)
def test_cells_with_one_id_that_run_different_things_are_kept_apart(other):
    assert other.id == CELL.id
    assert key_of(other) != key_of(CELL)


def test_the_key_ignores_how_often_a_cell_runs():
    again = replace(CELL, repro=replace(REPRO), options=CellOptions(repeat=9, backtrace=False))
    assert key_of(again) == key_of(CELL)
