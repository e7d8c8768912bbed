"""One run of a suite's cell: from all its starts of pytest to one result."""

import re
from collections.abc import Iterator, Sequence
from itertools import filterfalse

from msgspec.structs import replace

from crashmatrix.engine.classify.failed_tests import naming_tests
from crashmatrix.engine.classify.findings import leaks
from crashmatrix.engine.classify.signature import signature_of
from crashmatrix.engine.execute.prepare import Prepared
from crashmatrix.engine.execute.suite import commands
from crashmatrix.engine.execute.suite.runner import SuiteRunner
from crashmatrix.engine.execute.suite.starts import Start, Starter, Wishes
from crashmatrix.engine.execute.suite.wheel_proof import with_extension_proved, with_wheel_proved
from crashmatrix.environments.suites.cells import suite_of
from crashmatrix.environments.suites.windows import says_no_display
from crashmatrix.model.cells import Cell
from crashmatrix.model.jobs import Job, JobReport
from crashmatrix.model.module_names import REMOVED_MODULES
from crashmatrix.model.privacy import shareable_rules
from crashmatrix.model.python_arguments import PythonArguments
from crashmatrix.model.repro import PYTEST, Suite
from crashmatrix.model.results import CellResult, SuiteEntry, SuiteFailure
from crashmatrix.model.suite_commands import is_test_id
from crashmatrix.model.suites import (
    SHARED_FIELDS,
    arguments_for,
    rank_of,
    suite_result,
    teardown_text,
    where_of,
    with_each_failure,
)
from crashmatrix.model.text import counted, listed
from crashmatrix.model.vocabulary import Aside, Check, Outcome, Phase
from crashmatrix.runtimes.protocol import Runtime

_NO_TESTS = 5
_MISSING = re.compile(r"No module named '?([\w.]+)|unrecognized arguments: (\S+)|Unknown config")
_HOW_TO_ADD = "name what the tests need with --group, --extra, --with-requirements or --with"
_HOW_TO_FIND = "name the tests after `--`, or another test runner with --command"
_HIDDEN_STEPS = "if the command has steps after the failing tests, their results may be missing"
_WHY_IT_FAILED = re.compile(r"^(?:E +|ERROR: |INTERNALERROR> |FAIL |\S.*?: error: )(\S.*)", re.M)
_RAISED_IN_OUR_PLUGIN = re.compile(
    r'crashmatrix_(?:suite|ids|journal)\.py(:\d+:|", line \d+,) in (?!find_spec)'
)


def run_suite(
    result: CellResult,
    cell: Cell,
    prepared: Prepared,
    runtime: Runtime,
    job: Job,
    *,
    alone: bool,
) -> tuple[CellResult, list[JobReport]]:
    """Run the suite, and return `result` completed, with the report of each start of pytest.

    With `alone`, each crashing test is also run by itself.
    """
    suite = suite_of(cell) or Suite(project="")
    only, arguments = suite.only, PythonArguments.of(cell.arguments).program[len(PYTEST) :]
    if suite.command:
        only = only or tuple(filter(is_test_id, cell.case.run))
        arguments = tuple(filterfalse(is_test_id, cell.case.run))
    wishes = Wishes(
        only=only,
        order=suite.only if suite.in_order else (),
        leaks=cell.check is Check.LEAKS,
        one_process=suite.in_order or not prepared.sees_children,
        # The tests can read their wishes, so these must hold no other secret.
        cleaning=shareable_rules(cell.given_secrets),
    )
    # CPython's tests crash their children on purpose.
    child_crashes = cell.case.child_crashes and bool(suite.project)
    starter = Starter(
        runtime,
        job,
        arguments,
        cell.check,
        child_crashes=child_crashes,
        is_command=bool(suite.command),
    )
    if suite.focus:
        start = starter.start(wishes)
        return _result_of_one_test(result, start, suite.focus), [start.report]
    runner = SuiteRunner(starter, wishes)
    runner.run_all()
    if alone and not wishes.only:
        runner.try_alone()
    result = _result_of(result, runner, starter.options)
    # The user's own ids must all exist, as for pytest. A commit may lack some of `suite.only`.
    unknown = commands.unknown_tests(runner) if suite.command and not suite.only else []
    if unknown and result.outcome is Outcome.PASS:
        message = f"the command has no test {listed(unknown, 3)}"
        result = replace(result, outcome=Outcome.ERROR, message=message, tests=None)
    # The workers of CPython's runner are its only steps.
    if suite.command and suite.project and commands.may_hide_steps(runner):
        result = replace(result, may_hide_steps=True).with_caveats(_HIDDEN_STEPS)
    # A single test need not use an extension.
    wheel = None if wishes.only else prepared.given_wheel
    if suite.published and not wishes.only and starter.options == arguments:
        result = with_extension_proved(result)
    return with_wheel_proved(result, runner.whole_runs[-1].session, wheel), runner.reports


