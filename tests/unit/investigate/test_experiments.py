"""What a triage seeks, how long and how often it runs a cell, and how it switches a condition."""

import time

import pytest
from msgspec.structs import replace

from crashmatrix.engine.classify.outcome import STACK_OVERFLOW
from crashmatrix.engine.evidence import ANY_CRASH, Evidence, Sought, evidence
from crashmatrix.engine.sampler import until
from crashmatrix.investigate.bisect.versions import Versions
from crashmatrix.investigate.command.secrets import shown_value
from crashmatrix.investigate.conditions import DEBUG_HOOKS, GIL_KEPT_OFF, conditions_of
from crashmatrix.investigate.experiments import CHECKED_RUNS, Experiments, runs_to_clear
from crashmatrix.investigate.sameness import is_in_other_code
from crashmatrix.investigate.symptoms import has_symptom, script_of, sought_at_first
from crashmatrix.model.environment import EnvRequest
from crashmatrix.model.errors import BuildError, UsageError
from crashmatrix.model.repro import Expectation
from crashmatrix.model.results import Cause, Stack
from crashmatrix.model.vocabulary import Check, Fault, Outcome
from crashmatrix.reading.claim import Claim
from crashmatrix.reading.statements import Statement, Topic

from support import results
from support.installed import environment_with, public_environment
from support.simulated import CELL, result_of, sampler_with
from support.world import ENDINGS, World

CRASH = Sought(symptoms=(ANY_CRASH,))


def experiments_with(ending_of, **parts):
    def with_environment(cell):
        return ending_of(cell) | {"environment": results.cell().environment}

    lab = replace(World("3.12.0", None).lab(), sampler=sampler_with(with_environment), **parts)
    return Experiments(lab, CRASH, CELL.case.name, end=time.monotonic() + 600)


def with_case(**fields):
    return replace(CELL, case=replace(CELL.case, **fields))


def test_an_endless_program_gets_some_times_as_long_as_its_crash_took():
    cell = with_case(endless=True, timeout=60)
    experiments = experiments_with(lambda cell: ENDINGS["segfault"] | {"seconds": 1})
    assert experiments.timed(cell).timeout == 60
    experiments.measure([cell], 1, 1)
    assert experiments.timed(cell).timeout == 8


def test_after_two_deadlocks_a_run_is_not_waited_for_as_long():
    deadlock = ENDINGS["spin"] | {"threads": (Stack(running=False),)}
    cell, experiments = with_case(timeout=60), experiments_with(lambda cell: deadlock)
    experiments.measure([cell], 1, 1)
    assert experiments.timed(cell).timeout == 60
    experiments.measure([cell.with_options(padding=1)], 1, 1)
    assert experiments.timed(cell).timeout == 4


def test_a_package_that_does_not_build_is_still_known_by_its_pin():
    def contents(cell):
        raise BuildError("it does not compile")

    cell = CELL.with_options(requirements=("sample==1.2", "helper"))
    assert experiments_with(None, contents=contents).contents(cell).versions == {"sample": "1.2"}


@pytest.mark.parametrize(
    ("ending", "check", "runs"),
    [("build error", "none", 1), ("use after free", "memory", CHECKED_RUNS), ("abort", "none", 10)],
)
def test_a_slow_or_certain_failure_is_cleared_by_fewer_runs(ending, check, runs):
    sought = Sought(symptoms=(Expectation(outcome=(ENDINGS[ending]["outcome"],)),))
    cell = CELL.with_options(check=Check(check))
    failing = sampler_with(lambda cell: ending).further(cell, sought, until(20, bugs=20))
    assert runs_to_clear(failing) == runs


def test_a_crash_in_some_runs_does_not_hide_that_an_exception_is_gone():
    sought = Sought(symptoms=(Expectation(outcome=(Outcome.FAIL,), message="refused"),))
    endings = iter(["refused", "refused", "pass", "abort"])
    sampler = sampler_with(lambda cell: next(endings))
    old, new = (
        sampler.further(CELL.with_options(padding=padding), sought, until(2, bugs=2))
        for padding in (0, 1)
    )
    assert Versions([old, new], sought, old).evidence[1] is Evidence.CLEAN


def test_a_variable_that_python_would_ignore_is_set_by_a_flag_or_not_at_all():
    choice = replace(CELL.choice, request=EnvRequest(python="3.13.0t"), release="3.13.0")
    isolated = replace(with_case(run=("-I", "repro.py")), choice=choice)
    assert GIL_KEPT_OFF.switched(isolated, on=True).arguments == ("-Xgil=0", "-I", "repro.py")
    assert DEBUG_HOOKS.switched(isolated, on=True) is None


def test_a_misspelled_condition_is_refused():
    claim = Claim(statements=(Statement(topic=Topic.CONDITION, name="build=degub"),))
    with pytest.raises(UsageError, match="did you mean 'build=debug'"):
        conditions_of(claim)


def test_a_reported_exception_is_sought_in_the_build_of_a_package_too():
    claim = Claim(symptom="exception", exception="KeyError", message="no such compiler")
    run = results.cell("build-error", message="KeyError: no such compiler")
    assert evidence(run, sought_at_first(with_case(from_source="sample"), claim)) is Evidence.BUG
    assert evidence(run, sought_at_first(CELL, claim)) is not Evidence.BUG


def test_the_code_of_a_one_liner_is_its_script():
    assert script_of(with_case(run=("-X", "dev", "-c", "crash()", "more"))) == b"crash()"


def test_a_leak_is_not_a_reported_crash():
    run = results.cell("sanitizer", cause=Cause(kind=Fault.LEAK))
    assert has_symptom(run, Claim(symptoms=("leak",)))
    assert not has_symptom(run, Claim(symptoms=("crash",)))


def test_a_crash_that_wanders_is_never_in_other_code():
    before, after = (result_of(CELL, name) for name in ("segfault", "segfault elsewhere"))
    after = replace(after, frames=(replace(after.frames[0], line=9),))
    assert is_in_other_code(before, after)
    assert not is_in_other_code(before, replace(after, other_signatures=("segfault in victim",)))
    assert not is_in_other_code(before, replace(after, message=STACK_OVERFLOW))


@pytest.mark.parametrize(("public", "shown"), [("~/lib", "~/lib"), ("~/<hidden>", None)])
def test_a_loaders_setting_is_shown_only_in_its_public_form(public, shown):
    variables = {"LD_LIBRARY_PATH": public}
    environment = replace(environment_with({}), public=public_environment(variables=variables))
    assert shown_value("LD_LIBRARY_PATH", "/home/me/lib", environment) == shown
