"""What counts as the bug, before and after it was seen, and whether it is the reported one."""

import re
from difflib import SequenceMatcher
from functools import lru_cache

from packaging.version import Version

from crashmatrix.engine.classify.outcome import is_corruption
from crashmatrix.engine.evidence import (
    ANY_CRASH,
    ANY_WRONG_OUTPUT,
    Evidence,
    Sought,
    evidence,
    exception_name,
    expected_failures,
    has_printed,
    says,
    shows,
    traceback_of,
)
from crashmatrix.engine.sampler import Sample
from crashmatrix.investigate.findings import Failure
from crashmatrix.investigate.likeness import StackMatch, compare_stacks
from crashmatrix.model.cells import Cell
from crashmatrix.model.python_arguments import PythonArguments
from crashmatrix.model.repro import Expectation
from crashmatrix.model.results import CellResult
from crashmatrix.model.suites import as_cell
from crashmatrix.model.vocabulary import Check, Fault, Outcome
from crashmatrix.reading.claim import Claim
from crashmatrix.reading.languages import parsed
from crashmatrix.reading.symptoms import CRASH, EXCEPTION, LEAK, WRONG_OUTPUT
from crashmatrix.reading.versions import is_version

_ANY_SIGNAL = Expectation(outcome=tuple(outcome for outcome in Outcome if outcome.crashed))
_OF_THE_HEAP = re.compile(r"(?i)memory|byte|bad ID|alloc|ref ?count|tracked|\bgc\b")
# A message may hold an address, a count or a name that differs from run to run.
_VALUE = re.compile(r"['\"`\u2018][^'\"`\u2019]{0,80}['\"`\u2019]|<[^>]*>|\b0x[0-9a-fA-F]+|\d+")
_QUOTED_IDENTIFIER = re.compile(r"['\"\u2018]([A-Za-z]*_\w+)['\"\u2019]")
# CPython raises it for any misuse of the C API, and each release words that differently.
_SYSTEM_ERROR = "SystemError"
_SIMILAR = 0.6


def sought_at_first(cell: Cell, claim: Claim | None) -> Sought:
    """Seek the reported symptom, or what the case expects, and any crash besides."""
    if claim is None:
        symptoms = (*expected_failures(cell), ANY_CRASH)
    elif Outcome.TIMEOUT in claim.symptoms or not claim.symptoms:
        symptoms = (*reported_failure(claim), ANY_CRASH)
    else:
        # Nothing speaks of a hang, so a slow program must not end the search.
        symptoms = (*reported_failure(claim), _ANY_SIGNAL)
    if claim and cell.case.from_source and (raised := exception_mark(claim)):
        symptoms = (Expectation(outcome=(Outcome.BUILD_ERROR,), message=raised), *symptoms)
    if cell.options.check is Check.MEMORY and not cell.case.expect:
        # A timeout may be valgrind's own doing.
        symptoms = (_ANY_SIGNAL,)
    is_tool = bool(cell.case.console_script)
    return Sought(symptoms=symptoms, last_lines=_last_statement(script_of(cell)), is_tool=is_tool)


def sought_after(found: Sample) -> Sought:
    """Seek the failure that the cell showed.

    One bug may abort on one release and segfault or hang on the next. So unless the case describes
    a crash, any crash or hang counts; a bisection tells those apart that are in another place.
    """
    result, runs = found.result, [group.first for group in found.tally.groups]
    described = [symptom for symptom in found.sought.symptoms if shows(result, symptom)]
    symptoms = [symptom for symptom in described if symptom not in (ANY_CRASH, _ANY_SIGNAL)]
    if result.wrong_output:
        symptoms = symptoms[:1]  # the reported line, if it printed that
    if found.cell.check is not Check.NONE:
        symptoms = symptoms or [Expectation(outcome=(result.outcome,))]
    usual = set()
    for run in runs:
        if run.outcome is Outcome.FAIL and evidence(run, found.sought) is not Evidence.BUG:
            usual.add(run.signature)
    return Sought(
        symptoms=tuple(symptoms) or (ANY_CRASH,),
        stack=result.python_stack or traceback_of(result),
        exception=exception_name(result),
        is_a_hang=result.outcome is Outcome.TIMEOUT,
        usual=frozenset(usual),
        is_tool=found.sought.is_tool,
    )


def script_of(cell: Cell) -> bytes:
    """Return the code that the cell starts with, or nothing if that is no script of its own."""
    program = () if cell.case.console_script else PythonArguments.of(cell.case.run).program
    if program[:1] == ("-c",):
        return "".join(program[1:2]).encode()
    return next((cell.repro.files[word] for word in program if word in cell.repro.files), b"")


def has_version(sample: Sample, name: str, version: str) -> bool:
    """Tell whether the sample ran with that version, or had no use for the package."""
    found = sample.result.packages.get(name, version)
    are_comparable = is_version(found) and is_version(version)
    return Version(found) == Version(version) if are_comparable else found == version


