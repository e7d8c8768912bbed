"""What the end of a suite's own command means, apart from its tests' results. This is pure."""

import re
from collections.abc import Iterator, Sequence

from crashmatrix.engine.classify.failed_tests import ran_no_test, with_failed_tests
from crashmatrix.engine.classify.outcome import classify
from crashmatrix.engine.classify.tracebacks import has_traceback
from crashmatrix.engine.execute.suite.runner import SuiteRunner
from crashmatrix.environments.suites.ids_script import is_among
from crashmatrix.model.jobs import JobReport
from crashmatrix.model.results import SuiteFailure
from crashmatrix.model.suites import file_of
from crashmatrix.model.text import counted, listed
from crashmatrix.model.vocabulary import Outcome, Phase

_NO_TESTS = 5
_DETAILS_KEPT = 4000
# In the words of a shell, of Python and of make.
_NOT_STARTED = re.compile(
    r"^(?:\S*sh: (?:\d+: |line \d+: |-c: )*(?:exec: )?"
    r"(?P<shell>.*(?:not found|No such file or directory|Permission denied|syntax error.*))"
    r"|\S*python[\w.]*: (?P<python>can't open file .*|No module named .*|Error while finding .*)"
    r"|g?make(?:\[\d+\])?: (?:\*\*\* )?(?P<make>No rule to make .*|No targets specified .*"
    r"|Nothing to be done .*|'\S+' is up to date\.|\S+: No such file or directory))$",
    re.M,
)
# What the machine's own pip says, since `with_runner` sets PIP_REQUIRE_VIRTUALENV.
_PIP_REFUSED = "Could not find an activated virtualenv"
_FOUND_NOTHING = re.compile(
    r"^(?:Ran 0 tests in |=* ?no tests ran |No tests were found|(?:Tests r|R)esult: NO TESTS? R)",
    re.M,
)
_FOUND_SOME = re.compile(r"^Ran [1-9]\d* tests? in |\b[1-9]\d* (?:passed|failed)\b", re.M)
_UNITTEST_FAILED = re.compile(r"^FAILED \((?:failures|errors)=\d.*", re.M)
# regrtest's failures of a whole file.
_OF_A_FILE = re.compile(
    r"^(?:\S+ leaked \[.*\] .*, sum=\d+$|Warning -- \S+ was modified by .*)", re.M
)


def own_failure(runner: SuiteRunner, tests_left: int) -> Iterator[SuiteFailure]:
    """Yield a failure if the command failed, or left tests out, and no test explains that."""
    last = runner.whole_runs[-1]
    report, session = last.report, last.session
    if runner.failures and not session.has_started_a_test:
        return  # a test runner fails when all its tests are deselected
    # A script may ignore the result of tests that could not be followed.
    said_failed = not session.has_runner and _UNITTEST_FAILED.search(report.stderr)
    if report.ok and not (tests_left or said_failed):
        return
    if report.ok:
        message = said_failed[0] if said_failed else f"{counted(tests_left, 'test')} did not run"
    elif lines := [line for line in _OF_A_FILE.findall(report.output) if "(this is" not in line]:
        message = lines[0]
    else:
        message = classify(report).message or f"exit status {report.exit_code}"
        # Without a traceback, that is only the last line, which may be an earlier step's "OK".
        if report.exit_code and report.output.strip() and not has_traceback(report.output):
            message = f"exit status {report.exit_code}, after it printed: {message}"
    yield SuiteFailure(
        id=f"({Phase.COMMAND})",
        outcome=Outcome.FAIL,
        during=Phase.COMMAND,
        message=with_failed_tests(message, report.stdout, report.stderr),
        details=(report.stderr.strip() or report.stdout.strip())[-_DETAILS_KEPT:],
    )


def may_hide_steps(runner: SuiteRunner) -> bool:
    """Tell whether failing tests may have stopped the command, or hide that another step failed."""
    last = runner.whole_runs[-1]
    has_failed_tests = any(name[0] != "(" for name in last.problems.failures)
    return has_failed_tests and last.session.is_wrapped and not last.report.ok


def unknown_tests(runner: SuiteRunner) -> list[str]:
    """Return the tests that were asked for, and that no run of the command has come upon."""
    unknown = []
    for name in runner.only:
        is_skipped_whole = file_of(name) in runner.endings
        if not (is_skipped_whole or any(is_among(test, {name}) for test in runner.plan)):
            unknown.append(name)
    return unknown


def obstacle(runner: SuiteRunner, failures: Sequence[SuiteFailure]) -> tuple[Outcome, str] | None:
    """Return why the command gives no result: it did not start, or ran no test of this cell."""
    report, session = runner.whole_runs[-1].report, runner.whole_runs[-1].session
    if session.other_pythons:
        other = listed(sorted(session.other_pythons))
        return Outcome.ERROR, (
            f"the command imported the project in {other}, which is not the cell's Python; "
            "make it run `python`"
        )
    # A name that unittest cannot find is the failure "(collection)".
    if any(failure.outcome.is_fatal or failure.id[0] != "(" for failure in failures):
        return None
    has_results = bool(runner.endings.keys() - {""})
    is_lost = report.exit_code in (126, 127)
    if _PIP_REFUSED in report.stderr and not report.ok:
        return Outcome.ERROR, "the command runs the machine's pip; name packages with --with"
    if (is_lost or not has_results) and (reason := _why_not_started(report)):
        return Outcome.ERROR, f"the command could not run: {reason}"
    if has_results:
        return None
    if runner.only and not session.has_runner:
        return Outcome.ERROR, "the command ran neither unittest nor pytest, so no test was chosen"
    found_nothing = _FOUND_NOTHING.search(report.output) and not _FOUND_SOME.search(report.output)
    if session.has_runner or found_nothing or report.exit_code == _NO_TESTS:
        has_reason = failures and not found_nothing and report.exit_code != _NO_TESTS
        reason = failures[0].message if has_reason else "check where it looks for them"
        if runner.only:
            reason = f"it has no {listed(runner.only, 3)}"
        return Outcome.ERROR, f"the command ran no test: {reason}"
    if not failures and ran_no_test(report.stdout, report.stderr):
        return Outcome.UNSUPPORTED, "every test was skipped"
    return None


def _why_not_started(report: JobReport) -> str:
    if report.ok:  # make may have found nothing to do
        found = _NOT_STARTED.fullmatch(report.output.strip())
    else:
        found = _NOT_STARTED.search("\n".join(report.stderr.splitlines()[-3:]))
    if found:
        return found[found.lastgroup or 0]
    return f"exit status {report.exit_code}" if report.exit_code in (126, 127) else ""


def caveats(runner: SuiteRunner) -> Iterator[str]:
    session = runner.whole_runs[-1].session
    if not (session.has_own_python or runner.failures):
        yield (
            "the command started no Python, or only with -I, -E or -S, "
            "so it is not known whether it used the built project"
        )
    if not session.has_runner:
        yield "neither unittest nor pytest was seen to run, so the command counts as one test"


def test_in_stack(failure: SuiteFailure) -> str | None:
    """Return the outermost function of a crash's Python stack that is named as a test is."""
    for frame in reversed(failure.python_stack):
        if frame.file and re.match(r"test[_A-Z\d]", frame.function or ""):
            return f"{frame.file}::{frame.function}"
    return None