def signed(result: CellResult) -> CellResult:
    """Add each failure's signature and command, which are made of redacted text."""
    assert result.tests is not None

    def sign(failure: SuiteFailure) -> SuiteFailure:
        line = arguments_for(result, failure)
        return replace(
            failure, signature=signature_of(failure), rerun=line.text("run") if line else ""
        )

    return replace(result, tests=with_each_failure(result.tests, sign))


def with_tests_passed(result: CellResult, entries: Sequence[SuiteEntry]) -> CellResult:
    """Return a suite's signed result as it would be if these tests had ended as `entries` say."""
    assert result.tests is not None
    tests, passed = result.tests, {entry.id: entry for entry in entries}
    tests = suite_result(
        (passed.get(entry.id, entry) for entry in tests.results),
        (failure for failure in tests.failures if failure.id not in passed),
        tests.options,
        tests.child_crashes,
        tests.restart_failures,
    )
    no_failure = SuiteFailure(id="", outcome=Outcome.PASS)
    result = replace(
        result,
        **{name: getattr(no_failure, name) for name in SHARED_FIELDS},
        tests=tests,
        test=None,
        libraries=(),
        exit_code=1 if tests.failures else 0,
        notes=(),
    )
    if tests.failures:
        result = _known_by(result, tests.failures)
    elif unchecked := _unchecked_text(result):
        result = replace(result, outcome=Outcome.UNSUPPORTED, message=unchecked)
    return replace(result, notes=(*result.notes, *result.caveats), signature=signature_of(result))


def _result_of_one_test(result: CellResult, start: Start, test: str) -> CellResult:
    """Return how a test or the exit ended, whatever the other tests did. It passes only if seen."""
    session, report = start.session, start.report
    result = replace(result, seconds=report.seconds, stdout=report.stdout, stderr=report.stderr)
    # A crash at exit says nothing of tests that pytest could not even find.
    has_lost_a_test = "ERROR: not found: " in report.stderr
    if (failure := start.problems.failures.get(test)) and not has_lost_a_test:
        fields = {name: getattr(failure, name) for name in SHARED_FIELDS}
        return replace(result, **fields, test=test, stderr=failure.details)
    ending = session.endings.get(test)
    has_exited = test == f"({Phase.EXIT})" and session.imported is not None and not has_lost_a_test
    has_passed = ending and ending.outcome in (Outcome.PASS, Aside.XPASSED)
    if (has_passed or has_exited) and test not in start.problems.unchecked:
        return replace(result, outcome=Outcome.PASS)
    return replace(result, outcome=Outcome.UNSUPPORTED, message=f"{test} did not run")


def _result_of(result: CellResult, runner: SuiteRunner, options: tuple[str, ...]) -> CellResult:
    first, last = runner.whole_runs[0].report, runner.whole_runs[-1].report
    names = dict.fromkeys((*runner.plan, *filter(None, runner.endings), *runner.unchecked))
    entries = [_entry_of(name, runner) for name in names]
    if runner.is_command and not runner.whole_runs[-1].session.has_runner:
        entries.append(SuiteEntry(f"({Phase.COMMAND})", Outcome.PASS, round(last.seconds, 4)))
    failures = runner.failures | {failure.id: failure for failure in _of_the_whole(runner, entries)}
    child_crashes = [crash for name, crash in runner.child_crashes.items() if name not in failures]
    restart_failures = [
        failure
        for name, failure in runner.restart_failures.items()
        if not _is_as_grave(failures.get(name) or runner.child_crashes.get(name), failure)
    ]
    tests = suite_result(entries, failures.values(), options, child_crashes, restart_failures)
    times = counted(len(runner.reports) - 1, "more time")
    again = f"\n[... {_name_of(runner)} was started {times} ...]\n"
    outputs = {
        name: getattr(first, name) + ("" if first is last else again + getattr(last, name))
        for name in ("stdout", "stderr")
    }
    result = replace(
        result,
        **outputs,
        outcome=Outcome.PASS,
        # A failure may be of a test that the last run deselected.
        exit_code=1 if failures and last.exit_code in (0, _NO_TESTS) else last.exit_code,
        tests=tests,
        gil_enabled=any(run.session.has_gil for run in runner.whole_runs),
        imported_extensions=_imported_extensions(result, runner),
        seconds=round(sum(report.seconds for report in runner.reports), 4),
    )
    unchecked = _unchecked_text(result)
    if unchecked and not failures:
        result = replace(result, outcome=Outcome.UNSUPPORTED, message=unchecked)
        return result.with_caveats(*_caveats(result, runner))
    if obstacle := _obstacle(result, runner):
        reasons = [entry.reason for entry in entries if entry.outcome == Aside.SKIPPED]
        if reason := next(filter(says_no_display, reasons), None):
            result = result.with_caveats(f"a test was skipped for lack of a display: {reason}")
        return replace(
            result,
            outcome=obstacle[0],
            message=obstacle[1],
            exit_code=last.exit_code,
            tests=None,
        )
    if tests.failures:
        result = _known_by(result, tests.failures)
    return result.with_caveats(*filter(None, [unchecked]), *_caveats(result, runner))