def failure_in(sample: Sample, claim: Claim | None) -> Failure:
    """Compare the failure that the sample has with what the report says."""
    if claim is None:
        return Failure(sample=sample)
    runs = []
    for group in sample.tally.groups:
        if evidence(group.first, sample.sought) is Evidence.BUG:
            runs += _each_test(group.first, sample.sought)
    is_checked = Outcome.SANITIZER in claim.symptoms
    fatal = [run for run in runs if run.outcome.is_fatal]
    stacks = None
    if fatal:
        stacks = compare_stacks(claim.frames, claim.python_stack, fatal, is_from_a_check=is_checked)
    match = stacks.match if stacks and stacks.is_native else None
    is_alike = match is StackMatch.SAME or any(has_symptom(run, claim) for run in runs)
    has_message = any(_has_message(run, claim) for run in runs)
    is_elsewhere = is_alike and match is StackMatch.DIFFERENT and not has_message
    return Failure(sample=sample, has_symptom=is_alike, is_elsewhere=is_elsewhere, stacks=stacks)


def _each_test(run: CellResult, sought: Sought) -> list[CellResult]:
    """Return a suite's tests that fail as sought. The reported one need not be the gravest."""
    tests = [as_cell(run, failure) for failure in run.tests.failures] if run.tests else []
    return [test for test in tests if evidence(test, sought) is Evidence.BUG] or [run]


def exception_mark(claim: Claim) -> str | None:
    """Return the text by which the reported exception is known, if the symptom is an exception."""
    if claim.symptom != EXCEPTION or not claim.exception:
        return None
    if claim.exception == _SYSTEM_ERROR:
        return _SYSTEM_ERROR
    message = "".join((claim.message or "").splitlines()[:1])
    start = f"{claim.exception}: {_VALUE.split(message)[0]}".strip(": ")
    return max(start, _longest_fixed_part(message), key=len)


def reported_failure(claim: Claim) -> list[Expectation]:
    """Describe the reported symptom, if it is no crash."""
    message = claim.message or ""
    if claim.symptom == Outcome.BUILD_ERROR:
        # Compilers word an error differently, and quote the same name.
        *_, mark = _longest_fixed_part(message), *_QUOTED_IDENTIFIER.findall(message)
        return [Expectation(outcome=(Outcome.BUILD_ERROR,), message=mark or None)]
    if raised := exception_mark(claim):
        return [Expectation(outcome=(Outcome.FAIL,), message=raised)]
    if claim.symptom == WRONG_OUTPUT:
        return [Expectation(outcome=(Outcome.FAIL,), printed=claim.wrong_output), ANY_WRONG_OUTPUT]
    return []


def _longest_fixed_part(message: str) -> str:
    return max(_VALUE.split(message), key=len).strip()


def _has_message(run: CellResult, claim: Claim) -> bool:
    if not claim.message:
        return False
    theirs, ours = _VALUE.sub("#", claim.message), _VALUE.sub("#", run.message)
    return says(run, claim.message) or (run.outcome is Outcome.ABORT and theirs in ours)


def has_symptom(run: CellResult, claim: Claim) -> bool:
    claimed = set(claim.symptoms)
    if run.wrong_output:
        return has_printed(run, claim.wrong_output)
    if not run.outcome.is_fatal:
        # Only the reported failure was sought, but one SystemError is not like another.
        if claim.exception != _SYSTEM_ERROR or not claim.message:
            return True
        theirs, ours = _VALUE.sub("#", claim.message), _VALUE.sub("#", run.message)
        return SequenceMatcher(None, f"{_SYSTEM_ERROR}: {theirs}", ours).ratio() >= _SIMILAR
    if not claimed or _has_message(run, claim):
        return True
    if run.cause and run.cause.kind is Fault.LEAK:
        return LEAK in claimed
    if not run.outcome.crashed:
        return run.outcome in claimed
    damaged_memory = is_corruption(run.outcome, run.message)
    if claim.message and run.outcome in (Outcome.ABORT, Outcome.ASSERT) and not damaged_memory:
        return False
    is_fatal_error = claim.message and claimed <= {Outcome.ABORT, CRASH}
    if is_fatal_error and not _OF_THE_HEAP.search(claim.message or ""):
        return False
    # One fault is a segfault on one build, and trips a check of the heap or the code on another.
    checks = {Outcome.ASSERT, Outcome.SANITIZER}
    is_of_memory = damaged_memory or run.outcome in checks or "memory" in run.message
    if is_of_memory and claimed & {Outcome.SEGFAULT, Outcome.ABORT, *checks}:
        return True
    return run.outcome in claimed or claimed - {Outcome.TIMEOUT} == {CRASH}


@lru_cache(maxsize=64)
def _last_statement(script: bytes) -> range:
    """Return the lines of the last statement. An exception from there has cut nothing short."""
    if not ((tree := parsed(script)) and tree.body):
        # It may be written for a newer Python than this one.
        lines = len(script.rstrip().splitlines())
        return range(lines, lines + 1)
    last = tree.body[-1]
    return range(last.lineno, (last.end_lineno or 0) + 1)