def _name_of(runner: SuiteRunner) -> str:
    return "the command" if runner.is_command else "pytest"


def _imported_extensions(result: CellResult, runner: SuiteRunner) -> tuple[str, ...] | None:
    """Return the project's extensions that the tests imported, or None if a crash may hide some."""
    imported = runner.whole_runs[-1].session.imported
    if imported is None or any(failure.outcome.is_fatal for failure in runner.failures.values()):
        return None
    return tuple(name for name in result.extensions if name in imported)


def _entry_of(name: str, runner: SuiteRunner) -> SuiteEntry:
    ending = runner.endings.get(name)
    if name in runner.unchecked:
        return SuiteEntry(name, Aside.UNCHECKED, reason=runner.unchecked[name])
    if ending is None:
        return SuiteEntry(name, Aside.NOT_RUN, reason=runner.why_not_run)
    has_passed = ending.outcome in (Outcome.PASS, Aside.XPASSED)
    if has_passed and ending.leaks and (reason := leaks.refusal_in(ending.leaks)):
        return SuiteEntry(name, Aside.UNCHECKED, ending.seconds, reason)
    return SuiteEntry(name, ending.outcome, ending.seconds, ending.message)


def _is_as_grave(known: SuiteFailure | None, other: SuiteFailure) -> bool:
    return known is not None and rank_of(known.outcome) >= rank_of(other.outcome)


def _unchecked_text(result: CellResult) -> str:
    assert result.tests is not None
    entries = [entry for entry in result.tests.results if entry.outcome == Aside.UNCHECKED]
    if not entries:
        return ""
    check = f"the {result.check} check" if result.check else "the sanitizer"
    names = listed([entry.id for entry in entries], 3)
    return (
        f"{check} could not examine {counted(len(entries), 'test')}: {names}: {entries[0].reason}"
    )


def _of_the_whole(runner: SuiteRunner, entries: list[SuiteEntry]) -> Iterator[SuiteFailure]:
    """Yield a failure if pytest stopped early, or failed by itself, as for too little coverage."""
    last = runner.whole_runs[-1]
    report = last.report
    if last.problems.failures or last.problems.unchecked:
        return
    if report.exit_code == _NO_TESTS and (runner.failures or runner.unchecked):
        return
    explained = {name for name, ending in runner.endings.items() if ending.message}
    explained.update(runner.failures)
    left = sum(entry.outcome == Aside.NOT_RUN and entry.id not in explained for entry in entries)
    if runner.is_command:
        yield from commands.own_failure(runner, left)
    elif left or not report.ok:
        phase = Phase.SESSION if last.session.configured else Phase.START_UP
        said = report.stderr.strip() or report.stdout.strip()
        reasons = _WHY_IT_FAILED.findall(report.output) or [said.rpartition("\n")[2].strip("= ")]
        message = f"{counted(left, 'test')} did not run" if report.ok else reasons[-1]
        yield SuiteFailure(
            id=f"({phase})",
            outcome=Outcome.FAIL,
            during=phase,
            message=message,
            details=said[-4000:],
        )


def _obstacle(result: CellResult, runner: SuiteRunner) -> tuple[Outcome, str] | None:
    """Return an outcome and a reason if no test ran and the project is not to blame."""
    assert result.tests is not None
    failures = result.tests.failures
    for failure in failures:
        if not failure.outcome.is_fatal and _RAISED_IN_OUR_PLUGIN.search(failure.details):
            return Outcome.ERROR, f"crashmatrix could not follow this pytest: {failure.message}"
    if runner.is_command and (obstacle := commands.obstacle(runner, failures)):
        return obstacle
    if result.tests.counts.keys() & {Outcome.PASS, Aside.XFAILED, Aside.XPASSED, Aside.UNCHECKED}:
        return None
    if not failures:
        return Outcome.UNSUPPORTED, "every test was skipped"
    if any(failure.during is Phase.TEST or failure.outcome.is_fatal for failure in failures):
        return None
    message, status = failures[0].message, runner.whole_runs[-1].report.exit_code
    if all(_lacks_a_package(failure, result) for failure in failures):
        return Outcome.ERROR, f"no test ran: {message}; {_HOW_TO_ADD}"
    if status == _NO_TESTS and not runner.is_command:
        skipped = Aside.SKIPPED in result.tests.counts
        return (
            (Outcome.UNSUPPORTED, "every test was skipped")
            if skipped
            else (Outcome.ERROR, f"pytest found no test; {_HOW_TO_FIND}")
        )
    if runner.is_command:
        return None
    is_of_the_project = failures[0].during is Phase.COLLECTION or "conftest" in failures[0].details
    return None if is_of_the_project else (Outcome.ERROR, f"no test ran: {message}")


def _lacks_a_package(failure: SuiteFailure, result: CellResult) -> bool:
    """Tell whether a failure comes from a missing dependency, not from the project's own module."""
    found = _MISSING.search(failure.message) if failure.outcome is Outcome.FAIL else None
    module = (found and found[1]) or ""
    if result.published and module in REMOVED_MODULES:
        return False  # the newer Python has broken it
    return bool(found) and "." not in module and module.replace("_", "-") not in result.projects


def _known_by(result: CellResult, failures: tuple[SuiteFailure, ...]) -> CellResult:
    gravest = failures[0]
    result = replace(result, **{name: getattr(gravest, name) for name in SHARED_FIELDS})
    if not gravest.outcome.is_fatal:
        return replace(
            result, message=naming_tests([failure.id for failure in failures], gravest.message)
        )
    is_test = gravest.during is Phase.TEST
    note = f"the test that was running: {gravest.id}" if is_test else f"it was {where_of(gravest)}"
    if is_test and gravest.teardown_of:
        note = f"it was {teardown_text(gravest)}, last used by {gravest.id}"
    test = gravest.id if is_test else None
    if gravest.during is Phase.COMMAND and (test := commands.test_in_stack(gravest)):
        note = f"the test that was running, by the Python stack: {test}"
    said = "" if gravest.details in result.stderr else gravest.details
    return replace(
        result,
        exit_code=None,
        test=test,
        notes=(note,),
        stderr=result.stderr + said,
    )


def _caveats(result: CellResult, runner: SuiteRunner) -> Iterator[str]:
    assert result.tests is not None
    if left := result.tests.counts.get(Aside.NOT_RUN):
        reason = next(
            entry.reason for entry in result.tests.results if entry.outcome == Aside.NOT_RUN
        )
        yield f"{counted(left, 'test')} did not run: {reason or runner.why_not_run}"
    if result.extensions and result.imported_extensions == ():
        names = listed(result.extensions, 3)
        yield f"{_name_of(runner)} imported none of the project's extensions: {names}"
    if runner.is_command:
        yield from commands.caveats(runner)
    if crashes := result.tests.child_crashes:
        names = listed([crash.id for crash in crashes], 3)
        yield f"a child process crashed in {names}, which did not fail: {signature_of(crashes[0])}"
    if failures := result.tests.restart_failures:
        names = listed([f"{failure.id} ({failure.outcome})" for failure in failures], 3)
        yield f"these failed only in a restart after a crash, so they are not counted: {names}"
    if runner.unsteady:
        names = listed(list(dict.fromkeys(runner.unsteady)), 3)
        yield f"the suite ran again after a crash, and these passed once and failed once: {names}"
    if runner.assumed:
        yield (
            f"{counted(len(runner.assumed), 'test')} crashed or hung after a restart, "
            f"and did not run again after all the earlier tests: {listed(runner.assumed, 3)}"
        )
    if runner.only_searched:
        tests = counted(len(runner.only_searched), "test")
        yield (
            f"no run of the whole suite reached its end, so {tests} ran only after a restart, "
            "and a crash at exit would go unseen"
        )
    if any(_lacks_a_package(failure, result) for failure in result.tests.failures):
        yield f"a module is missing; {_HOW_TO_ADD}"
    if any(word.startswith(("--junitxml", "--junit-xml")) for word in result.tests.options):
        yield (
            "pytest's own JUnit file is lost with the copy of the tree, or covers only one start; "
            "use `crashmatrix report --format junit`"
        )
    yield from (caveat for report in runner.reports for caveat in report.caveats)
    if not runner.reports[0].traced:
        yield "it was not traced, so there are no native stacks, and a child's crash goes unseen"
